"""The catalogue's kinds on a real API server, with upstream's CRDs where they are given."""

import json

import pytest

from podoverlay.files.manifests import read_manifests
from podoverlay.kinds.registry import offline_kinds
from podoverlay.schema.crd import field_names, schema_at
from tests.support.api import eventually
from tests.support.builders import (
    APPLIED,
    BATCH_JOBS,
    GPU_TOLERATION,
    RECORD,
    UPSTREAM,
    applied,
    as_workload,
    batch_job,
    edited,
    env,
    main_of,
    meaning,
    overlay,
    owned_by,
    pod_of,
    pods,
    pool,
    pool_of,
    template,
    y,
)
from tests.support.clusters import team_login
from tests.support.commands import in_this_process, on_cluster
from tests.support.kinds import CATALOGUE, catalogued
from tests.support.surroundings import named, placed

pytestmark = pytest.mark.usefixtures("catalogue_on")

EVERYTHING = overlay(
    selector={"kinds": CATALOGUE},
    workload=y("metadata: {labels: {checked: 'yes'}}"),
    template={"spec": {"tolerations": [GPU_TOLERATION], "serviceAccountName": "trainer"}},
    mainContainer=y("env: [{name: CHECKED, value: 'yes'}]"),
)


def samples():
    """Upstream's where they are given, and one of each kind in any case."""
    found = read_manifests([str(UPSTREAM / "kinds/samples")], recursive=True)[0]
    return [*(it.obj for it in found if as_workload(it.obj)), *map(catalogued, CATALOGUE)]


def test_every_sample_takes_an_overlay_and_is_restored_by_undo(api):
    def as_new(obj, name):
        kept = {key: obj["metadata"][key] for key in ("labels", "annotations") if key in obj["metadata"]}  # fmt: skip
        return {key: obj[key] for key in ("apiVersion", "kind", "spec")} | {"metadata": kept | {"name": name}}  # fmt: skip

    authored = [as_new(obj, f"sample-{number}") for number, obj in enumerate(samples())]
    plain = list(map(api.try_out, authored))
    api.create(EVERYTHING)
    patched = list(map(api.try_out, authored))
    for obj in patched:
        assert (applied(obj), obj["metadata"]["labels"]["checked"]) == (["patch"], "yes")
        assert all(GPU_TOLERATION in pod["tolerations"] for pod in pods(obj).values())
    api.delete(EVERYTHING)
    for before, obj in zip(plain, patched, strict=True):
        copy = api.try_out(as_new(obj, "copy"))
        assert copy["spec"] == before["spec"], obj["kind"]
        assert as_new(copy, "") == as_new(before, "")


def test_each_kind_follows_as_its_changes_say(api):
    api.create(named("ServiceAccount", "trainer"))
    stored = {kind: api.create(catalogued(kind)) for kind in CATALOGUE}
    api.settled(api.create(pool(name="unnamed")), matched=0)
    status = api.settled(api.apply(EVERYTHING), matched=len(CATALOGUE), held=6)
    assert {it["kind"]: it["reason"] for it in status["workloads"]} == {
        **dict.fromkeys(
            ("Deployment", "StatefulSet", "DaemonSet", "LeaderWorkerSet"), "WouldRestart"
        ),
        **dict.fromkeys(("JobSet", "MPIJob"), "Immutable"),
    }
    api.settled(api.apply(edited(EVERYTHING, lambda it: it["spec"].update(rollout="Always"))), held=2)  # fmt: skip
    shown = json.loads(on_cluster(api, "status", "-o", "json").stdout)["workloads"]
    assert sorted(it["kind"] for it in shown if it["overlays"][0]["state"] == "applied") == sorted(set(CATALOGUE) - {"JobSet", "MPIJob"})  # fmt: skip

    api.delete(EVERYTHING)
    for kind, obj in stored.items():
        eventually(lambda obj=obj: not applied(api.get(obj)))
        assert api.get(obj)["spec"] == obj["spec"], kind
    for kind in ("JobSet", "MPIJob"):
        assert api.get(stored[kind])["metadata"]["resourceVersion"] == stored[kind]["metadata"]["resourceVersion"]  # fmt: skip


def test_a_finished_job_gets_nothing_new(api):
    job = api.create(catalogued("PyTorchJob"))
    api.set_status(job, conditions=[{"type": "Succeeded", "status": "True"}])
    [entry] = api.settled(api.create(pool(selector={"kinds": ["PyTorchJob"]})), held=1)["workloads"]
    assert entry["reason"] == "Finished"


@pytest.mark.parametrize("kind", ["Deployment", "PyTorchJob", "JobSet"])
def test_a_reapply_changes_nothing_and_an_edit_of_a_field_is_mended(api, kind):
    field = {
        "Deployment": "revisionHistoryLimit: %d",
        "PyTorchJob": "runPolicy: {backoffLimit: %d}",
        "JobSet": "ttlSecondsAfterFinished: %d",
    }[kind]
    api.create(edited(EVERYTHING, lambda it: it["spec"].update(selector={"kinds": [kind]}, workload={"spec": y(field % 2)})))  # fmt: skip
    stored = api.apply(catalogued(kind))
    again = api.apply(catalogued(kind))
    assert (again["spec"], again["metadata"]["generation"]) == (stored["spec"], 1)
    assert again["metadata"]["annotations"][RECORD] == stored["metadata"]["annotations"][RECORD]
    assert api.patch(stored, {"spec": y(field % 5)})["spec"] == stored["spec"]


def test_a_deployments_pods_have_the_overlay_and_roll_only_when_they_may(api):
    def pools():
        sets = api.list("apps/v1", "ReplicaSet")
        return sorted(it["spec"]["template"]["spec"]["nodeSelector"]["pool"] for it in sets)

    def only_deployments(value):
        return placed(value, selector={"kinds": ["Deployment"]})

    api.create(only_deployments("cpu"))
    deployment = api.create(catalogued("Deployment"))
    [pod] = eventually(lambda: api.list("v1", "Pod"))
    assert pod["spec"]["nodeSelector"] == {"pool": "cpu"}
    assert APPLIED not in pod["metadata"].get("annotations", {})
    api.settled(api.apply(only_deployments("gpu"), force="true"), held=1)
    assert pools() == ["cpu"]
    api.kubectl("set", "image", "deployment/train", "main=app:2")
    eventually(lambda: pools() == ["cpu", "gpu"])
    api.settled(pool(), applied=1)

    # A rollback brings the earlier record along with the earlier template.
    api.kubectl("rollout", "undo", "deployment/train")
    assert (main_of(back := api.get(deployment))["image"], pool_of(back)) == ("app:1", "gpu")
    api.delete(pool())
    api.kubectl("set", "image", "deployment/train", "main=app:3")
    assert "nodeSelector" not in pod_of(api.get(deployment))


def test_a_cronjobs_job_is_patched_once(api):
    api.label_namespace(BATCH_JOBS)
    extend = env("both", "ARGS", "$(ARGS) --fast", selector={"kinds": ["CronJob", "BatchJob"]})
    api.create(extend)
    api.create(pool(name="jobs", selector={"kinds": ["BatchJob"]}))
    cron = api.create(edited(catalogued("CronJob"), lambda it: main_of(it).update(env=[{"name": "ARGS", "value": "-v"}])))  # fmt: skip
    api.kubectl("create", "job", "now", "--from=cronjob/train")
    job = api.get(batch_job("now"))
    assert (applied(cron), applied(job), pool_of(job)) == (["both"], ["jobs"], "gpu")
    assert main_of(job)["env"] == main_of(cron)["env"] == [{"name": "ARGS", "value": "-v --fast"}]


def test_a_team_that_may_read_no_crd_has_its_fields_checked(api, cluster, tmp_path):
    login = team_login(api, cluster.plane, tmp_path, "get,list:deployments,namespaces,pto")
    api.create(edited(catalogued("Deployment"), lambda it: it["spec"].update(replicas=0)))

    def diff(text, expect):
        patch = overlay(selector={"kinds": ["Deployment"]}, rollout="Always", workload={"spec": y(text)})  # fmt: skip
        return in_this_process("diff", "-f", "-", "-n", api.namespace, "--kubeconfig", login, stdin=[patch], expect=expect)  # fmt: skip

    assert 'did you mean "minReadySeconds"' in diff("minReadySecs: 5", 2).stderr
    assert "the workload's own fields\n+   spec:\n+     minReadySeconds: 5\n" in diff("minReadySeconds: 5", 1).stdout  # fmt: skip


def test_what_render_gives_is_what_the_cluster_stores(api):
    api.create(EVERYTHING)
    for kind in ("JobSet", "LeaderWorkerSet", "TFJob"):
        done = in_this_process("render", "-f", "-", "-o", "json", stdin=[EVERYTHING, catalogued(kind)])  # fmt: skip
        assert meaning(api.try_out(catalogued(kind))) == meaning(
            json.loads(done.stdout)["items"][0]
        )


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "CronJob"])
def test_diff_takes_the_servers_defaults_for_no_change(api, kind):
    images = ("app", "app:latest", "app:1", "host:5000/app", f"app@sha256:{'0' * 64}")
    pod = template(serviceAccountName="runner", volumes=[y("name: v, configMap: {name: c}")])
    pod["spec"]["initContainers"] = [{"name": f"c{n}", "image": it} for n, it in enumerate(images)]
    pod["spec"]["containers"][0] |= y("readinessProbe: {httpGet: {port: 80}}, ports: [{containerPort: 80}]")  # fmt: skip
    file = catalogued(kind, second=pod)
    api.create(env(selector={"kinds": [kind]}, workload=y("metadata: {labels: {a: b}}")))
    api.kubectl("apply", objects=[file])
    assert "0 would change" in on_cluster(api, "diff", "-f", "-", stdin=[file]).stderr


@pytest.mark.parametrize(
    ("may_create", "is_guessed"),
    [("pto", False), ("rayclusters", False), ("pytorchjobs", False), ("configmaps", True)],
)
def test_a_team_that_may_not_list_workload_kinds_still_sees_its_workloads(api, cluster, tmp_path, may_create, is_guessed):  # fmt: skip
    rights = "get,list:pytorchjobs,rayclusters,namespaces,pto,pods", f"create:{may_create}"
    login = ("--kubeconfig", team_login(api, cluster.plane, tmp_path, *rights))
    api.create(pool(selector={"kinds": ["PyTorchJob"]}))
    api.create(catalogued("PyTorchJob"))
    done = on_cluster(api, "status", *login)
    assert done.stdout.splitlines()[1].split() == ["pytorchjob/train", "patch", "applied", "-"]
    assert ("all the kinds it ships with are enabled" in done.stderr) is is_guessed
    assert "by patch" in on_cluster(api, "explain", "pytorchjob/train", *login).stdout


def test_a_kubeflow_job_takes_a_new_image_once_none_of_its_pods_has_started(api):
    job = api.create(catalogued("PyTorchJob"))
    pod = y("apiVersion: v1, kind: Pod, metadata: {name: w, labels: {training.kubeflow.org/job-name: train}}")  # fmt: skip
    pod = eventually(lambda: api.create(owned_by(pod | template(schedulerName="none"), job)))
    assert "1 other Pending pod" in on_cluster(api, "status", "--pods").stderr
    api.set_status(pod, phase="Running")
    patch = api.create(
        overlay(selector={"kinds": ["PyTorchJob"]}, mainContainer={"image": "app:2"})
    )
    assert api.settled(patch, held=1)["workloads"][0]["reason"] == "ImageSkew"
    api.delete(pod)
    api.settled(patch, applied=1)
    assert main_of(api.get(job))["image"] == "app:2"


@pytest.mark.parametrize("kind", [it for it in offline_kinds() if it.is_native and not it.is_pod], ids=lambda it: it.name)  # fmt: skip
def test_the_known_fields_of_a_native_kind_are_the_api_servers(api, kind):
    group, name = kind.resource.group, kind.resource.kind
    schemas = api.send("GET", f"/openapi/v3/apis/{group}/v1")["components"]["schemas"]
    real = schemas[f"io.k8s.api.{group}.v1.{name}Spec"]["properties"]
    assert set(field_names(schema_at(kind.schema_without_a_crd, ("spec",)))) == set(real)
