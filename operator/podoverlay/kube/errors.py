"""What can go wrong with a request. No status code is looked at outside this package."""

import re
from collections.abc import Sequence

from podoverlay.errors import UserError
from podoverlay.names import GROUP
from podoverlay.tree import Json

# Volcano's words, then those of a policy about templates, then Kubernetes' own.
TEMPLATES_MAY_NOT_CHANGE = re.compile(
    r"updates may not change fields other than"
    r"|(may not|must not|cannot|can't) change (\w+ ){0,3}templates?\b(?!\.)"
    r"|\btemplates? (is|are) immutable"
    r"|\btemplates? (may not|must not|cannot|can't) (change|be changed)"
    r"|\b(spec|tasks|template): Invalid value: .*\bis immutable",
    re.IGNORECASE | re.DOTALL,
)
_DENIER = re.compile(r"""admission webhook "[\w.-]+"|ValidatingAdmissionPolicy '[\w.-]+'""")
_OUR_WEBHOOK_FAILED = re.compile(rf'failed calling webhook "[\w.-]+\.{re.escape(GROUP)}"')


class ApiError(UserError):
    """A request to the API server failed."""


class Unreachable(ApiError):
    """No answer came."""


class NotFound(ApiError):
    """There is no such object, or no such kind."""


class Conflict(ApiError):
    """The object exists already, or has changed since it was read."""


class Expired(ApiError):
    """The version to continue from has been compacted away."""


class NotAllowed(ApiError):
    """The caller lacks credentials or rights."""


class Throttled(ApiError):
    """The API server is busy, and stayed so through every retry."""


class WebhookDown(ApiError):
    """The API server has called podoverlay's webhook in vain."""


class Refused(ApiError):
    """Validation or an admission policy said no. The message may quote the object."""


class Invalid(Refused):
    """Kubernetes' own validation said no."""

    def __init__(self, message: str, causes: Sequence[Json]) -> None:
        super().__init__(message)
        self.causes = causes


class Denied(Refused):
    """An admission webhook or policy said no."""


def error_for(status: int, message: str, causes: Sequence[Json] = ()) -> ApiError:
    denied = "denied the request" in message or "denied request" in message
    if status == 429:
        return Throttled("the API server is throttling our requests")
    if denied and status < 500:
        return Denied(message)
    if status == 500 and _OUR_WEBHOOK_FAILED.search(message):
        return WebhookDown(message)
    if status == 422 and causes:
        return Invalid(message, causes)
    if status in (400, 413, 422):
        return Refused(message)
    if status == 401:
        return NotAllowed("the cluster refused the credentials; log in again")
    kinds = {403: NotAllowed, 404: NotFound, 409: Conflict, 410: Expired}
    return kinds.get(status, ApiError)(message)


def safe_to_log(error: BaseException) -> str:
    """Returns as much of an error as may be logged. Other messages may quote a workload, and with
    it the values of env variables."""
    if isinstance(error, Unreachable | NotAllowed | NotFound | Throttled):
        return str(error)
    if isinstance(error, Denied) and (denier := _DENIER.search(str(error))):
        return f"denied by {denier[0]}"
    return type(error).__name__
