"""The policies on the comparison page, each in the tool that it is written for."""

import json

import pytest
import yaml

from benchmarks import peer_programs
from benchmarks.contenders import POLICY_FLAGS
from tests.manual.pages import blocks_of
from tests.support.api import Api, eventually
from tests.support.builders import ROOT, pods, ray_cluster, template
from tests.support.clusters import installed, upstream_crds

pytestmark = pytest.mark.controllers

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
    texts = (block.text for block in blocks_of(ROOT / "docs/comparison.md"))
    [objects] = [it for it in (list(yaml.safe_load_all(t)) for t in texts) if it[0]["kind"] == kind]
    policy, api = "\n".join(map(json.dumps, objects)), Api(plane.kubeconfig, NAMESPACES[kind])

    def tolerations():
        return [it.get("tolerations") for it in pods(api.try_out(ray_cluster(workers=GROUPS))).values()]  # fmt: skip

    eventually(lambda: tolerations() == [None, None, [SPOT], [GPU]])
    eventually(lambda: not plane.run_kubectl("apply", "-f", "-", stdin=policy).returncode)
    eventually(lambda: tolerations() == [None, [GPU], [SPOT, GPU], [GPU]])
    plane.kubectl("delete", "-f", "-", stdin=policy)
