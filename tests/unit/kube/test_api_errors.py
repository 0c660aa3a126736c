import pytest

from podoverlay.kube.errors import ApiError, Denied, NotAllowed, Refused, error_for, safe_to_log


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (400, 'admission webhook "validatejob.volcano.sh" denied the request: s3cret', Denied),
        (403, "ValidatingAdmissionPolicy 'p' with binding 'b' denied request: s3cret", Denied),
        (422, "Invalid value: s3cret", Refused),
        (503, 'admission webhook "ours" denied the request: s3cret', ApiError),
        (403, 'User "x" cannot patch resource "jobs"', NotAllowed),
    ],
)
def test_only_a_lasting_no_is_a_refusal_and_none_is_quoted_in_logs(status, message, kind):
    error = error_for(status, message)
    assert type(error) is kind
    assert "s3cret" not in safe_to_log(error)
