"""Pods that fail for an overlay's value, and those that fail for no overlay's."""

import pytest

from tests.support.api import eventually
from tests.support.builders import (
    BATCH_JOBS,
    batch_job,
    checkpoint_gc,
    env,
    main_of,
    overlay,
    owned_by,
    pod_of,
    pool,
    ray_cluster,
    ray_job,
    template,
    y,
)
from tests.support.clusters import metric
from tests.support.commands import on_cluster
from tests.support.pods import RUNNING, WORKER, make_pod, report_on, unschedulable_for, waiting
from tests.support.surroundings import existing, named, node, placed, setting

LONG = 1000
TOKEN = overlay(mainContainer=y("envFrom: [{secretRef: {name: token}}]"))
NO_TOKEN = waiting("CreateContainerConfigError", 'secret "token" not found', LONG)
BLAMED = {
    "label": (pool("gpuu"), unschedulable_for(LONG), "spec.nodeSelector.pool: no node has the label"),
    "size": (overlay(mainContainer=y("resources: {limits: {cpu: 65}}")), unschedulable_for(LONG), "resources.cpu: it asks for 65 cpu, and the largest node has 64"),
    "image": (overlay(mainContainer={"image": "ap:1"}), waiting("ErrImagePull", "", LONG), "image: the image ap:1 can't be pulled"),
    "secret": (TOKEN, NO_TOKEN, "secretRef.name: there is no Secret token"),
    "key": (overlay(mainContainer=y("env: [{name: A, valueFrom: {configMapKeyRef: {name: c, key: k}}}]")), waiting("CreateContainerConfigError", "couldn't find key k in ConfigMap ml/c", LONG), "the ConfigMap c has no key k"),
    "claim": (setting("volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]"), unschedulable_for(LONG, 'persistentvolumeclaim "data" not found'), "there is no PersistentVolumeClaim data"),
}  # fmt: skip


def degraded(api, manifest):
    conditions = api.get(manifest)["status"]["conditions"]
    return next((it for it in conditions if it["type"] == "Degraded"), None)


def failing(api, manifest, status, name="train"):
    api.apply(manifest)
    return make_pod(api, api.create(ray_cluster(name)), WORKER, name, status)


@pytest.mark.parametrize(("manifest", "status", "words"), BLAMED.values(), ids=BLAMED)
def test_it_is_degraded_with_the_field_until_the_pod_starts(api, cluster, manifest, status, words):
    pod = failing(api, manifest, status)
    condition = eventually(lambda: degraded(api, manifest))
    assert (condition["status"], words in condition["message"]) == ("True", True), condition
    [entry] = api.settled(manifest, applied=1, failingPods=1)["workloads"]
    assert (entry["name"], entry["reason"]) == ("train", "FailingPods")
    series = f'{{overlay="patch",overlay_namespace="{api.namespace}"}}'
    for name in ("failing_pods", "overlay_degraded"):
        assert metric(cluster.replica, f"podoverlay_{name}{series}") == 1
    for obj, reason in ((manifest, "Degraded"), (ray_cluster(), "FailingPods")):
        eventually(lambda: reason in [it["reason"] for it in api.events(obj)])  # noqa: B023

    api.set_status(pod, **RUNNING)
    api.settled(manifest, failingPods=0)
    assert not degraded(api, manifest)
    assert metric(cluster.replica, f"podoverlay_failing_pods{series}") is None


def test_a_wrong_label_is_blamed_though_the_pod_needs_the_same_overlays_toleration(api):
    api.create(placed("gpuu"))
    manifest = ray_cluster()
    main_of(manifest)["resources"] = {"limits": {"nvidia.com/gpu": 1}}
    make_pod(api, api.create(manifest), WORKER, "w", unschedulable_for(0))
    api.settled(placed(), failingPods=1)


def test_a_volume_is_known_from_the_kubelets_event(api):
    manifest = setting("volumes: [{name: share, nfs: {server: a, path: /}}]")
    pod = failing(api, manifest, None)
    report_on(api, pod, "FailedMount", 'MountVolume.SetUp failed for volume "share" : exit 32')
    api.set_status(pod, **waiting("ContainerCreating", seconds=LONG))
    assert "spec.volumes[name=share]" in eventually(lambda: degraded(api, manifest))["message"]


def test_only_the_overlay_that_is_the_cause_is_blamed(api):
    innocent = [api.create(it) for it in (env("env"), pool("cpu", "pool"))]
    stored = api.create(ray_cluster("full"))
    make_pod(api, stored, WORKER, "full", unschedulable_for(LONG, "4 Insufficient cpu"))
    make_pod(api, stored, "head", "own-image", waiting("ImagePullBackOff", seconds=LONG))
    unfit = ray_cluster("unfit")
    pod_of(unfit)["nodeSelector"] = {"zone": "nowhere"}
    make_pod(api, api.create(unfit), WORKER, "unfit", unschedulable_for(LONG))
    # Once this one is found, the others have been looked at.
    guilty = overlay("guilty", selector={"names": ["train"]}, **TOKEN["spec"])
    failing(api, guilty, NO_TOKEN)
    eventually(lambda: degraded(api, guilty))
    assert [api.settled(it)["failingPods"] for it in innocent] == [0, 0]


MENDED = {
    "toleration": (pool("gpu"), placed(), unschedulable_for(LONG)),
    "size": (*(overlay(mainContainer=y(f"resources: {{limits: {{cpu: {it}}}}}")) for it in (70, 60)), unschedulable_for(LONG)),
    "pull secret": (overlay(mainContainer={"image": "own:1"}), setting("imagePullSecrets: [{name: a}]", mainContainer={"image": "own:1"}), waiting("ErrImagePull", seconds=LONG)),
}  # fmt: skip


@pytest.mark.parametrize(("bad", "mended", "status"), MENDED.values(), ids=MENDED)
def test_a_mended_version_is_not_blamed_for_the_pods_of_the_last(api, bad, mended, status):
    failing(api, bad, status)
    api.settled(bad, failingPods=1)
    assert "failingNamespaces" not in api.settled(api.apply(mended), failingPods=0, stuckPods=1)


def test_a_pool_that_grows_from_zero_degrades_nothing(api):
    pod = failing(api, pool("growing"), unschedulable_for(300))
    api.settled(pool(), failingPods=1)
    assert not degraded(api, pool())
    report_on(
        api, pod, "TriggeredScaleUp", "pod triggered scale-up", "cluster-autoscaler", "Normal"
    )
    api.set_status(pod, **unschedulable_for(LONG))
    make_pod(api, api.get(ray_cluster()), WORKER, "second", unschedulable_for(0))
    api.settled(pool(), failingPods=2)
    assert not degraded(api, pool())
    with existing(api, node("growing")):
        api.settled(pool(), failingPods=0)


def test_a_failing_version_moves_no_more_running_workloads_until_it_is_mended_or_undone(api):
    def version(value, **more):
        return overlay(selector=y("matchLabels: {team: a}"), mainContainer=TOKEN["spec"]["mainContainer"] | y(f"workingDir: /{value}") | more)  # fmt: skip

    def relabel(obj, team):
        return api.patch(obj, {"metadata": {"labels": {"team": team}}})

    api.apply(version(1))
    early, late = api.create(ray_cluster("early", {"team": "a"})), api.create(ray_cluster("late"))
    pod = make_pod(api, api.create(ray_cluster("train", {"team": "a"})), WORKER, "w", NO_TOKEN)
    for stored in (early, late):
        make_pod(api, stored, "head", stored["metadata"]["name"], RUNNING)
    assert api.settled(version(1), failingPods=1)["failingNamespaces"] == [api.namespace]
    assert "workingDir" not in main_of(relabel(late, "a"))
    assert "CannotStart" in [it["reason"] for it in api.settled(version(1), held=1)["workloads"]]
    api.settled(api.patch(version(1), {"spec": {"description": "the same version"}}), held=1)
    eventually(lambda: degraded(api, version(1)))
    assert "keeps pods from starting in raycluster/train" in on_cluster(api, "doctor", expect=1).stdout  # fmt: skip
    assert "FailingPods" in on_cluster(api, "status").stdout
    assert "workingDir" not in main_of(relabel(early, "b"))

    api.set_status(pod, **RUNNING)
    api.settled(version(1), applied=2, held=0)


def test_pods_that_are_refused_for_its_class_count_until_that_exists(api):
    manifest = api.create(setting("priorityClassName: soon"))
    api.create(ray_cluster(suspend=True) | {"metadata": {"name": "suspended"}})
    api.create(ray_cluster())
    [entry] = api.settled(manifest, applied=2, failingPods=2)["workloads"]
    assert "there is no PriorityClass soon" in entry["message"]
    with existing(api, named("PriorityClass", "soon")):
        api.settled(manifest, failingPods=0)


def test_a_clean_up_job_whose_pods_are_refused_counts(api):
    manifest = overlay(auxiliary=[y("tasks: [gc], template: {spec: {serviceAccountName: later}}")])
    api.create(manifest)
    api.create(checkpoint_gc())
    [entry] = api.settled(manifest, failingPods=1)["workloads"]
    assert (entry["name"], "no ServiceAccount later" in entry["message"]) == ("gc", True)
    api.create(named("ServiceAccount", "later"))
    api.settled(manifest, failingPods=0)


def test_pods_of_odd_shape_keep_no_other_from_being_blamed(api):
    status = waiting("ErrImagePull", seconds=LONG)
    status["containerStatuses"][0]["name"] = "unknown"
    failing(api, TOKEN, status, "odd")
    orphan = owned_by(named("Pod", "orphan") | template(schedulerName="none"), batch_job("a%b"))
    api.set_status(api.create(orphan), **NO_TOKEN)
    failing(api, TOKEN, NO_TOKEN)
    api.settled(TOKEN, failingPods=1)


def test_the_pods_of_a_rayjobs_cluster_and_of_a_batch_job_count(api):
    api.label_namespace(BATCH_JOBS)
    manifest = api.create(pool("gpuu", selector={"kinds": ["RayJob", "BatchJob"]}))
    child = owned_by(ray_cluster("child"), job := api.create(ray_job()))
    child["spec"] = job["spec"]["rayClusterSpec"]
    make_pod(api, api.create(child), WORKER, "w", unschedulable_for(0))
    api.create(batch_job())
    status = api.settled(manifest, failingPods=2)
    assert [(it["kind"], it["name"]) for it in status["workloads"]] == [("BatchJob", "step"), ("RayJob", "train")]  # fmt: skip
