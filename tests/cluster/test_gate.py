"""Pull requests to examples/fleet, through its own workflow and with its own read-only account."""

import json
import os
import shutil
import subprocess
from types import SimpleNamespace

import pytest
import yaml

from podoverlay.files.manifests import read_manifests
from tests.manual.pages import blocks_of
from tests.support.api import Api, eventually
from tests.support.builders import ROOT, applied, env, overlay, pool, ray_cluster, y
from tests.support.clusters import installed, upstream_crds
from tests.support.commands import SCRIPTS, in_this_process

FLEET = ROOT / "examples/fleet"
GATES = "--fail-on=left-out,held,conflict,obstacle,idle"
TEAMS = [f"team-{n:02}" for n in range(12)]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """A control plane of its own, since `--prune` looks at every cluster overlay."""
    folder = tmp_path_factory.mktemp("fleet")
    with installed(folder, upstream_crds()) as installation:
        installation.start_replica("--request-rate=0").wait_ready()
        installation.wait_until_called()
        plane, admin = installation.plane, Api(installation.plane.kubeconfig)
        shutil.copytree(FLEET, main := folder / "main")
        for team in TEAMS:
            text = (main / "namespaces/speech.yaml").read_text().replace("speech", team)
            (main / f"namespaces/{team}.yaml").write_text(text)
        for part in ("namespaces", "overlays"):
            plane.kubectl("apply", "-R", "-f", str(main / part))
        plane.kubectl("apply", "-f", str(main / "workloads"))
        for team in TEAMS:
            assert "cluster/caches" in applied(Api(plane.kubeconfig, team).create(ray_cluster()))
        [commands] = (it.text for it in blocks_of(FLEET / "README.md") if "rbac" in it.text)
        login = {"KUBECONFIG": str(plane.kubeconfig), "PATH": str(plane.binaries), "HOME": str(folder)}  # fmt: skip
        subprocess.run(["/bin/sh", "-e", "-c", commands], cwd=main, env=login, check=True)
        preview = main / "preview.kubeconfig"
        assert plane.token not in preview.read_text()
        yield SimpleNamespace(main=main, plane=plane, admin=admin, preview=preview)


class PullRequest:
    def __init__(self, fleet, folder):
        self._fleet, self._temporary, self.folder = fleet, folder, folder / "branch"
        shutil.copytree(fleet.main, self.folder)

    def edit(self, file, old, new):
        text = (self.folder / file).read_text()
        assert old in text
        (self.folder / file).write_text(text.replace(old, new))

    def add(self, manifest):
        (self.folder / "overlays/new.yaml").write_text(yaml.safe_dump(manifest))

    def run_the_workflow(self):
        """Returns the steps that fail, all that they print, and the comment."""
        (gh := self._temporary / "gh").write_text('#!/bin/sh\nfor last; do :; done; cp "$last" comment')  # fmt: skip
        gh.chmod(0o755)
        environment = {"PATH": f"{self._temporary}:{SCRIPTS}:{os.defpath}", "RUNNER_TEMP": str(self._temporary)}  # fmt: skip
        environment |= {"LOGIN": self._fleet.preview.read_text(), "NUMBER": "1"}
        workflow = yaml.safe_load((self.folder / ".github/workflows/overlays.yaml").read_text())
        steps = [it for it in workflow["jobs"]["gate"]["steps"] if it.get("name", "Install") != "Install"]  # fmt: skip
        failed, log = [], ""
        for step in steps:
            done = subprocess.run(["bash", "-e", "-c", step["run"]], cwd=self.folder, env=environment, capture_output=True, text=True)  # fmt: skip
            failed += [step["name"]] * bool(done.returncode)
            log += done.stdout + done.stderr
        assert "Traceback" not in log
        return failed, log, (self.folder / "comment").read_text()

    def diff(self, *flags, expect=0):
        files = (f"--filename={self.folder / it}" for it in ("overlays", "namespaces"))
        login = f"--kubeconfig={self._fleet.plane.kubeconfig}"
        return in_this_process("diff", "-R", *files, login, *flags, expect=expect)

    def effects(self, *flags, expect=0):
        found = json.loads(self.diff("-o", "json", *flags, expect=expect).stdout)["effects"]
        return {(it["overlay"], it["effect"]): sum(it["namespaces"].values()) for it in found if it["isNew"]}  # fmt: skip


@pytest.fixture
def change(fleet, tmp_path):
    return PullRequest(fleet, tmp_path)


def test_a_healthy_change_passes_with_a_summary_of_one_screen(change):
    change.edit("overlays/caches.yaml", "/models/huggingface", "/models/hf")
    failed, log, comment = change.run_the_workflow()
    assert failed == [], log
    assert "| `cluster/caches` | applied | 12 | `team-00, team-01, team-02 and 9 more` |" in comment
    assert comment.count("value: /models/hf") == 2, (
        "once for those that follow, and once for the held"
    )
    assert ", in a new workload like this" in comment
    assert len(comment.splitlines()) <= 50, comment


def test_a_change_that_breaks_one_team_names_the_team_the_overlay_and_the_field(change):
    change.edit("overlays/caches.yaml", "  mainContainer:\n", "  mainContainer:\n    ports: [{name: metrics, containerPort: 9090}]\n")  # fmt: skip
    failed, log, comment = change.run_the_workflow()
    assert failed == ["Test", "Preview"]
    [from_the_tests, *_] = (it for it in log.splitlines() if "teams.yaml" in it)
    [from_the_cluster] = (it for it in log.splitlines() if it.startswith("failed: "))
    for message in (from_the_tests, from_the_cluster):
        for words in ("speech/transcribe", "overlay cluster/caches", "ports[containerPort=9090"):
            assert words in message
    assert from_the_cluster.removeprefix("failed: ") in comment.partition("<details>")[0]


def test_a_mistyped_overlay_is_named_in_the_comment(change):
    change.edit("overlays/caches.yaml", "volumeMounts", "volumeMount")
    failed, _, comment = change.run_the_workflow()
    assert failed == ["Test", "Preview"]
    assert "overlays/caches.yaml:13: " in comment and 'did you mean "volumeMounts"?' in comment


def test_with_no_change_nothing_is_reported(change):
    done = change.diff("--prune", GATES)
    assert (done.stdout, done.stderr) == ("", "14 workloads: 0 would change, 0 held\n")


def test_a_deleted_file_is_a_deleted_overlay(change):
    (change.folder / "overlays/caches.yaml").unlink()
    assert change.effects() == {}
    found = change.effects("--prune", expect=1)
    assert (found["cluster/caches", "deleted"], found["cluster/caches", "undone"]) == (0, 13)
    assert "-     - name: models\n" in change.diff("--prune", expect=1).stdout


def test_pruning_keeps_to_what_the_files_name(change, fleet):
    def deleted(*files, flags=()):
        paths = (f"--filename={change.folder / it}" for it in files)
        login = f"--kubeconfig={fleet.plane.kubeconfig}"
        done = in_this_process("diff", *paths, *flags, login, "--prune", "-o", "json", expect=None)
        return sorted(it["overlay"] for it in json.loads(done.stdout)["effects"] if it["effect"] == "deleted")  # fmt: skip

    assert deleted("namespaces/vision.yaml") == deleted("workloads/vision.yaml") == ["nccl"]
    assert deleted("namespaces/speech.yaml", flags=["-A"]) == deleted("overlays/teams") == []
    assert deleted("overlays/mirror.yaml") == [f"cluster/{it}" for it in ("caches", "hardening", "placement", "queues")]  # fmt: skip


def test_a_label_that_a_namespace_loses_takes_its_overlays_along(change, fleet):
    file = fleet.main / "namespaces/team-01.yaml"
    fleet.plane.kubectl("apply", "--server-side", "--field-manager=kustomize-controller", "-f", str(file))  # fmt: skip
    fleet.plane.kubectl("annotate", "namespace/team-01", "kubectl.kubernetes.io/last-applied-configuration-")  # fmt: skip
    for team in ("team-00", "team-01"):
        change.edit(f"namespaces/{team}.yaml", "example.com/team", "example.com/teams")
    assert change.effects(expect=1)["cluster/caches", "undone"] == 2


def test_a_namespaces_new_label_can_break_an_overlay_that_is_not_edited(change, fleet):
    manifest = overlay("ipc", namespace="team-02", template=y("spec: {securityContext: {runAsUser: 0}}"))  # fmt: skip
    fleet.admin.settled(fleet.admin.create(manifest), applied=1)
    try:
        change.edit("namespaces/team-02.yaml", "labels: {", "labels: {pod-security.kubernetes.io/enforce: restricted, ")  # fmt: skip
        change.add(manifest)
        assert "team-02" in change.diff("--fail-on=obstacle", expect=1).stderr.partition("failed: ")[2]  # fmt: skip
    finally:
        fleet.admin.delete(manifest)
        eventually(lambda: "ipc" not in applied(Api(fleet.plane.kubeconfig, "team-02").get(ray_cluster())))  # fmt: skip


BREAKS = {
    "left-out": (overlay(namespace="team-03", mainContainer=y("volumeMounts: [{name: none, mountPath: /a}]")), "mountPath=/a"),
    "held": (overlay(namespace="team-03", rollout="OnCreate", mainContainer={"tty": True}), "OnCreate"),
    "conflict": (env(namespace="team-03", variable="HF_HOME"), "env[name=HF_HOME] to overlay cluster/caches"),
    "obstacle": (overlay(namespace="team-03", template=y("spec: {priorityClassName: none}")), "no PriorityClass none"),
    "idle": (env(namespace="team-03", selector={"names": ["trian"]}), 'did you mean "train"?'),
}  # fmt: skip


@pytest.mark.parametrize("word", BREAKS)
def test_each_word_fails_the_gate_for_its_own_trouble_alone(change, word):
    manifest, detail = BREAKS[word]
    change.add(manifest)
    said = change.diff(f"--fail-on={word}", expect=1).stderr.partition("failed: ")[2]
    assert "team-03" in said and "overlay patch" in said and detail in said
    change.diff(f"--fail-on={','.join(BREAKS.keys() - {word})}")


@pytest.mark.parametrize("word", BREAKS)
def test_what_is_wrong_today_fails_no_other_change(change, fleet, word):
    manifest, _ = BREAKS[word]
    fleet.admin.settled(fleet.admin.create(manifest))
    try:
        change.add(manifest)
        assert f"{word} already" in change.diff(GATES, "-o", "markdown").stdout
        change.edit("overlays/teams/vision.yaml", "own settings", "settings")
        assert "patch" not in change.diff(f"--fail-on={word}", "-o", "markdown").stdout.partition("<details>")[0]  # fmt: skip
        in_this_process("diff", "-n", "team-03", f"--kubeconfig={fleet.plane.kubeconfig}", f"--fail-on={word}", expect=1)  # fmt: skip
    finally:
        fleet.admin.delete(manifest)
        eventually(lambda: "patch" not in applied(Api(fleet.plane.kubeconfig, "team-03").get(ray_cluster())))  # fmt: skip


def test_a_held_workload_hides_no_trouble_of_the_next_one(change):
    change.add(pool("gpuu", namespace="team-03", rollout="OnCreate"))
    change.edit("overlays/caches.yaml", "  template:", "  rollout: OnCreate\n  template:")
    change.edit("overlays/caches.yaml", "claimName: models", "claimName: model")
    found = change.effects(GATES, expect=1)
    assert (found["patch", "conflict"], found["cluster/caches", "obstacle"]) == (1, 14)


def test_a_new_queue_is_shown_for_workloads_that_exist(change):
    change.edit("overlays/queues.yaml", "kinds: [RayJob]", "kinds: [RayCluster]")
    change.edit("overlays/queues.yaml", "    spec: {shutdownAfterJobFinishes: true}\n", "")
    change.edit("namespaces/team-04.yaml", "labels: {", "labels: {example.com/queue: audio, ")
    assert "gives a new workload like this the queue audio, so Kueue suspends it (spec.suspend: true)" in change.diff(expect=None).stdout  # fmt: skip


STRANDS = {
    "a toleration is dropped": ("overlays/placement.yaml", "          tolerations: [{key: nvidia.com/gpu, operator: Exists}]\n", ""),
    "the overlay becomes a dry run": ("overlays/placement.yaml", "spec:\n  description", "spec:\n  dryRun: true\n  description"),
    "a team's label is mistyped": ("namespaces/speech.yaml", "example.com/team", "example.com/taem"),
}  # fmt: skip


@pytest.mark.parametrize("how", STRANDS)
def test_taking_out_what_lets_pods_start_is_an_obstacle(change, how):
    change.edit(*STRANDS[how])
    said = change.diff("--fail-on=obstacle", expect=1).stderr.partition("failed: ")[2]
    assert "speech/transcribe" in said and "does not tolerate the taint nvidia.com/gpu" in said


def test_a_new_team_that_lacks_its_claim_is_an_obstacle(change, fleet):
    text = (change.folder / "namespaces/speech.yaml").read_text().replace("speech", "new")
    (change.folder / "namespaces/new.yaml").write_text(text)
    at_zero = pool("zero", cluster=True, selector={"names": ["none"]})
    fleet.admin.create(at_zero)
    try:
        change.add(at_zero)
        change.diff(GATES)
    finally:
        fleet.admin.delete(at_zero)
        (change.folder / "overlays/new.yaml").unlink()
    (change.folder / "namespaces/new.yaml").write_text(text.partition("---")[0])
    said = change.diff(GATES, expect=1).stderr
    assert "overlay cluster/caches would now apply in namespace new" in said and "models" in said


@pytest.mark.parametrize(("label", "line"), [("queue: prod", "+       kueue.x-k8s.io/queue-name: prod"), ("other: a", "-       kueue.x-k8s.io/queue-name: research")])  # fmt: skip
def test_another_queue_or_none_is_shown_in_a_new_workload(change, label, line):
    change.edit("namespaces/vision.yaml", "queue: research", label)
    assert line in change.diff().stdout.splitlines()


def test_a_rename_shows_both_names(change):
    change.edit("overlays/caches.yaml", "name: caches", "name: models")
    found = change.effects("--prune", expect=None)
    assert found["cluster/caches", "undone"] == found["cluster/models", "applied"] > len(TEAMS)


def test_an_overlay_that_can_never_be_in_force_fails_the_gate(change):
    change.add(pool(cluster=True, replaces="hardening"))
    assert "failed: overlay cluster/patch is stalled" in change.diff("--fail-on=left-out", expect=1).stderr  # fmt: skip
    change.add(pool(namespace="vison"))
    assert 'which does not exist; did you mean "vision"?' in change.diff("--fail-on=idle", expect=1).stderr  # fmt: skip


@pytest.mark.parametrize("resource", ["jobs", "nodes"])
def test_a_gate_does_not_pass_for_what_it_may_not_see(change, fleet, resource):
    role = fleet.admin.get(y("apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: overlay-preview}"))  # fmt: skip
    rules = [it | {"resources": ["none" if r == resource else r for r in it["resources"]]} for it in role["rules"]]  # fmt: skip
    fleet.admin.patch(role, {"rules": rules})
    try:
        failed, _, comment = change.run_the_workflow()
    finally:
        fleet.admin.patch(role, {"rules": role["rules"]})
    assert failed == ["Preview"] and "you may not list" in comment.partition("<details>")[0]


def test_the_example_holds_only_what_the_cluster_took(fleet):
    objects = [it.obj for it in read_manifests([str(FLEET / "workloads")])[0]]
    assert [sorted(applied(fleet.admin.get(it))) for it in objects] == [
        ["cluster/caches", "cluster/hardening", "cluster/mirror", "cluster/placement"],
        ["cluster/caches", "cluster/hardening", "cluster/mirror", "cluster/placement", "cluster/queues", "nccl"],
    ]  # fmt: skip
