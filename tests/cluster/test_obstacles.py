"""Valid overlays that would keep pods from starting. The tests play the controller."""

import json

import pytest

from tests.support.api import eventually
from tests.support.builders import (
    HOST_ACCESS,
    applied,
    main_of,
    meaning,
    overlay,
    pod_of,
    pool,
    pool_of,
    ray_cluster,
    template,
    y,
)
from tests.support.clusters import team_login
from tests.support.commands import in_this_process, on_cluster
from tests.support.pods import RUNNING, WORKER, make_pod
from tests.support.surroundings import OBSTACLES, existing, named, setting


@pytest.fixture
def running(api):
    stored = api.create(ray_cluster())
    for role in ("head", WORKER):
        make_pod(api, stored, role, role.replace("/", "-"), RUNNING)
    return stored


def entries(api, *arguments):
    [workload] = json.loads(on_cluster(api, "status", "-o", "json", *arguments).stdout)["workloads"]
    return workload["overlays"]


@pytest.mark.parametrize(("fields", "remedy", "words"), OBSTACLES.values(), ids=OBSTACLES)
def test_it_is_named_and_held_and_follows_once_the_obstacle_is_gone(api, running, fields, remedy, words):  # fmt: skip
    manifest = setting(fields, namespace=api.namespace)
    assert words in on_cluster(api, "validate", "-A", "-f", "-", stdin=[manifest], expect=None).stderr  # fmt: skip
    preview = on_cluster(api, "diff", "-f", "-", stdin=[manifest])
    assert "held (CannotStart)" in preview.stdout
    assert words in api.kubectl("apply", objects=[manifest]).stderr
    [entry] = api.settled(manifest, held=1)["workloads"]
    assert (entry["reason"], words in entry["message"]) == ("CannotStart", True)
    assert entries(api)[0]["message"] == entry["message"]
    assert meaning(api.get(running)) == meaning(running)
    assert "is held on raycluster/train" in on_cluster(api, "doctor", expect=None).stdout

    assert applied(api.try_out(ray_cluster("new"))) == ["patch"]
    assert "overlay patch on head, worker/small: its pods can't start yet" in api.warnings
    with existing(api, remedy):
        assert api.settled(manifest, applied=1)["workloads"] == []
        assert y(fields).items() <= pod_of(api.get(running)).items()


def test_a_host_path_in_a_baseline_namespace_is_named_and_left_out(api, running):
    api.label_namespace(HOST_ACCESS | {"pod-security.kubernetes.io/enforce": "baseline"})
    manifest = setting("volumes: [{name: scratch, hostPath: {path: /mnt}}]")
    said = api.kubectl("apply", objects=[manifest]).stderr
    assert "spec.template.spec.volumes[0].hostPath: Pod Security's baseline level forbids" in said
    [entry] = api.settled(manifest, skipped=1)["workloads"]
    assert (entry["reason"], "baseline level" in entry["message"]) == ("WouldBreak", True)
    assert meaning(api.get(running)) == meaning(running)
    assert applied(api.try_out(ray_cluster("new"))) == []
    api.label_namespace({"pod-security.kubernetes.io/enforce": None})
    api.settled(manifest, applied=1)


def test_a_pool_at_zero_has_a_way_out_for_one_who_may_not_see_nodes(api, cluster, running, tmp_path):  # fmt: skip
    [entry] = api.settled(api.create(pool("new")), held=1)["workloads"]
    assert "scaled to zero may still fit" in entry["message"]
    assert f"podoverlay refresh raycluster/train -n {api.namespace} --held" in entry["message"]
    rights = "get,list,patch:rayclusters", "list:pods", "list:podtemplateoverlays"
    login = f"--kubeconfig={team_login(api, cluster.plane, tmp_path, *rights)}"
    assert entries(api, login)[0]["reason"] == "CannotStart"
    on_cluster(api, "refresh", "raycluster/train", "--held", "--yes", login)
    assert pool_of(api.get(running)) == "new"


def test_a_class_that_comes_later_in_the_same_apply_holds_nothing(api, running):
    objects = [setting("runtimeClassName: late", namespace=api.namespace), named("RuntimeClass", "late")]  # fmt: skip
    assert "late" not in on_cluster(api, "diff", "-f", "-", stdin=objects, expect=1).stderr
    api.kubectl("apply", objects=objects)
    api.settled(objects[0], applied=1, failingPods=0)
    api.delete(objects[1])


def test_an_authors_new_image_does_not_bring_a_held_overlay_along(api, running):
    api.settled(api.create(pool("gpuu")), held=1)
    edited = api.edit(running, lambda obj: main_of(obj).update(image="app:2"))
    assert (main_of(edited)["image"], pool_of(edited)) == ("app:2", None)
    assert "overlay patch is held (CannotStart)" in api.warnings


def test_a_clash_with_the_workloads_own_values_is_named_without_quoting_them(api, running):
    api.create(pool("gpu"))
    assert "on head of RayCluster" in api.warnings
    assert "no node would fit" in api.warnings
    [entry] = api.settled(pool(), held=1)["workloads"]
    assert (
        "spec.nodeSelector.pool: it does not tolerate the taint nvidia.com/gpu" in entry["message"]
    )


def test_an_edit_that_loses_a_needed_toleration_is_named(api):
    api.apply(setting("tolerations: [{key: nvidia.com/gpu, operator: Exists}]"))
    api.create(ray_cluster(head=template(nodeSelector={"pool": "gpu"})))
    api.apply(setting("tolerations: [{key: nvidia.com/gpus, operator: Exists}]"))
    assert "no node would fit" in api.warnings


def test_the_commands_also_look_for_secrets_and_the_operator_does_not(api, running):
    api.create(named("Secret", "tokens"))
    manifest = overlay(namespace=api.namespace, mainContainer=y("envFrom: [{secretRef: {name: token}}]"))  # fmt: skip
    words = 'there is no Secret token (did you mean "tokens"?)'
    assert words in in_this_process("validate", "-f", "-", f"--kubeconfig={api.kubeconfig}", stdin=[manifest]).stderr  # fmt: skip
    said = on_cluster(api, "diff", "-f", "-", stdin=[manifest], expect=1).stdout
    assert "overlay patch on head, worker/small, spec.containers[name=main].envFrom" in said
    api.create(manifest)
    assert not api.warnings
    eventually(lambda: applied(api.get(running)))
