"""`diff` as a gate, on files. tests/cluster/test_gate.py has the part that needs a cluster."""

import json

import pytest
from markdown_it import MarkdownIt

import podoverlay as api
from tests.support.builders import (
    QUEUE,
    SKIP,
    audit,
    batch_job,
    computed,
    env,
    overlay,
    pool,
    ray_cluster,
    ray_job,
    template,
    volcano_job,
    y,
)
from tests.support.commands import in_this_process, rendered
from tests.support.kinds import catalogued, pod


def diff(objects, *flags, expect=1):
    return in_this_process("diff", "-f", "-", *flags, stdin=objects, expect=expect)


def placed(workload, namespace):
    return workload | {"metadata": workload["metadata"] | {"namespace": namespace}}


def teams(count=50):
    """Their kinds, roles and containers all have other names."""
    builders = (
        lambda n: ray_cluster(f"job-{n}", workers={f"group-{n}": template(f"worker-{n}")}),
        lambda n: volcano_job(f"job-{n}", {f"task-{n}": template(f"task-{n}")}),
    )
    return [placed(builders[n % 2](n), f"team-{n:02}") for n in range(count)]


def sidecar(version):
    containers = [{"name": "logs", "image": f"logs:{version}"}]
    return overlay("logs", cluster=True, template={"spec": {"containers": containers}})


def test_a_sidecars_new_version_is_one_hunk_under_a_summary():
    before = rendered("-f", "-", stdin=[sidecar(1), *teams()])
    assert diff([sidecar(2), *before]).stdout == (
        "OVERLAY       EFFECT   WORKLOADS  NAMESPACES\n"
        "cluster/logs  applied  50         team-00, team-01, team-02 and 47 more\n"
        "\n"
        "50 workloads in team-00, team-01, team-02 and 47 more, such as RayCluster team-00/job-0\n"
        "  roles head, worker/group-0, task-1 and 48 more\n"
        "    spec:\n"
        "      containers:\n"
        "      - name: logs\n"
        "-       image: logs:1\n"
        "+       image: logs:2\n"
        "\n"
    )


def test_workloads_that_change_in_other_ways_are_kept_apart():
    shown = diff([env(cluster=True), pool(namespace="team-01"), *teams(4)]).stdout
    alike, own = shown.split("\n\n")[1:3]
    assert alike.startswith("RayCluster team-00/job-0, RayCluster team-02/job-2, VolcanoJob team-03/job-3\n")  # fmt: skip
    assert "- name: <main>" in alike and "pool: gpu" not in alike
    assert own.startswith("VolcanoJob team-01/job-1\n") and "- name: task-1" in own


def test_a_healthy_change_passes_the_gate_and_one_that_is_left_out_does_not():
    gate = "--fail-on=left-out,held", "--fail-on=conflict, obstacle,idle"
    diff([sidecar(1), *teams()], *gate, expect=0)
    misfit = overlay(cluster=True, mainContainer=y("volumeMounts: [{name: none, mountPath: /a}]"))
    fleet = [placed(ray_cluster(), f"team-{n:02}") for n in range(50)]
    diff([misfit, *fleet], expect=0)
    [failure] = diff([misfit, *fleet], *gate).stderr.splitlines()[1:]
    assert failure.startswith("failed: 50 workloads in team-00, team-01, team-02 and 47 more")
    assert "overlay cluster/patch is skipped" in failure and "mountPath=/a" in failure


def test_what_someone_has_asked_for_fails_no_gate():
    skipping = ray_cluster(annotations={SKIP: "patch"})
    done = diff([pool(), env("later", dryRun=True), skipping], "--fail-on=left-out,held", "-o", "json", expect=0)  # fmt: skip
    assert [it["effect"] for it in json.loads(done.stdout)["effects"]] == ["dry-run", "opted-out"]


def test_an_overlay_that_is_left_out_of_a_task_fails_the_gate():
    misfit = overlay(auxiliary=[y("tasks: [submitter], mainContainer: {volumeMounts: [{name: none, mountPath: /a}]}")])  # fmt: skip
    assert "task submitter: overlay patch is left out" in diff([misfit, ray_job()], "--fail-on=left-out").stderr  # fmt: skip


def test_a_conflict_is_shown_with_its_field_and_its_winner():
    files = [pool("cpu", "team"), pool("gpu", "site", cluster=True), ray_cluster()]
    words = "overlay team loses spec.nodeSelector.pool to overlay cluster/site"
    assert words in diff(files).stdout
    [workload] = json.loads(diff(files, "-o", "json", "--fail-on=conflict").stdout)["workloads"]
    assert {"overlay": "team", "effect": "conflict", "isNew": True, "message": words} in workload["findings"]  # fmt: skip


def test_a_clusters_default_that_a_team_refines_is_no_conflict():
    files = [pool("cpu", "team"), pool("gpu", "site", cluster=True, mode="Default"), ray_cluster()]
    assert "cluster/site loses" in diff(files, "--fail-on=conflict", expect=0).stdout


def test_a_slip_in_api_version_hides_no_overlay_in_a_folder(tmp_path):
    (tmp_path / "a.yaml").write_text(json.dumps(pool()).replace("apiVersion", "apiversion"))
    assert "a.yaml:1: " in in_this_process("validate", "-f", tmp_path, expect=2).stderr


@pytest.mark.parametrize(
    ("workload", "words"),
    [
        (
            ray_cluster(),
            "gives this workload the queue research, so Kueue suspends it (spec.suspend: true)",
        ),
        (catalogued("PyTorchJob"), "(spec.runPolicy.suspend: true)"),
        (catalogued("Deployment"), "so Kueue holds its pods back"),
    ],
)
def test_a_queue_overlay_shows_that_the_workload_will_wait(workload, words):
    queue = overlay(selector={"kinds": ["*"]}, workload={"metadata": {"labels": QUEUE}})
    assert words in diff([queue, workload]).stdout
    own = workload | {"metadata": workload["metadata"] | {"labels": QUEUE}}
    assert "Kueue" not in diff([queue, pool(name="other", selector={"kinds": ["*"]}), own]).stdout


def test_a_copy_that_leaves_its_queue_is_shown_to_be_resumed():
    [queued] = rendered("-f", "-", stdin=[overlay(workload={"metadata": {"labels": QUEUE}}), ray_cluster()])  # fmt: skip
    queued["spec"]["suspend"] = True
    assert "-     suspend: true" in diff([placed(queued, "other")]).stdout


def test_a_wrong_gate_or_a_prune_of_nothing_is_refused():
    assert 'did you mean "left-out"?' in diff([pool()], "--fail-on=leftout", expect=2).stderr
    assert "--prune needs -f" in in_this_process("diff", "--prune", expect=2).stderr


def test_markdown_fits_a_comment_however_much_differs():
    each_its_own = computed("mainContainer: {workingDir: $(variables.x)}", x="'/' + object.metadata.name", cluster=True)  # fmt: skip
    own = [env(f"own-{n}", value="x" * 5000, namespace=f"team-{n:02}") for n in range(40)]
    comment = diff([each_its_own, *own, *teams(300)], "-o", "markdown").stdout
    assert len(comment) < 65_536
    assert "The table leaves out 29 rows." in comment and "more lines, which" in comment


def test_a_users_text_stays_text_in_markdown():
    text = "``` </details> | @everyone [a](b) <img src=x>\n```\n# a"
    misfit = overlay("misfit", cluster=True, mainContainer={"volumeMounts": [{"name": "none", "mountPath": text}]})  # fmt: skip
    files = [env(cluster=True, value=text), misfit, placed(ray_cluster(text), text)]
    tokens = MarkdownIt().enable("table").parse(diff(files, "-o", "markdown", "--fail-on=left-out").stdout)  # fmt: skip
    leaves = [it for token in tokens for it in token.children or [token]]
    assert {it.type for it in leaves if "everyone" in it.content} == {"fence", "code_inline"}
    assert sum(it.type == "td_open" for it in leaves) == 8
    assert sum(it.type == "heading_open" for it in leaves) == 1


LABELLED = {"namespaceSelector": {"matchLabels": {"team": "rl"}}}
NEEDS_A_NAMESPACE = {
    "a selector": ([audit(cluster=True, **LABELLED)], ray_cluster()),
    "a selector that excludes": ([audit(cluster=True, namespaceSelector=y("matchExpressions: [{key: a, operator: DoesNotExist}]"))], ray_cluster()),
    "an expression": ([audit(when="namespaceObject.metadata.labels[?'a'].hasValue()")], ray_cluster()),
    "a canary's original": ([pool(cluster=True, **LABELLED), audit(cluster=True, replaces="patch")], ray_cluster()),
    "a pod": ([audit(selector={"kinds": ["Pod"]})], pod("train")),
    "a batch Job": ([audit(selector={"kinds": ["BatchJob"]})], batch_job("train")),
}  # fmt: skip


@pytest.mark.parametrize("need", NEEDS_A_NAMESPACE)
def test_every_command_says_that_it_lacks_a_namespace(need, tmp_path):
    overlays, workload = NEEDS_A_NAMESPACE[need]
    files, reference = [*overlays, workload], f"{workload['kind'].lower()}/train"
    words = "audit depends on the labels or annotations of namespace default"
    for command in (["diff"], ["validate"], ["explain", reference.replace("job/", "batchjob/")]):
        done = in_this_process(*command, "-f", "-", stdin=files, expect=None)
        assert words in done.stderr and done.returncode != 2
    assert words in diff(files, "-o", "markdown", expect=None).stdout
    assert words in str(json.loads(diff(files, "-o", "json", expect=None).stdout)["warnings"])

    done = in_this_process("render", "-f", "-", stdin=files, expect=2)
    assert "audit is required, and can't be applied without namespace default" in done.stderr
    assert done.stdout == ""
    with pytest.raises(api.OverlayError, match="without namespace default"):
        api.render(files)
    case = {"name": "a", "objects": [workload], "expect": [{"leftOut": []}]}
    (tmp_path / "t.yaml").write_text(json.dumps({"overlays": overlays, "cases": [case]}))
    assert "without namespace default" in in_this_process("test", tmp_path, expect=2).stderr

    namespace = y("apiVersion: v1, kind: Namespace, metadata: {name: default}")
    assert in_this_process("render", "-f", "-", stdin=[*files, namespace]).stderr == ""
    optional = [it | {"spec": it["spec"] | {"required": False}} for it in overlays]
    assert words in in_this_process("render", "-f", "-", stdin=[*optional, workload]).stderr


@pytest.mark.parametrize(
    "spec",
    [
        {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "default"}}},
        {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "other", "a": "b"}}},
        {"selector": {"names": ["other"]}, **LABELLED},
        {"selector": {"kinds": ["Pod", "RayCluster"]}},
    ],
)
def test_a_namespace_that_would_make_no_difference_is_not_asked_for(spec):
    assert in_this_process("render", "-f", "-", stdin=[audit(cluster=True, **spec), ray_cluster()]).stderr == ""  # fmt: skip


def test_presets_says_that_it_lacks_the_namespace():
    done = in_this_process("presets", "-f", "-", stdin=[pool(cluster=True, optIn=True, **LABELLED)])
    assert "add the Namespace object to the input" in done.stderr
