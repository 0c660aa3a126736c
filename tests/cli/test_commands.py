"""The commands on files."""

import json
import os
import pty
import subprocess
import sys

import pytest
import yaml

from podoverlay import __version__
from tests.support.builders import (
    HOST_ACCESS,
    INLINE_PATCHES,
    PATCH,
    annotate,
    applied,
    env,
    overlay,
    pods,
    pool,
    pool_of,
    ray_cluster,
    ray_job,
    redis_cleanup,
    template,
    torchx_job,
    volcano_job,
    y,
)
from tests.support.commands import SCRIPTS, from_scratch, podoverlay, rendered

OTHER = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"on": "0644"}}
TYPOS = """\
apiVersion: podoverlay.dev/v1alpha1
kind: PodTemplateOverlay
metadata: {name: typos}
spec:
  mode: Defualt
  roles:
    - names: [head]
      mainContainer:
        imagePulPolicy: Always
"""


def test_render_prints_all_but_the_overlays_in_order():
    other, cluster = yaml.safe_load_all(
        podoverlay("render", "-f", "-", stdin=[OTHER, ray_cluster(), pool()]).stdout
    )
    assert (other, pool_of(cluster), applied(cluster)) == (OTHER, "gpu", ["patch"])


def test_render_can_leave_the_record_out():
    [cluster] = rendered("--no-record", stdin=[pool(), ray_cluster()])
    assert (pool_of(cluster), cluster["metadata"]) == ("gpu", {"name": "train"})


def test_render_takes_namespaces_and_owners_from_its_input():
    namespace = {
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {"name": "ml", "labels": HOST_ACCESS},
    }
    cluster = ray_cluster(labels={"team": "rl"})
    patch = overlay(
        namespace="ml",
        selector={"matchLabels": {"team": "rl"}},
        auxiliary=[y("tasks: [gc], template: {spec: {hostPID: true}}")],
    )
    inputs = [redis_cleanup(cluster), cluster, patch, namespace]
    assert applied(rendered("-n", "ml", stdin=inputs)[0]) == ["patch"]
    assert applied(rendered(stdin=inputs)[0]) == []


def test_render_imports_no_cluster_code_and_without_expressions_no_cel():
    narrowed = overlay("init", containerSelector={"types": ["Init"]}, allContainers={"tty": True})
    command = [sys.executable, "-X", "importtime", "-m", "podoverlay", "render"]
    done = subprocess.run(
        command,
        input=yaml.safe_dump_all([pool(), narrowed, ray_cluster()]),
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "yaml" in imported
    assert not imported & {"kopf", "kubernetes", "aiohttp", "cel_expr_python", "google"}


@pytest.mark.parametrize(
    "command", [["render"], ["diff"], ["validate"], ["explain", "raycluster/train"]]
)
def test_every_problem_comes_with_file_line_and_path(tmp_path, command):
    broken = ray_cluster()
    pods(broken)["head"]["containers"][0]["env"] = {"A": "b"}
    (tmp_path / "a.yaml").write_text(TYPOS)
    (tmp_path / "b.json").write_text(json.dumps(broken, indent=1))
    done = podoverlay(*command, "-f", tmp_path, "-f", tmp_path / "none.yaml", expect=2)
    assert done.stdout == ""
    assert done.stderr.replace(f"{tmp_path}/", "").splitlines() == [
        "error: none.yaml: No such file or directory",
        "error: b.json:15: RayCluster/train: spec.headGroupSpec.template.spec.containers[0].env: expected a list, got a map",
        'error: a.yaml:5: PodTemplateOverlay/typos: spec.mode: unknown value; did you mean "Default"?',
        'error: a.yaml:9: PodTemplateOverlay/typos: spec.roles[0].mainContainer.imagePulPolicy: unknown field; did you mean "imagePullPolicy"?',
    ]


def test_a_misspelt_workload_kind_does_not_pass_in_silence():
    done = podoverlay("render", stdin=[pool(), ray_cluster() | {"kind": "Raycluster"}])
    assert 'did you mean "RayCluster"' in done.stderr


@pytest.mark.parametrize(
    ("command", "given", "words"),
    [
        ("validate", ray_cluster(), "no overlay"),
        ("diff", ray_cluster(), "no overlay"),
        ("render", pool(), "no workload"),
    ],
)
def test_having_nothing_to_do_is_worth_a_warning(command, given, words):
    assert words in podoverlay(command, "-f", "-", stdin=[given]).stderr


def test_diff_shows_what_a_dry_run_would_do_and_exits_0():
    done = podoverlay("diff", "-f", "-", stdin=[pool(dryRun=True), ray_cluster()])
    assert "once dryRun is off" in done.stdout
    assert "+       pool: gpu" in done.stdout


def test_explain_says_where_a_default_yields_to_the_workload():
    default = overlay(mode="Default", mainContainer={"image": "other", "tty": True})
    text = podoverlay(
        "explain", "raycluster/train", "-f", "-", stdin=[default, ray_cluster()]
    ).stdout
    assert "keeps the workload's own mainContainer.image" in text


def test_two_overlays_may_not_share_a_name():
    assert (
        "another overlay with this name"
        in podoverlay("render", stdin=[pool("a"), pool("b")], expect=2).stderr
    )


def test_validate_counts_what_it_checked():
    assert (
        podoverlay("validate", "-f", "-", stdin=[pool(), ray_cluster()]).stdout
        == "1 overlay and 1 workload checked: no problems\n"
    )


def test_diff_folds_replicas_and_shows_where_each_line_is():
    patch = overlay(
        mainContainer=y("env: [{name: TORCHX_RANK0_HOST, value: head}]"), **pool()["spec"]
    )
    assert podoverlay("diff", "-f", "-", stdin=[patch, torchx_job(50)], expect=1).stdout == (
        "VolcanoJob default/rollout\n"
        "  roles server-0, server-1, server-2 and 47 more\n"
        "    spec:\n"
        "      containers:\n"
        "      - name: <main>\n"
        "        env:\n"
        "        - name: TORCHX_RANK0_HOST\n"
        "-         value: localhost\n"
        "+         value: head\n"
        "+     nodeSelector:\n"
        "+       pool: gpu\n"
        "\n"
    )


def test_diff_with_no_change_exits_0_and_says_why():
    done = podoverlay("diff", "-f", "-", stdin=[pool(selector={"names": ["x"]}), ray_cluster()])
    assert done.stdout == ""
    assert "spec.selector: matches no workload; none is named x" in done.stderr


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour_is_for_terminals_that_want_it(tmp_path, no_color, coloured):
    (tmp_path / "a.yaml").write_text(yaml.safe_dump_all([pool(), ray_cluster()]))
    ours, theirs = pty.openpty()
    subprocess.run(
        [SCRIPTS / "podoverlay", "diff", "-f", tmp_path],
        stdout=theirs,
        env=os.environ | {"NO_COLOR": no_color},
    )
    assert (b"\x1b[" in os.read(ours, 4096)) is coloured


def test_explain_names_the_setter_the_old_value_and_the_losers():
    job = volcano_job(tasks={"a": template(nodeSelector={"pool": "own"})})
    text = podoverlay(
        "explain", "vcjob/train", "-f", "-", stdin=[job, pool("x", "a"), pool("z", "b")]
    ).stdout
    assert 'spec.nodeSelector.pool = "z"  (by b; was "own"; beats a)' in text


MISSES = {
    "selector: {kinds: [RayJob]}": "selector.kinds wants RayJob, found RayCluster",
    "selector: {names: ['x*']}": "selector.names wants x*, found train",
    "selector: {matchLabels: {team: cv}}": "selector wants team=cv, found team=rl",
    "selector: {podSelector: {matchLabels: {a: b}}}": "selector.podSelector wants a=b, found no such label on head",
    "namespace: other": "it is in namespace other, and the workload is in default",
    "cluster: true, namespaceSelector: {matchLabels: {a: b}}": "namespaceSelector wants a=b, found no such label",
}


def test_explain_gives_the_condition_that_missed():
    overlays = [env(f"o{n}", **y(spec)) for n, spec in enumerate(MISSES)]
    overlays.append(overlay("roles", roles=[{"names": ["wroker"], **env()["spec"]}]))
    done = podoverlay(
        "explain",
        "RayCluster/train",
        "-f",
        "-",
        "-o",
        "json",
        stdin=[*overlays, ray_cluster(labels={"team": "rl"})],
    )
    expected = {
        *MISSES.values(),
        "no role meets `names: wroker`; the roles answer to head, worker, small",
    }
    assert {entry["message"] for entry in json.loads(done.stdout)["overlays"]} == expected


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["explain", "train", "-f", "-"], "expected KIND/NAME"),
        (["explain", "raycluser/train", "-f", "-"], 'did you mean "RayCluster"'),
        (["explain", "raycluster/trian", "-f", "-"], 'did you mean "train"'),
        (["diff"], "no kubeconfig"),
        (["validate", "overlay.yaml"], "-f overlay.yaml"),
        (["run"], "no kubeconfig"),
        (["run", "--peers=a"], "expected HOST:PORT"),
        (["run", "--log-level=loud"], "--log-level"),
        (["sandbox", "--kubeconfig", __file__], "name a new file"),
    ],
)
def test_a_mistake_is_one_clear_line(arguments, words):
    [line] = podoverlay(*arguments, stdin=[ray_cluster()], expect=2).stderr.splitlines()
    assert words in line


def test_settings_come_from_the_environment_too():
    assert "--workers" in podoverlay("run", expect=2, PODOVERLAY_WORKERS="0").stderr


def test_version_help_and_completion():
    assert __version__ in from_scratch("--version").stdout
    assert "kubectl overlay diff" in from_scratch("diff", "-h", program="kubectl-overlay").stdout
    assert "_PODOVERLAY_COMPLETE" in podoverlay("completion", "bash").stdout
    words = {
        "_PODOVERLAY_COMPLETE": "bash_complete",
        "COMP_WORDS": "podoverlay ex",
        "COMP_CWORD": "1",
    }
    assert podoverlay(**words).stdout.strip() == "plain,explain"


def test_a_canary_on_files_is_told_that_the_other_overlay_must_be_there_too():
    done = podoverlay("validate", "-f", "-", stdin=[pool(replaces="stable")])
    assert "reaches nothing; if it exists, add it to the input files" in done.stderr


@pytest.mark.parametrize(
    ("own", "cause"),
    [
        (annotate(template(), PATCH, "mainContainer: {tty: 1}"), "on submitter: mainContainer.tty"),
        ("text", "spec.submitterPodTemplate: expected a map"),
        ({"metadata": {"annotations": ["a"]}}, "metadata.annotations: expected a map"),
    ],
)
def test_validate_names_what_is_wrong_on_a_submitters_template(own, cause):
    metadata = {"name": "default", "labels": INLINE_PATCHES}
    given = [{"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}]
    given.append(ray_job(submitterPodTemplate=own))
    assert cause in podoverlay("validate", "-f", "-", stdin=given, expect=2).stderr
