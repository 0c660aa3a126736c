"""The policies in the manual, each in the tool that it is written for."""

import json

import pytest
import yaml

from benchmarks import peer_programs
from benchmarks.contenders import POLICY_FLAGS
from tests.manual.pages import blocks_of
from tests.support.api import Api, eventually
from tests.support.builders import ROOT, pods, ray_cluster, template, y
from tests.support.clusters import installed, upstream_crds
from tests.support.commands import in_this_process

pytestmark = pytest.mark.controllers

BLOCKS = blocks_of(ROOT / "docs/comparison.md")
GPU, SPOT = {"key": "nvidia.com/gpu", "operator": "Exists"}, {"key": "spot", "operator": "Exists"}
GROUPS = {"a": template(), "b": template(tolerations=[SPOT]), "c": template(tolerations=[GPU])}
# By the kind of each policy, the namespace in which its tool acts.
NAMESPACES = {
    "ClusterPodTemplateOverlay": "default",
    "ModifySet": "assign",
    "ClusterPolicy": "cluster-policy",
    "MutatingAdmissionPolicy": "default",
}


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    if not all(map(peer_programs.is_there, ("gatekeeper", "kyverno"))):
        pytest.skip("CONTROLLERS names no folder with Gatekeeper and Kyverno")
    with installed(tmp_path_factory.mktemp("peers"), upstream_crds(), POLICY_FLAGS) as installation:
        installation.start_replica().wait_ready()
        installation.wait_until_called()
        for name in ("assign", "cluster-policy"):
            installation.plane.kubectl("create", "namespace", name)
        peer_programs.start_gatekeeper(installation.plane, "assign")
        peer_programs.start_kyverno(installation.plane, "cluster-policy", "unused")
        yield installation.plane


@pytest.mark.parametrize("kind", NAMESPACES)
def test_each_policy_gives_the_workers_the_toleration_once(plane, kind):
    texts = (it.text for it in BLOCKS if it.language == "yaml" and not it.file_name)
    [objects] = [it for it in (list(yaml.safe_load_all(t)) for t in texts) if it[0]["kind"] == kind]
    policy, api = "\n".join(map(json.dumps, objects)), Api(plane.kubeconfig, NAMESPACES[kind])

    def tolerations():
        return [it.get("tolerations") for it in pods(api.try_out(ray_cluster(workers=GROUPS))).values()]  # fmt: skip

    eventually(lambda: tolerations() == [None, None, [SPOT], [GPU]])
    eventually(lambda: not plane.run_kubectl("apply", "-f", "-", stdin=policy).returncode)
    eventually(lambda: tolerations() == [None, [GPU], [SPOT, GPU], [GPU]])
    plane.kubectl("delete", "-f", "-", stdin=policy)


@pytest.mark.parametrize(("tool", "namespace"), [("kyverno", "cluster-policy"), ("gatekeeper", "assign")])  # fmt: skip
def test_the_overlays_on_the_page_about_moving_do_what_the_policies_do(plane, tmp_path, tool, namespace):  # fmt: skip
    files = {it.file_name: it.documents() for it in BLOCKS}
    policy, api = "\n".join(map(json.dumps, files[f"{tool}.yaml"])), Api(plane.kubeconfig, namespace)  # fmt: skip
    mixed = y("""spec: {initContainers: [{name: init, image: rayproject/init}], containers: [
        {name: main, image: rayproject/ray, workingDir: /own}, {name: logs, image: logs}]}""")
    head = template(nodeSelector={"pool": "own"}, tolerations=[SPOT, GPU])
    shown = yaml.safe_load((ROOT / "examples/workload.yaml").read_text())
    samples = [shown, *(ray_cluster(team, {"team": team}, head=head, workers={"a": mixed, "b": mixed}) for team in ("rl", "other"))]  # fmt: skip
    before = [Api(plane.kubeconfig).try_out(it) for it in samples]

    eventually(lambda: pods(api.try_out(shown)) == pods(before[0]))
    eventually(lambda: not plane.run_kubectl("apply", "-f", "-", stdin=policy).returncode)
    try:
        eventually(lambda: all(pods(api.try_out(samples[n]))[role] != pods(before[n])[role] for n, role in ((1, "worker/a"), (tool == "gatekeeper", "head"))))  # fmt: skip
        patched = [api.try_out(it) for it in samples]
        as_shown = api.try_out(files["patched.yaml"][0] | {"metadata": {"name": "train"}})
    finally:
        plane.kubectl("delete", "-f", "-", stdin=policy)
    assert tool != "kyverno" or pods(as_shown) == pods(patched[0])
    (tmp_path / "patched.yaml").write_text(yaml.safe_dump_all(patched))
    case = {"name": "the same", "objects": before, "expect": [{"equals": "patched.yaml"}]}
    (tmp_path / "test.yaml").write_text(json.dumps({"overlays": files[f"from-{tool}.yaml"], "cases": [case]}))  # fmt: skip
    assert in_this_process("test", tmp_path / "test.yaml", expect=None).stdout == ""
