"""The API server judges every result: no overlay makes a pod invalid, and no valid one is refused.

ORACLE_CASES and ORACLE_SEED give a longer or another run; `pytest -s` shows the counts.
"""

import asyncio
import json
import os
import re
from collections import Counter
from contextlib import ExitStack
from functools import partial

import pytest

from podoverlay.engine.context import Context
from podoverlay.engine.create import admit_create
from podoverlay.engine.select.index import OverlayIndex
from podoverlay.errors import InvalidObject
from podoverlay.kube.client import Client
from podoverlay.kube.credentials import load_credentials
from podoverlay.kube.dry_runs import PodDryRunner
from podoverlay.kube.schemas import fetch_schema
from podoverlay.merge.patching import MatchedPatches, merge_target
from podoverlay.names import DEFAULT_KUBERNETES
from podoverlay.sandbox.binaries import kubernetes_binaries
from podoverlay.sandbox.control_plane import ControlPlane
from podoverlay.sandbox.installation import install_crds
from podoverlay.sandbox.stand_in_crds import stand_in_crds
from podoverlay.schema.node import PodSchema, bundled_schema
from podoverlay.schema.validity import gates
from podoverlay.spec.reading import read_overlay
from podoverlay.spec.sample_pods import sample_pods
from tests.oracle.cases import LEAVES, laid_over, make_case, plain_pod
from tests.support.api import Api, Refusal, eventually
from tests.support.builders import (
    BATCH_JOBS,
    HOST_ACCESS,
    KINDS,
    as_workload,
    batch_job,
    fresh,
    overlay,
    volcano_job,
)
from tests.support.clusters import KUBERNETES

pytestmark = pytest.mark.skipif(KUBERNETES != DEFAULT_KUBERNETES, reason="rules differ by version")

CASES = int(os.environ.get("ORACLE_CASES", len(LEAVES)))
SEED = os.environ.get("ORACLE_SEED", "1")
# Whether an object that a pod names exists is no matter of validity.
NO_LOOKUPS = "--disable-admission-plugins=ServiceAccount"
CLASSES = {"priorityClassName": ("priority", "preemptionPolicy"), "runtimeClassName": ("overhead",)}
# These would pass as part of a pod, but as a patch they say nothing, or two things of one entry.
NO_PATCH = re.compile(
    "changes nothing|entry is empty|needs one of aws|an earlier entry has the same"
)
POD_GATES = (
    *("ContainerRestartRules", "ContainerStopSignals", "EnvFiles", "HostnameOverride"),
    *("ImageVolume", "SELinuxMount", "ClusterTrustBundle", "ClusterTrustBundleProjection"),
    "PodCertificateRequest",
)
ALL_GATES = "--feature-gates=" + ",".join(f"{gate}=true" for gate in POD_GATES)


class Kubernetes:
    def __init__(self, plane):
        plane.start()
        install_crds(plane, stand_in_crds(KINDS, bundled_schema())[-1:])
        self._api = Api(plane.kubeconfig)
        self.schema = asyncio.run(self._schema_as_the_operator_learns_it())
        eventually(lambda: not self.added_cause(plain_pod()))

    async def _schema_as_the_operator_learns_it(self):
        async with Client(partial(load_credentials, self._api.kubeconfig)) as client:
            types = (await fetch_schema(client)).types
            return PodSchema(types, await PodDryRunner(client, "default").gates_off())

    def added_cause(self, template):
        """The template must do for a pod, in a Job, and under a workload's CRD."""
        metadata = template.get("metadata", {}) | {"name": "pod"}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": admitted(template)}
        return self._objection(pod, job_of(template), volcano_job(tasks={"a": template}))

    def objection_to_specimen(self, template):
        head = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "a"}}
        return self._objection(head | {"template": template})

    def _objection(self, *objects):
        try:
            for obj in objects:
                self._api.try_out(obj)
        except Refusal as refusal:
            assert refusal.code in (400, 403, 422), refusal
            return str(refusal)[:700]
        return None


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with ExitStack() as stack:
        planes = (
            ControlPlane(kubernetes_binaries(), tmp_path_factory.mktemp("oracle"), flags)
            for flags in ([NO_LOOKUPS], [NO_LOOKUPS, ALL_GATES])
        )
        yield [Kubernetes(stack.enter_context(plane)) for plane in planes]


def admitted(template):
    """The pod's spec with an account, and with no class to look up. The Job still has the class."""
    spec = dict(template["spec"])
    if not spec.get("serviceAccountName") and not spec.get("serviceAccount"):
        spec["serviceAccountName"] = "default"
    for source, keys in CLASSES.items():
        for key in keys if spec.pop(source, None) else ():
            spec.pop(key, None)
    return spec


def job_of(template):
    return batch_job() | {"spec": {"template": template}}


def alone_on_a_plain_pod(spec):
    pod = laid_over(plain_pod(), spec["template"])
    container = spec.get("mainContainer") or spec.get("allContainers") or {}
    return laid_over(pod, {"spec": {"containers": [{"name": "main"} | container]}})


def outcome(case, server, fullest):
    """What we did, and what Kubernetes says of the pod that the overlay asks for."""
    pod = next(pod for pod in case.pods if not server.added_cause(pod))
    manifest = overlay(selector={"kinds": ["BatchJob"]}, **case.spec)

    def added_cause(template):
        # A server drops the fields whose gates are off, unread. We check them all the same.
        return server.added_cause(template) or fullest.added_cause(template)

    try:
        compiled = read_overlay(fresh(manifest), server.schema)
    except InvalidObject as error:
        if added_cause(alone_on_a_plain_pod(case.spec)):
            return "refused", None
        if all(NO_PATCH.search(problem.message) for problem in error.problems):
            return "refused as no patch", None
        return "refused", f"Kubernetes accepts it: {error}"

    for specimen in sample_pods(compiled.version.content, server.schema):
        if why := server.objection_to_specimen(specimen.template):
            return "refused by its dry run", why
    workload = as_workload(job_of(pod))
    result = admit_create(
        workload,
        Context(OverlayIndex([compiled]), server.schema, "default", BATCH_JOBS | HOST_ACCESS),
    )
    state, _, message = result.outcomes["patch"]
    if state == "applied":
        why = server.added_cause(result.obj["spec"]["template"])
        return "applied", why and f"{why}\non {json.dumps(pod)}"
    assert result.obj["spec"] == workload.obj["spec"]
    reach = MatchedPatches(compiled.version, tuple(compiled.version.content.patches))
    forced = merge_target(workload.targets["job"], [reach], server.schema).value
    accepted = f"Kubernetes accepts it: {message}\non {json.dumps(pod)}"
    return "left out", None if added_cause(forced) else accepted


def test_kubernetes_agrees_with_every_verdict(servers):
    counts, disagreements = Counter(), []
    for number in range(CASES):
        case = make_case(SEED, number)
        ours, disagreement = outcome(case, servers[number % 2], servers[-1])
        counts[ours] += 1
        if disagreement:
            disagreements.append(f"case {number}, {ours}: {json.dumps(case.spec)}\n{disagreement}")
    print(f"\n{CASES} cases: {dict(counts)}; {len(disagreements)} disagreements")
    assert not disagreements, "\n\n".join(disagreements)
    assert min(counts[ours] for ours in ("applied", "refused", "left out")) > CASES / 20


def test_the_gates_that_are_off_are_found(servers):
    default, fullest = (server.schema.gates_off for server in servers)
    assert (default, fullest) == (bundled_schema().gates_off, {gates.SIDECAR_RULES})
