"""`diagnose` and `explain pod/NAME`, beside the real scheduler and Kubernetes' own controllers."""

import json

import pytest
import yaml

from tests.support.api import eventually
from tests.support.builders import (
    BATCH_JOBS,
    GPU_TOLERATION,
    INLINE_PATCHES,
    PATCH,
    annotate,
    batch_job,
    checkpoint_gc,
    edited,
    env,
    main_of,
    owned_by,
    pod_of,
    pool,
    ray_cluster,
    template,
    torchx_job,
    y,
)
from tests.support.clusters import team_login
from tests.support.commands import apply_the_fix, diagnosed, on_cluster
from tests.support.kinds import catalogued
from tests.support.pods import RUNNING, WORKER, make_pod, report_on, unschedulable_for, waiting
from tests.support.surroundings import existing, named, node, setting

pytestmark = pytest.mark.usefixtures("catalogue_on")

GPU = y("resources: {limits: {nvidia.com/gpu: 1}}")


def needing_a_gpu(workload):
    return edited(workload, lambda it: main_of(it).update(GPU))


def on_a_gpu_node(api):
    def placed():
        return [
            it for it in api.list("v1", "Pod") if it["spec"].get("nodeName", "").startswith("gpu")
        ]

    return eventually(placed)


def stuck_cluster(api, status, pod="", main="", **more):
    manifest = edited(ray_cluster(**more), lambda it: (pod_of(it).update(y(pod)), main_of(it).update(y(main))))  # fmt: skip
    make_pod(api, stored := api.create(manifest), "head", "head", RUNNING)
    return make_pod(api, stored, WORKER, "worker", status)


def test_a_deployments_cure_has_rollout_always_and_says_so(api):
    api.create(needing_a_gpu(catalogued("Deployment")))
    [pod] = eventually(lambda: api.list("v1", "Pod"))
    report = diagnosed(api, f"pod/{pod['metadata']['name']}", "Taint")
    assert "rollout: Always" in report["steps"][0]
    assert apply_the_fix(api, "deploy/train")["spec"]["selector"] == y("kinds: [Deployment], names: [train]")  # fmt: skip
    [new] = on_a_gpu_node(api)
    for each, words in ((new, "has the present"), (pod, "it differs in spec.tolerations")):
        assert words in on_cluster(api, "explain", "pod", each["metadata"]["name"]).stdout


def test_a_cronjobs_next_run_has_the_cure(api):
    cron = api.create(needing_a_gpu(catalogued("CronJob")))
    job = batch_job("run") | {"spec": cron["spec"]["jobTemplate"]["spec"]}
    api.create(owned_by(job, cron))
    assert diagnosed(api, "batchjob/run", "Taint")["kind"] == "CronJob"
    apply_the_fix(api, "cronjob/train")
    eventually(lambda: pod_of(api.get(cron)).get("tolerations"))
    api.kubectl("create", "job", "next", "--from=cronjob/train")
    on_a_gpu_node(api)


@pytest.mark.parametrize("build", [batch_job, checkpoint_gc])
def test_a_batch_job_has_the_cure_once_it_is_created_again(api, build):
    job = api.create(manifest := needing_a_gpu(build(name="step")))
    steps = " ".join(diagnosed(api, "batchjob/step", "Taint")["steps"])
    assert ("recreate the" in steps, "batch-jobs=enabled" in steps) == (True, build is batch_job)
    assert apply_the_fix(api, "batchjob/step") == apply_the_fix(api, "batchjob/step")
    assert (
        "fix-step already contains this fix" in on_cluster(api, "diagnose", "batchjob/step").stdout
    )
    api.label_namespace(BATCH_JOBS if build is batch_job else {})
    api.kubectl("delete", "job", job["metadata"]["name"])
    eventually(lambda: pod_of(api.try_out(manifest)).get("tolerations"))
    api.create(manifest)
    on_a_gpu_node(api)


@pytest.mark.parametrize(
    "kind", ["PyTorchJob", "JobSet", "LeaderWorkerSet", "MPIJob", "StatefulSet"]
)
def test_each_kind_is_diagnosed_before_it_has_a_pod(api, kind):
    manifest = catalogued(kind)
    pod_of(manifest)["priorityClassName"] = "none"
    api.create(manifest)
    [finding] = diagnosed(api, f"{kind}/train", "Missing")["findings"]
    assert finding["field"] == "spec.priorityClassName"


def test_pods_that_a_replicaset_cannot_create_are_explained_in_its_words(api):
    api.create(named("LimitRange", "small") | {"spec": y("limits: [{type: Container, max: {cpu: 1}}]")})  # fmt: skip
    api.create(edited(catalogued("Deployment"), lambda it: main_of(it).update(y("resources: {limits: {cpu: 2}}"))))  # fmt: skip
    eventually(lambda: "maximum cpu usage" in diagnosed(api, "deploy/train", "NotCreated")["findings"][0]["message"])  # fmt: skip


def test_a_job_that_has_only_some_of_its_pods_names_its_quota(api):
    api.create(named("ResourceQuota", "few") | {"spec": {"hard": {"pods": 2}}})
    eventually(lambda: api.list("v1", "ResourceQuota")[0]["status"]["used"])
    api.create(edited(batch_job(), lambda it: it["spec"].update(parallelism=3)))
    diagnosed(api, "batchjob/step", "Quota", "Starting")


def test_a_role_that_runs_is_warned_of_what_its_next_pod_would_lack(api):
    stuck_cluster(api, RUNNING)
    api.settled(api.create(setting("volumes: [{name: a, persistentVolumeClaim: {claimName: none}}]")), applied=1)  # fmt: skip
    [note] = diagnosed(api, "raycluster/train")["notes"]
    assert note.endswith("there is no PersistentVolumeClaim none, which overlay patch asks for")


def test_so_is_one_that_has_lost_an_overlays_toleration_but_not_one_that_gets_it_elsewhere(api):
    api.settled(api.create(tolerant := setting("tolerations: [{key: nvidia.com/gpu, operator: Exists}]")))  # fmt: skip
    stored = api.create(needing_a_gpu(ray_cluster()))
    for role in ("head", WORKER):
        make_pod(api, stored, role, role.replace("/", "-"), RUNNING)
    assert diagnosed(api, "raycluster/train")["notes"] == []
    api.delete(tolerant)
    eventually(lambda: "tolerations" not in pod_of(api.get(stored)))
    [note] = diagnosed(api, "raycluster/train")["notes"]
    assert "would not start: it does not tolerate the taint nvidia.com/gpu" in note

    # As a cloud's admission adds it.
    other = api.create(needing_a_gpu(ray_cluster("other")))
    make_pod(api, other, "head", "other-head", RUNNING)
    make_pod(api, other, WORKER, "other-worker", RUNNING, tolerations=[GPU_TOLERATION])
    api.settled(api.create(env()), applied=2)
    assert diagnosed(api, "raycluster/other")["notes"] == []


def test_the_authors_breach_of_pod_security_is_named(api):
    api.label_namespace({"pod-security.kubernetes.io/enforce": "baseline"})
    api.create(ray_cluster(head=template(hostPID=True), workers={}))
    [finding] = diagnosed(api, "raycluster/train", "PodSecurity")["findings"]
    assert ("spec.hostPID" in finding["message"], finding["setBy"]) == (True, ["author"])


def test_hundreds_of_like_tasks_share_one_finding_and_one_patch(api):
    api.create(torchx_job(200))
    [finding] = diagnosed(api, "vcjob/rollout", "Taint")["findings"]
    assert len(finding["roles"]) == 200
    assert len(on_cluster(api, "diagnose", "vcjob/rollout").stdout.splitlines()) < 12
    fix = yaml.safe_load(on_cluster(api, "diagnose", "vcjob/rollout", "--fix").stdout)
    assert fix["spec"].keys() == {"selector", "pendingPods", "template"}


def test_two_tainted_pools_are_a_choice_and_a_sick_node_is_none(api):
    sick = node("sick", "node.kubernetes.io/disk-pressure", cpu="99")
    stuck_cluster(api, unschedulable_for(0), main="resources: {limits: {cpu: 80}}")
    with existing(api, node("a", "team-a", cpu="99"), node("b", "team-b", cpu="99"), sick):
        [finding] = diagnosed(api, "raycluster/train", "Taint")["findings"]
        assert [it["cure"] for it in finding["choices"]] == [f"tolerate team-{it}:NoSchedule to run on {it}-1" for it in "ab"]  # fmt: skip
        for flags, words in ((["3"], "the choices are 1 to 2"), (["1", "--choose", "2"], "one number for each")):  # fmt: skip
            assert words in on_cluster(api, "diagnose", "raycluster/train", "--fix", "--choose", *flags, expect=2).stderr  # fmt: skip
        assert "team-b" in str(apply_the_fix(api, "raycluster/train", "team-b"))


@pytest.mark.parametrize(
    ("pod", "status", "cause", "words"),
    [
        ("affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: a, labelSelector: {}}]}}", unschedulable_for(0, "4 node(s) didn't match pod affinity rules"), "NotJudged", "pod affinity"),
        ("volumes: [{name: v, persistentVolumeClaim: {claimName: a}}]", unschedulable_for(0, "pod has unbound immediate PersistentVolumeClaims"), "Volume", "a is not bound"),
        ("schedulingGates: [{name: example.com/wait}]", None, "Gated", "example.com/wait"),
        ("", None, "NoScheduler", "the scheduler none has not looked"),
        ("", waiting("ErrImagePull", "app:1: not found"), "Image", "the image app:1 can't be pulled: app:1: not found"),
        ("", {"phase": "Failed", "message": "Pod was rejected"}, "Crashing", "its pods have failed: Pod was rejected"),
        ("", waiting("CreateContainerConfigError", "container has runAsNonRoot"), "Kubelet", "runAsNonRoot"),
        ("", waiting("CrashLoopBackOff") | RUNNING, "Crashing", "keeps exiting"),
    ],
)  # fmt: skip
def test_what_no_overlay_can_cure_is_said_and_gets_none(api, pod, status, cause, words):
    stuck_cluster(api, status, pod)
    assert words in diagnosed(api, "raycluster/train", cause)["findings"][0]["message"]
    done = on_cluster(api, "diagnose", "raycluster/train", "--fix", expect=1)
    assert (done.stdout, "No overlay is proposed" in done.stderr) == ("", True)


def test_the_only_choice_for_a_cause_is_in_the_command_that_is_shown(api):
    stuck_cluster(api, unschedulable_for(0), main="resources: {limits: {cpu: 500}}")
    diagnosed(api, "raycluster/train", "Size")
    assert "--fix --choose 1 | kubectl" in on_cluster(api, "diagnose", "raycluster/train").stdout


def test_a_pool_that_an_autoscaler_is_growing_needs_no_cure(api):
    pod = stuck_cluster(api, unschedulable_for(0), "nodeSelector: {pool: gpus}")
    report_on(api, pod, "Nominated", "Pod should schedule on: nodeclaim/a", "karpenter", "Normal")
    assert diagnosed(api, "raycluster/train", "ScalingUp")["fix"] is None


def test_after_the_cure_a_pod_that_is_kept_needs_only_refresh_and_a_second_cure_has_its_own_name(
    api,
):
    stuck_cluster(api, unschedulable_for(0), "nodeSelector: {pool: cpuu}")
    manifest = diagnosed(api, "raycluster/train", "NodeLabels")["fix"]
    manifest["spec"]["pendingPods"] = "Keep"
    api.settled(api.create(manifest), stuckPods=1)
    assert "podoverlay refresh" in diagnosed(api, "raycluster/train", "OldTemplate")["findings"][0]["advice"]  # fmt: skip
    standing = json.loads(on_cluster(api, "explain", "pod/worker", "-o", "json").stdout)["pod"]
    assert (standing["role"], standing["hasPresentTemplate"], standing["behind"]) == (WORKER, False, ["fix-train"])  # fmt: skip
    api.edit(ray_cluster(), lambda it: pod_of(it)["nodeSelector"].update(rack="1"))
    assert diagnosed(api, "raycluster/train", "NodeLabels")["fix"]["metadata"]["name"] == "fix-train-2"  # fmt: skip


def test_an_overlays_label_is_named_as_its_own_even_beside_the_authors_fault(api):
    for manifest in (pool("gpuu"), env("innocent")):
        api.create(manifest)
    stuck_cluster(api, unschedulable_for(0), main="resources: {limits: {nvidia.com/gpu: 1}}")
    report = diagnosed(api, "raycluster/train", "NodeLabels")
    assert (report["findings"][0]["setBy"], report["fix"]) == (["patch"], None)


def test_a_jobs_own_patch_is_named_and_can_be_cured(api):
    api.label_namespace(INLINE_PATCHES)
    api.create(annotate(ray_cluster(), PATCH, "template: {spec: {nodeSelector: {pool: cpuu}}}"))
    report = diagnosed(api, "raycluster/train", "NodeLabels")
    assert (report["findings"][0]["setBy"], bool(report["fix"])) == (["(inline)"], True)


def test_it_says_what_the_caller_may_not_see(api, cluster, tmp_path):
    stuck_cluster(api, unschedulable_for(0, "2 node(s) had untolerated taint(s). preemption: no"), "nodeSelector: {pool: gpu}")  # fmt: skip
    login = f"--kubeconfig={team_login(api, cluster.plane, tmp_path, 'get,list:rayclusters,pods')}"
    report = diagnosed(api, "raycluster/train", "Unschedulable", flags=[login])
    assert report["findings"][0]["message"].endswith("2 node(s) had untolerated taint(s)")
    assert {"nodes", "events"} <= set(report["notSeen"])
    api.kubectl("create", "clusterrolebinding", api.namespace, "--clusterrole=podoverlay-diagnose", f"--serviceaccount={api.namespace}:team")  # fmt: skip
    assert diagnosed(api, "raycluster/train", "Taint", flags=[login])["fix"]


@pytest.mark.parametrize("command", ["diagnose", "explain"])
def test_a_pod_that_leads_to_no_workload_gets_a_clear_error(api, command):
    eventually(lambda: api.create(named("Pod", "bare") | template()))
    for reference, words in (("pod/none", "there is no pod/none"), ("pod", "expected KIND/NAME")):
        assert words in on_cluster(api, command, reference, expect=2).stderr
    # The kind Pod is on here.
    if command == "diagnose":
        assert "belongs to no workload" in on_cluster(api, command, "pod/bare", expect=2).stderr
    else:
        assert on_cluster(api, command, "pod/bare").stdout.startswith("Pod ")
