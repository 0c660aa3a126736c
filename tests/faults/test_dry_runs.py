"""The API server has the last word. This one forbids privileged containers, which no rule of ours knows."""

import pytest

from tests.faults.hindrances import rights_cut
from tests.support.api import Refusal, eventually
from tests.support.builders import (
    HOST_ACCESS,
    main_of,
    overlay,
    pool,
    pool_of,
    ray_cluster,
    template,
)

PRIVILEGED = {"securityContext": {"privileged": True}}


@pytest.fixture
def replica(api, deployment):
    api.label_namespace(HOST_ACCESS)
    return deployment.start()


def test_an_overlay_is_refused_with_its_own_path(api, replica):
    with pytest.raises(Refusal) as refusal:
        api.create(overlay(roles=[{"names": ["worker"], "mainContainer": PRIVILEGED}]))
    place = "spec.roles[0].mainContainer.securityContext.privileged"
    assert f"{place}: this cluster refuses it" in str(refusal.value)


def test_what_could_not_be_checked_never_reaches_a_running_workload(api, deployment, replica):
    api.create(pool(name="edited"))
    stored = api.create(ray_cluster())
    unchecked = [overlay(name, mainContainer=PRIVILEGED) for name in ("edited", "new")]
    with rights_cut(deployment.plane, "podtemplates", kind="Role"):
        eventually(lambda: api.apply(unchecked[0], force="true"))
        assert "the API server could not check this overlay" in api.warnings
        api.create(unchecked[1])
        eventually(lambda: "a move waits" in replica.log.read_text())
        eventually(lambda: api.get(unchecked[1])["status"]["pending"] == 1)
    for each, state in zip(unchecked, ("held", "skipped"), strict=True):
        [entry] = api.settled(each, **{state: 1})["workloads"]
        assert entry["reason"] == "WouldBreak"
        assert (
            "Kubernetes refuses spec.containers[0].securityContext.privileged" in entry["message"]
        )
    assert api.get(stored)["spec"] == stored["spec"]


def test_a_fault_that_the_workload_already_has_does_not_count(api, replica, follows):
    cluster = ray_cluster(workers={"small": template()})
    main_of(cluster).update(PRIVILEGED)
    follows(api.create(cluster), "gpu")


def test_creates_cost_no_call_and_like_workloads_share_one(api, replica, audit):
    api.create(pool("old"))
    audit.forget()
    stored = [api.create(ray_cluster(f"train-{number}")) for number in range(20)]
    api.settled(pool(), applied=20)
    assert (pool_of(stored[0]), audit.calls("podtemplates")) == ("old", [])
    api.settled(api.apply(pool("new"), force="true"), applied=20)
    assert 0 < len(audit.calls("podtemplates")) < 10
    assert api.send("GET", "/api/v1/podtemplates")["items"] == []
