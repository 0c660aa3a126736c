"""Kueue's and JobSet's webhooks see what overlays set, as if the author had written it."""

import pytest

from tests.controllers.kueue import KUEUE, kueues, queued
from tests.controllers.pods import WORKERS, running, uids
from tests.controllers.programs import UNMANAGED
from tests.support.api import Api, eventually
from tests.support.builders import BATCH_JOBS, QUEUE, applied, batch_job, main_of, overlay, pods, y
from tests.support.kinds import catalogue_files, catalogued, turned_on

pytestmark = pytest.mark.controllers

KINDS = ["RayCluster", "BatchJob", "Deployment", "StatefulSet", "JobSet"]
ELASTIC = {"kueue.x-k8s.io/elastic-job": "true"}


@pytest.fixture(scope="module", autouse=True)
def kinds_on(cluster):
    kinds = ["Deployment", "StatefulSet", *["JobSet"] * ("jobset" in cluster.processes)]
    with turned_on(Api(cluster.kubeconfig), catalogue_files(*kinds)):
        yield


@pytest.fixture
def with_jobset(cluster):
    if "jobset" not in cluster.processes:
        pytest.skip("the CONTROLLERS folder has no jobset")


def into_the_queue(api):
    api.label_namespace(BATCH_JOBS)
    return api.apply(overlay(mode="Default", selector={"kinds": KINDS}, workload={"metadata": {"labels": QUEUE}}))  # fmt: skip


def as_the_authors(api, workload):
    """Returns its spec with the overlay's label, which must equal that with its author's."""
    labelled = workload | {"metadata": workload["metadata"] | {"labels": QUEUE}}
    ours, authors = api.try_out(workload), api.try_out(labelled)
    for spec in (ours["spec"], authors["spec"]) if workload["kind"] == "Job" else ():
        del spec["selector"], spec["template"]["metadata"]
    assert (ours["spec"], ours["metadata"]["labels"]) == (authors["spec"], authors["metadata"]["labels"])  # fmt: skip
    return ours["spec"]


def test_a_queue_of_multikueue_takes_the_job(api, queue):
    api.create(kueues("AdmissionCheck", api.namespace, {"controllerName": "kueue.x-k8s.io/multikueue"}))  # fmt: skip
    api.patch(queue, {"spec": {"admissionChecksStrategy": {"admissionChecks": [{"name": api.namespace}]}}})  # fmt: skip
    eventually(lambda: api.try_out(queued())["spec"]["managedBy"])
    into_the_queue(api)
    for workload in (queued(None), batch_job()):
        spec = as_the_authors(api, workload)
        assert (spec["managedBy"], spec["suspend"]) == ("kueue.x-k8s.io/multikueue", True)


def test_an_elastic_job_runs(api, queue):
    api.apply(overlay(workload={"metadata": {"labels": QUEUE, "annotations": ELASTIC}}))
    cluster = queued(None)
    main_of(cluster)["resources"] = y("requests: {cpu: 1}")
    assert "elastic-job" in str(api.create(cluster)["spec"]["headGroupSpec"])
    running(api, WORKERS)


def test_a_namespace_that_kueue_does_not_manage_runs_its_jobs(api):
    api.label_namespace({UNMANAGED: "true"})
    into_the_queue(api)
    eventually(lambda: not api.try_out(queued())["spec"].get("suspend"))
    cluster = api.create(queued(None))
    assert cluster["metadata"]["labels"] == QUEUE
    first = running(api, WORKERS)

    api.patch(cluster, {"spec": {"suspend": True}})
    eventually(lambda: api.get(cluster)["status"]["state"] == "suspended")
    api.kubectl("apply", objects=[queued(None, suspend=False)])
    running(api, WORKERS, other_than=first)


def test_so_does_a_kind_that_it_does_not_manage(api, with_jobset):
    into_the_queue(api)
    assert api.create(catalogued("JobSet"))["metadata"]["labels"] == QUEUE
    running(api, "jobset.sigs.k8s.io/jobset-name=train", 2)


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_pods_are_queued_from_the_start_and_no_update_restarts_them(api, queue, kind):
    into_the_queue(api)
    manifest = catalogued(kind)
    main_of(manifest)["resources"] = y("requests: {cpu: 1}")
    as_the_authors(api, manifest)
    api.kubectl("apply", objects=[manifest])
    [pod] = running(api, "app=w")
    assert pod["spec"]["nodeSelector"] == {"pool": "cpu"}
    template = api.get(manifest)["spec"]["template"]

    api.patch(manifest, {"metadata": {"annotations": {"a": "b"}}})
    for command in (["apply"], ["replace"], ["apply", "--server-side", "--force-conflicts"]):
        api.kubectl(*command, objects=[manifest])
        stored = api.get(manifest)
        assert (stored["spec"]["template"], stored["metadata"]["labels"]) == (template, QUEUE)
    assert uids(running(api, "app=w")) == uids([pod])


def test_a_default_comes_before_kueues_default_queue(api, queue):
    api.create(kueues("LocalQueue", "default", {"clusterQueue": api.namespace}))
    eventually(lambda: api.try_out(queued(None))["metadata"]["labels"])
    # It would fail on the workload as its author sent it.
    read = {"name": "queue", "expression": f"object.metadata.labels['{next(iter(QUEUE))}']"}
    env = y("env: [{name: QUEUE, value: $(variables.queue)}]")
    reader = api.apply(overlay("reader", required=True, variables=[read], mainContainer=env))
    assert main_of(api.try_out(queued(None)))["env"][0]["value"] == "default"
    api.delete(reader)
    into_the_queue(api)
    assert api.try_out(queued(None))["metadata"]["labels"] == QUEUE


@pytest.mark.parametrize("kind", ["RayCluster", "Deployment"])
def test_a_workload_that_is_restored_into_another_namespace_runs_there(api, queue, kind):
    into_the_queue(api)
    api.patch(queue, {"spec": {"stopPolicy": "Hold"}})
    eventually(lambda: "Stopped" in str(api.get(queue)["status"]["conditions"]))
    backup = api.create(queued(None) if kind == "RayCluster" else catalogued(kind))
    other = Api(api.kubeconfig, f"{api.namespace}-restored")
    other.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": other.namespace}})
    kept = ("name", "labels", "annotations")
    restored = other.create(backup | {"metadata": {key: backup["metadata"][key] for key in kept}})
    assert "labels" not in restored["metadata"]
    assert f"leaves the queue research, which it had in namespace {api.namespace}" in other.warnings
    running(other, WORKERS if kind == "RayCluster" else "app=w")
    assert other.list(KUEUE, "Workload") == []
    other.kubectl("delete", "namespace", other.namespace, "--wait=false")


@pytest.mark.parametrize("flags", [(), ("--server-side",)])
def test_a_default_comes_before_those_of_jobset(api, with_jobset, flags):
    fields = y("spec: {successPolicy: {operator: Any}, startupPolicy: {startupPolicyOrder: InOrder}, network: {enableDNSHostnames: false}}")  # fmt: skip
    never = y("spec: {restartPolicy: Never}")
    defaults = api.apply(overlay(mode="Default", selector={"kinds": ["JobSet"]}, workload=fields, template=never))  # fmt: skip
    manifest = catalogued("JobSet")
    # Without it, JobSet refuses a second client-side apply, with or without us.
    for job in manifest["spec"]["replicatedJobs"]:
        job["template"]["spec"]["completionMode"] = "Indexed"
    pods(manifest)["big"]["restartPolicy"] = "OnFailure"
    for _ in range(2):
        api.kubectl("apply", *flags, objects=[manifest])
        stored = api.get(manifest)
        assert [it["restartPolicy"] for it in pods(stored).values()] == ["OnFailure", "Never"]
        for key, part in fields["spec"].items():
            assert part.items() <= stored["spec"][key].items()
    assert applied(stored) == ["patch"]
    assert api.settled(defaults, applied=1)["workloads"] == []
