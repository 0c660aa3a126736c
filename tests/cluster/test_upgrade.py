"""What commit 23ef6c5 stored, and today's checks would refuse."""

import pytest

from tests.support.api import Refusal, eventually
from tests.support.builders import (
    applied,
    first_release,
    meaning,
    overlay,
    pod_of,
    ray_cluster,
    template,
    y,
)
from tests.support.clusters import webhooks_pass_over

VOLUME = y("template: {spec: {volumes: [{name: model_cache, emptyDir: {}}]}}")


def test_it_stays_in_force_and_is_left_out_only_where_its_fault_arises(api):
    old = overlay(mainContainer={"tty": True}, roles=[{"names": ["big"], **VOLUME}])
    with webhooks_pass_over(api):
        api.create(old)
    api.settled(old)
    fine = api.create(ray_cluster("fine"))
    spared = api.create(ray_cluster("spared", workers={"big": template()}))
    assert "left out" in api.warnings
    assert (applied(fine), applied(spared)) == (["patch"], [])
    status = api.settled(old, applied=1, skipped=1)
    assert [(c["type"], c["status"]) for c in status["conditions"]] == [
        ("Ready", "True"),
        ("Stalled", "False"),
    ]

    api.patch(old, {"metadata": {"labels": {"a": "b"}}, "spec": {"rollout": "Always"}})
    assert "spec.roles[0].template.spec.volumes[0].name" in api.warnings
    with pytest.raises(Refusal, match=r"volumes\[0\].name"):
        api.patch(old, {"spec": {"mainContainer": {"stdin": True}}})

    name = "/spec/roles/0/template/spec/volumes/0/name"
    api.settled(
        api.patch(old, [{"op": "replace", "path": name, "value": "model-cache"}]), applied=2
    )
    assert pod_of(api.get(spared))["volumes"][0]["name"] == "model-cache"


@pytest.mark.parametrize("name", first_release())
def test_its_workload_stands_until_it_is_deleted(api, name):
    case = first_release()[name]
    with webhooks_pass_over(api):
        api.create(case["overlay"])
        stored = api.create(case["stored"])
    [entry] = api.settled(case["overlay"], applied=1)["workloads"]
    assert entry["reason"] == "Outdated"
    assert api.patch(stored, {"metadata": {"labels": {"a": "b"}}})["spec"] == stored["spec"]
    api.delete(case["overlay"])
    eventually(lambda: meaning(api.get(stored)) == meaning(case["authored"]))
