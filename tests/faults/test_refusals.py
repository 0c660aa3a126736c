"""Moves that the cluster refuses, and a bug of our own in the webhook."""

import pytest

from tests.support.api import Refusal, eventually
from tests.support.builders import (
    RECORD,
    applied,
    computed,
    env,
    main_of,
    pool,
    pool_of,
    ray_cluster,
    volcano_job,
)
from tests.support.clusters import metric, refuse_template_changes, volcano_immutability

REFUSED = 'podoverlay_reconciles_total{result="refused"}'
BROKEN_UNDO = """
from podoverlay.merge.undo import Undo
Undo.run = lambda *_: {}["bug"]
"""


def test_a_new_leader_does_not_try_an_immutable_job_again(api, deployment, audit):
    first = deployment.start()
    refuse_template_changes(api)
    api.create(pool("old", "edited"))
    jobs = [api.create(volcano_job(f"j{n}")) for n in range(2)]
    api.patch(pool(name="edited"), {"spec": pool("new")["spec"]})
    api.settled(pool(name="edited"), held=2)
    eventually(lambda: all(api.get(job)["metadata"]["annotations"] != job["metadata"]["annotations"] for job in jobs))  # fmt: skip
    deployment.stop(first)

    audit.forget()
    second = deployment.start()
    api.settled(api.create(env("marker", selector={"names": ["none"]})), matched=0)
    eventually(lambda: metric(second, "podoverlay_queue_depth") == 0)
    assert "patch" not in {call.verb for call in audit.calls("jobs")}
    assert {it["reason"] for it in api.settled(pool(name="edited"))["workloads"]} == {"Immutable"}


def test_any_other_refusal_is_shown_and_tried_again_until_it_is_lifted(api, deployment):
    replica = deployment.start("--watch-seconds=1")
    refuse_template_changes(api, message="not during the freeze")
    job = api.create(volcano_job())
    [entry] = api.settled(api.create(pool()), held=1)["workloads"]
    assert (entry["reason"], "not during the freeze" in entry["message"]) == ("Refused", True)
    eventually(lambda: metric(replica, REFUSED) >= 2)
    assert api.get(job)["spec"] == job["spec"]
    for obj in volcano_immutability(api.namespace):
        api.delete(obj)
    api.settled(pool(), applied=1)
    assert pool_of(api.get(job)) == "gpu"


def test_a_refusal_that_quotes_a_computed_env_value_does_not_show_it(api, deployment):
    deployment.start()
    refuse_template_changes(api, message="token-of-train is not allowed")
    api.create(volcano_job())
    patch = computed("mainContainer: {env: [{name: A, value: $(variables.a)}]}", a="'token-of-' + object.metadata.name")  # fmt: skip
    [entry] = api.settled(api.create(patch), held=1)["workloads"]
    assert (entry["reason"], "... is not allowed" in entry["message"]) == ("Refused", True)


def test_a_bug_of_ours_fails_the_request_and_costs_no_record(api, deployment, start_with):
    broken = start_with(BROKEN_UNDO)
    deployment.replicas.remove(broken)  # its log has the error
    try:
        api.create(pool())
        stored = api.create(ray_cluster())
        with pytest.raises(Refusal, match=r"503.*internal error \(KeyError\)"):
            api.edit(stored, lambda obj: main_of(obj).update(image="app:2"))
        assert "update.py" in broken.log.read_text()
        assert [it["reason"] for it in api.settled(pool(), held=1)["workloads"]] == ["NotAssessed"]
        assert RECORD in api.get(stored)["metadata"]["annotations"]
    finally:
        deployment.stop(broken)
    deployment.start()
    api.delete(pool())
    eventually(lambda: not applied(api.get(stored)))
    assert api.get(stored)["spec"] == ray_cluster()["spec"]
