"""What diff and explain say of files: idle parts, auxiliary tasks, and JSON."""

import json

import pytest

from tests.support.builders import (
    INLINE_PATCHES,
    computed,
    env,
    main_of,
    overlay,
    pods,
    pool,
    ray_cluster,
    ray_job,
    template,
    torchx_job,
    y,
)
from tests.support.commands import podoverlay

PATCH = "mainContainer: {workingDir: /w}"
ON_CPUS = y("template: {spec: {nodeSelector: {pool: cpu}}}")


def fleet():
    cluster = ray_cluster(labels={"team": "vision"}, workers={"gpu-workers": template()})
    main_of(cluster)["resources"] = y("limits: {nvidia.com/gpu: 1}")
    return [cluster, torchx_job(2)]


IDLE = {
    "roles: [{names: [worker/gpu-workers], mainContainer: {workingDir: /w}}]": 'did you mean "gpu-workers"?',
    f"roles: [{{names: [gpu-worker], {PATCH}}}]": 'spec.roles[0]: matches no role; none is named gpu-worker; did you mean "gpu-workers"?',
    f"roles: [{{names: [head], {PATCH}}}, {{names: [zzz], {PATCH}}}]": "spec.roles[1]: matches no role; none is named zzz; found gpu-workers, head",
    f"roles: [{{withResources: [nvidia.com/gpus], {PATCH}}}]": 'none asks for nvidia.com/gpus; did you mean "nvidia.com/gpu"?',
    f"roles: [{{names: [head], withResources: ['*/gpu'], {PATCH}}}]": "none meets all of its conditions at once",
    f"selector: {{names: [trian]}}, {PATCH}": 'spec.selector: matches no workload; none is named trian; did you mean "train"?',
    f"selector: {{matchLabels: {{team: visoin}}}}, {PATCH}": 'no workload has team=visoin; did you mean "team=vision"?',
    f"selector: {{matchLabels: {{teem: vision}}}}, {PATCH}": 'did you mean "team=vision"?',
    f"selector: {{kinds: [RayJob]}}, {PATCH}": "there is no RayJob, only RayCluster, VolcanoJob",
    f"selector: {{podSelector: {{matchLabels: {{torchx.pytorch.org/role-name: serve}}}}}}, {PATCH}": 'spec.selector.podSelector: matches no role; no pod template has torchx.pytorch.org/role-name=serve; did you mean "torchx.pytorch.org/role-name=server"?',
}  # fmt: skip


@pytest.mark.parametrize("spec", IDLE)
def test_each_idle_part_is_named_with_the_nearest_real_name(spec):
    expect = int("head], main" in spec)
    done = podoverlay("diff", "-f", "-", stdin=[overlay(**y(spec)), *fleet()], expect=expect)
    assert IDLE[spec] in done.stderr


def test_an_entry_that_any_one_workload_meets_is_not_idle():
    entries = [y(f"names: [{name}], {PATCH}") for name in ("gpu-workers", "server")]
    done = podoverlay("diff", "-f", "-", stdin=[overlay(roles=entries), *fleet()], expect=1)
    assert "warning" not in done.stderr


def tolerant_cluster():
    cluster = ray_cluster(gcsFaultToleranceOptions={"redisAddress": "redis:6379"})
    pods(cluster)["head"]["nodeSelector"] = {"pool": "gpu", "zone": "a"}
    return cluster


def test_diff_and_explain_show_what_a_clusters_cleanup_would_get():
    files = [overlay(auxiliary=[{"tasks": ["gc"], "strategy": "Reset", **ON_CPUS}]), tolerant_cluster()]  # fmt: skip
    done = podoverlay("diff", "-f", "-", stdin=files, expect=1)
    assert "task gc, when its Job is next made" in done.stdout
    assert {"-       zone: a", "+       pool: cpu"} <= set(done.stdout.splitlines())
    assert done.stderr == "1 workload: 0 would change, 0 held; 1 auxiliary task would change\n"
    shown = podoverlay("explain", "raycluster", "train", "-f", "-", stdin=files).stdout
    assert 'spec.nodeSelector.pool = "cpu"  (by patch; was "gpu")' in shown
    assert "task gc" in podoverlay("explain", "pto/patch", "-f", "-", stdin=files).stdout


@pytest.mark.parametrize(("mode", "tasks"), [("K8sJobMode", ["submitter"]), ("HTTPMode", [])])
def test_only_a_task_that_will_run_is_previewed(mode, tasks):
    files = [overlay(auxiliary=[{"tasks": ["gc", "submitter"], **ON_CPUS}]), ray_job(submissionMode=mode)]  # fmt: skip
    done = podoverlay("diff", "-f", "-", "-o", "json", stdin=files, expect=len(tasks))
    assert [it["task"] for it in json.loads(done.stdout)["workloads"][0]["tasks"]] == tasks
    assert ("reaches no workload" in done.stderr) is not bool(tasks)


def test_an_idle_overlay_is_explained_on_a_workload_that_it_selects():
    canary = pool(replaces="gone", selector={"names": ["second"]})
    done = podoverlay(
        "diff", "-f", "-", stdin=[canary, ray_cluster("first"), ray_cluster("second")]
    )
    assert "reaches no workload; on RayCluster default/second, it replaces gone" in done.stderr


def test_diff_as_json():
    files = [pool(), env("later", dryRun=True), tolerant_cluster()]
    answer = json.loads(podoverlay("diff", "-f", "-", "-o", "json", stdin=files, expect=1).stdout)
    [workload] = answer["workloads"]
    assert answer["summary"] == {"changed": 1, "held": 1, "skipped": 0, "tasks": 0}
    assert workload["roles"] == [{"roles": ["worker/small"], "fields": [{"path": "spec.nodeSelector.pool", "after": "gpu"}]}]  # fmt: skip
    assert workload["onceDryRunIsOff"][0]["roles"] == ["head", "worker/small"]
    assert [(it["overlay"], it["reason"]) for it in workload["overlays"]] == [("later", "DryRun"), ("patch", "")]  # fmt: skip


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["raycluster"], "expected KIND/NAME"),
        (["raycluster/train", "ray.yaml"], "write -f ray.yaml"),
        (["raycluster", "a", "b"], "give one KIND/NAME"),
        (["pto/pacth"], 'there is no overlay pacth in namespace default; did you mean "patch"?'),
    ],
)
def test_a_wrong_reference_gets_the_right_hint(arguments, words):
    assert words in podoverlay("explain", *arguments, "-f", "-", stdin=[pool(), ray_cluster()], expect=2).stderr  # fmt: skip


def test_explain_gives_each_expression_with_its_inputs_and_its_value():
    patch = computed("when: role.name != 'head', allContainers: {args: [$(variables.x)]}", x="container.name + object.metadata.labels[?'a'].orValue('')")  # fmt: skip
    failing = computed("mainContainer: {args: [$(variables.x)]}", "failing", x="container.args")
    workload = ray_cluster(workers={"small": template(initContainers=[{"name": "init", "image": "a"}])})  # fmt: skip
    done = podoverlay("explain", "raycluster/train", "-f", "-", "-o", "json", stdin=[patch, failing, workload])  # fmt: skip
    head, worker = json.loads(done.stdout)["expressions"]
    assert "failure" in head["evaluations"][0]
    assert head["evaluations"][1] == {"overlay": "patch", "name": "spec.when", "expression": "role.name != 'head'", "inputs": {"role.name": "head"}, "value": False}  # fmt: skip
    assert [(it.get("container"), it["value"], it["inputs"]) for it in worker["evaluations"][2:]] == [
        (None, "main", {"container.name": "main", "object.metadata.labels['a']": None}),
        ("init", "init", {"container.name": "init", "object.metadata.labels['a']": None}),
    ]  # fmt: skip


def test_a_false_condition_on_a_task_is_named():
    patch = computed("auxiliary: [{tasks: [submitter], when: \"object.kind == 'x'\", mainContainer: {tty: true}}]")  # fmt: skip
    for command in (["explain", "rayjob/train"], ["diff"]):
        done = podoverlay(*command, "-f", "-", stdin=[patch, ray_job()])
        assert "spec.auxiliary[0].when is false on submitter" in done.stdout + done.stderr


def test_reading_a_namespace_that_is_not_in_the_files_warns():
    def warnings(expression, *more):
        patch = computed("mainContainer: {args: [$(variables.x)]}", x=expression)
        return podoverlay("render", "-f", "-", stdin=[patch, ray_cluster(), *more]).stderr

    label = "namespaceObject.metadata.labels[?'a'].orValue('')"
    assert "add the Namespace object to the input" in warnings(label)
    assert warnings(label, y("apiVersion: v1, kind: Namespace, metadata: {name: default}")) == ""
    assert warnings("namespaceObject.metadata.name") == ""


@pytest.mark.parametrize("written", ["! has(container.args)", "!has(container.args)", "true ? true : false", "'a' in role.names"])  # fmt: skip
def test_an_expression_that_yaml_would_misread_is_refused(written):
    text = f"apiVersion: podoverlay.dev/v1alpha1\nkind: PodTemplateOverlay\nmetadata: {{name: a}}\nspec:\n  when: {written}\n  {PATCH}\n"  # fmt: skip
    done = podoverlay("validate", "-f", "-", stdin=text, expect=2)
    assert ":5: " in done.stderr
    assert "put the expression in double quotes" in done.stderr


@pytest.mark.parametrize("command", [["validate"], ["diff"], ["explain", "raycluster/train"]])
@pytest.mark.parametrize(
    ("patch", "said"),
    [
        (PATCH, ""),
        ("mainContainer: {workingDirr: /w}", 'did you mean "workingDir"?'),
        (f"roles: [{{names: [workers], {PATCH}}}]", "roles[0] matches no role"),
    ],
)
def test_each_command_checks_a_jobs_own_patch(command, patch, said):
    namespace = y("apiVersion: v1, kind: Namespace") | {"metadata": {"name": "default", "labels": INLINE_PATCHES}}  # fmt: skip
    files = [namespace, ray_cluster(annotations={"podoverlay.dev/patch": patch})]
    done = podoverlay(*command, "-f", "-", stdin=files, expect=None)
    assert said in done.stderr and "found no overlay" not in done.stderr
    assert (done.returncode == 2) is ("did you mean" in said and command[0] != "explain")
