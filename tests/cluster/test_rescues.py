"""Submitters, RayServices and wrong images. The tests play KubeRay and the kubelet."""

import json
import re
import tempfile
from functools import partial

import pytest

from podoverlay.kube import jobs
from podoverlay.timestamps import seconds_of
from tests.support.api import Api, eventually
from tests.support.builders import (
    GPU_TOLERATION,
    applied,
    main_of,
    overlay,
    owned_by,
    pod_of,
    pool,
    ray_cluster,
    ray_job,
    ray_service,
    redis_cleanup,
    submitter,
    template,
    y,
)
from tests.support.clusters import team_login
from tests.support.commands import in_a_shell, on_cluster
from tests.support.pods import PULLING, RUNNING, STARTED, WORKER, is_gone, make_pod, stuck_entries

TOLERANT = overlay(template={"spec": {"tolerations": [GPU_TOLERATION]}})
NEW_IMAGE = overlay(mainContainer={"image": "app:2"})
MAY_REFRESH = "get,list:rayjobs,rayclusters,pods", "get,create,delete:jobs.batch"


def pods_by_workload(api, *flags):
    answer = json.loads(on_cluster(api, "status", "--pods", "-o", "json", *flags).stdout)
    return {it["name"]: it for it in answer["workloads"]}


def pods_of(api, job):
    selector = f"controller-uid={job['metadata']['uid']}"
    return [it | y("apiVersion: v1, kind: Pod") for it in api.list("v1", "Pod", labelSelector=selector)]  # fmt: skip


@pytest.fixture
def waiting(api):
    """The submitter of a RayJob that runs. The real Job controller makes its pod."""
    owner = api.set_status(api.create(ray_job()), jobDeploymentStatus="Running")
    job = submitter(owner)
    job["metadata"]["name"], pod_of(job)["schedulerName"] = "train", "none"
    job = api.create(job)
    eventually(lambda: pods_of(api, job))
    return job


def test_a_stuck_submitter_is_counted_with_its_cure_and_refresh_makes_its_job_anew(api, waiting):
    [pod] = pods_by_workload(api)["train"]["otherPendingPods"]["pods"]
    assert pod["role"] == "submitter"
    api.settled(api.create(pool(name="for-roles")), stuckPods=0)
    cure = overlay(pendingPods="Replace", **TOLERANT["spec"])
    [entry] = stuck_entries(api.settled(api.create(cure), stuckPods=1))
    assert f"run `podoverlay refresh rayjob/train -n {api.namespace}`" in entry["message"]
    assert entry["message"] in " ".join(on_cluster(api, "status").stdout.split())
    eventually(lambda: "StuckPods" in [event["reason"] for event in api.events(ray_job())])

    assert "1 pod replaced" in on_cluster(api, "refresh", "rayjob/train", "--yes").stderr
    anew = api.get(waiting)
    assert anew["metadata"]["uid"] != waiting["metadata"]["uid"]
    assert anew["metadata"]["ownerReferences"] == waiting["metadata"]["ownerReferences"]
    assert pod_of(anew) == pod_of(waiting) | {"tolerations": [GPU_TOLERATION]}
    eventually(lambda: pods_of(api, anew) and not pods_of(api, waiting))
    api.settled(cure, stuckPods=0)
    assert (
        "no pod of rayjob/train with an outdated"
        in on_cluster(api, "refresh", "rayjob/train").stderr
    )


def test_a_submitter_that_has_started_stays(api, waiting):
    api.settled(api.create(overlay(auxiliary=[{"tasks": ["submitter"], **pool()["spec"]}])), stuckPods=1)  # fmt: skip
    api.set_status(pods_of(api, waiting)[0], **STARTED["in an init container"])
    api.settled(overlay(), stuckPods=0)
    on_cluster(api, "refresh", "rayjob/train", "--running", "--yes")
    assert not is_gone(api, waiting)


def test_a_team_frees_its_submitter_by_a_cluster_overlay_that_it_cannot_read(api, cluster, waiting, tmp_path):  # fmt: skip
    here = {"matchLabels": {"kubernetes.io/metadata.name": api.namespace}}
    cure = api.create(overlay(api.namespace, True, namespaceSelector=here, **TOLERANT["spec"]))
    login = team_login(api, cluster.plane, tmp_path, *MAY_REFRESH)
    on_cluster(api, "refresh", "rayjob/train", "--yes", "--kubeconfig", login)
    assert applied(api.get(waiting)) == [f"cluster/{api.namespace}"]
    api.delete(cure)


def test_a_job_that_the_caller_could_not_create_again_is_not_deleted(api, cluster, waiting, tmp_path):  # fmt: skip
    api.create(TOLERANT)
    rights = "get,list:rayjobs,rayclusters,pods,pto", "get,delete:jobs.batch"
    login = ("--kubeconfig", team_login(api, cluster.plane, tmp_path, *rights))
    assert pods_by_workload(api, *login)["train"]["stuckPods"] == 1
    done = on_cluster(api, "refresh", "rayjob/train", "--yes", *login, expect=2)
    assert 'cannot create resource "jobs"' in done.stderr
    assert not is_gone(api, waiting)


def test_a_submitter_that_cannot_be_judged_holds_up_no_other_workload(api, cluster, waiting, tmp_path):  # fmt: skip
    pod = make_pod(api, api.create(ray_cluster("other")), WORKER, "w")
    api.settled(api.create(pool(selector={"names": ["other"]})), stuckPods=1)
    login = team_login(api, cluster.plane, tmp_path, "get,list,delete:rayjobs,rayclusters,pods,jobs.batch")  # fmt: skip
    done = on_cluster(api, "refresh", "pto/patch", "--yes", "--kubeconfig", login)
    assert (is_gone(api, pod), "could not be created again" in done.stderr) == (True, True)


def test_a_job_that_cannot_be_created_after_all_is_saved_for_its_owner(api, waiting, monkeypatch, tmp_path):  # fmt: skip
    monkeypatch.setattr(jobs, "_PAUSE_SECONDS", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    api.create(TOLERANT)
    # It keeps its name for longer than the command waits.
    api.patch(waiting, {"metadata": {"finalizers": ["example.com/slow"]}})
    done = on_cluster(api, "refresh", "rayjob/train", "--yes", expect=2)
    api.patch(waiting, {"metadata": {"finalizers": None}})
    in_a_shell(api, re.search(r"`(kubectl create .*)`", done.stderr)[1])
    assert applied(api.get(waiting)) == ["patch"]


def test_a_clean_up_is_refreshed_through_its_parent_and_listed_once_it_has_outlived_that(api):
    cluster = owned_by(ray_cluster("child"), api.create(ray_job()))
    cluster["metadata"]["finalizers"] = ["example.com/clean-up"]
    cluster = api.create(cluster)
    pod = template(labels={"ray.io/node-type": "redis-cleanup"}, schedulerName="none")
    job = api.create(redis_cleanup(cluster, pod))
    eventually(lambda: pods_of(api, job))
    api.create(overlay(auxiliary=[{"tasks": ["gc"], **pool()["spec"]}]))
    assert "refresh rayjob/train" in on_cluster(api, "status").stdout
    assert "1 pod replaced" in on_cluster(api, "refresh", "rayjob/train", "--yes").stderr
    eventually(lambda: pods_of(api, api.get(job)) and not pods_of(api, job))
    for name in ("train", "child"):
        assert list(listed := pods_by_workload(api)) == [name]
        assert [it["role"] for it in listed[name]["otherPendingPods"]["pods"]] == ["gc"]
        api.kubectl("delete", "rayjob/train", "--ignore-not-found")
    api.patch(cluster, {"metadata": {"finalizers": None}})


def test_a_pod_that_the_kubelet_cannot_make_is_shown_with_its_latest_warning(api):
    creating = y("name: main, image: a, imageID: '', ready: false, restartCount: 0, state: {waiting: {reason: ContainerCreating}}")  # fmt: skip
    pod = make_pod(api, api.create(ray_cluster()), WORKER, "w", {"containerStatuses": [creating]})
    about = {"kind": "Pod"} | {key: pod["metadata"][key] for key in ("name", "namespace", "uid")}
    for name, time, kind in (("a-latest", 2, "Warning"), ("earlier", 1, "Warning"), ("normal", 3, "Normal")):  # fmt: skip
        event = y(f"apiVersion: v1, kind: Event, metadata: {{name: {name}}}, message: {name}, type: {kind}, source: {{component: kubelet}}, lastTimestamp: '2027-01-01T00:00:0{time}Z'")  # fmt: skip
        api.create(event | {"involvedObject": about})
    assert "ContainerCreating: a-latest" in on_cluster(api, "status", "--pods").stdout


def test_a_rayservice_that_never_served_follows_with_its_cluster(api):
    service = api.create(ray_service())
    child = api.create(owned_by(ray_cluster("child"), service))
    starting = y("type: Ready, status: 'False', reason: Initializing, message: '', lastTransitionTime: '2027-01-01T00:00:00Z'")  # fmt: skip
    api.set_status(service, conditions=[starting], pendingServiceStatus={"rayClusterName": "child"})
    pod = make_pod(api, child, WORKER, "w")
    assert pods_by_workload(api)["serve"]["otherPendingPods"]["count"] == 1
    outlook = on_cluster(api, "diff", "-f", "-", stdin=[TOLERANT], expect=1).stdout
    assert "1 Pending pod would keep the old template: w" in outlook

    [entry] = api.settled(api.create(TOLERANT), applied=1, stuckPods=1)["workloads"]
    assert "refresh rayservice/serve" in entry["message"]
    assert pod_of(api.get(child))["tolerations"] == [GPU_TOLERATION]
    on_cluster(api, "refresh", "rayservice/serve", "--yes")
    assert is_gone(api, pod)


def test_a_wrong_image_is_mended_unless_a_pod_has_started(api):
    typo, at_work = (api.create(ray_cluster(name)) for name in ("typo", "at-work"))
    make_pod(api, typo, WORKER, "cannot-pull", PULLING)
    started = make_pod(api, at_work, WORKER, "started", STARTED["in an init container"])
    outlook = on_cluster(api, "diff", "-f", "-", stdin=[NEW_IMAGE], expect=1).stderr
    assert "1 would change, 1 held" in outlook
    status = api.settled(api.create(NEW_IMAGE), applied=1, held=1, stuckPods=1)
    assert [(it["name"], it["reason"]) for it in status["workloads"]] == [("typo", "StuckPods"), ("at-work", "ImageSkew")]  # fmt: skip
    forged = api.send("PATCH", api.path(at_work), {}, "application/merge-patch+json", fieldManager="podoverlay-reconcile")  # fmt: skip
    assert applied(forged) == []
    api.delete(started)
    api.settled(NEW_IMAGE, applied=2)
    assert main_of(api.get(at_work))["image"] == "app:2"


def test_refresh_takes_an_overlay_even_once_it_is_deleted(api):
    stored = [api.create(ray_cluster(name)) for name in ("a", "b", "c")]
    pods = [make_pod(api, it, WORKER, it["metadata"]["name"]) for it in stored]
    runs = make_pod(api, stored[0], "head", "runs", RUNNING)
    api.settled(api.create(pool(name="other", selector={"names": ["c"]})), stuckPods=1)
    api.settled(
        api.create(overlay(selector={"names": ["a", "b"]}, **TOLERANT["spec"])), stuckPods=2
    )
    # A pod from the second of the undo is judged by its content, which is then right again. The
    # operator's clock may be a second behind.
    made, clock = seconds_of(runs["metadata"]["creationTimestamp"]), y("apiVersion: v1, kind: ConfigMap, metadata: {name: clock}")  # fmt: skip
    eventually(lambda: seconds_of(api.try_out(clock)["metadata"]["creationTimestamp"]) > made + 1)
    api.delete(TOLERANT)
    eventually(lambda: not applied(api.get(stored[0])) and not applied(api.get(stored[1])))
    done = on_cluster(api, "refresh", "pto/patch", "--yes", "-o", "json")
    assert [(it["workload"], it["replaced"]) for it in json.loads(done.stdout)["pods"]] == [("a", True), ("b", True)]  # fmt: skip
    assert [is_gone(api, it) for it in (*pods, runs)] == [True, True, False, False]
    assert "or -A for every workload" in on_cluster(api, "refresh", expect=2).stderr


def test_a_submitter_where_no_overlay_goes_is_never_stuck(api, waiting):
    system = Api(api.kubeconfig, "kube-system")
    theirs = submitter(system.create(ray_job(api.namespace)))
    theirs["metadata"]["name"], pod_of(theirs)["schedulerName"] = api.namespace, "none"
    eventually(partial(pods_of, system, system.create(theirs)))
    both = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": [api.namespace, "kube-system"]}  # fmt: skip
    cure = api.create(overlay(api.namespace, True, namespaceSelector={"matchExpressions": [both]}, **TOLERANT["spec"]))  # fmt: skip
    status = api.settled(cure, stuckPods=1)
    api.delete(cure)
    system.delete(ray_job(api.namespace))
    assert [it["namespace"] for it in stuck_entries(status)] == [api.namespace]
