"""The real kube-scheduler places a pod exactly where our model says that a node fits.

Each case is one pod and up to three empty nodes of its own. `PLACEMENTS=2000` runs more of them.
"""

import os
import random
from collections import Counter

import pytest

from podoverlay.sandbox.binaries import kubernetes_binaries
from podoverlay.sandbox.control_plane import ControlPlane
from podoverlay.scheduling.misfit import misfit_of
from podoverlay.scheduling.needs import needs_of
from podoverlay.scheduling.nodes import Nodes, traits_of
from tests.support.api import Api, Refusal, eventually
from tests.support.builders import y
from tests.support.clusters import KUBERNETES

CASES, BATCH = int(os.environ.get("PLACEMENTS", "200")), 100
GPU, PAGES = "example.com/gpu", "hugepages-2Mi"
LABELS = {"pool": ["a", "b", ""], "zone": ["x", "y"], "rank": ["1", "7", "007", "many"]}
EFFECTS = ["NoSchedule", "NoExecute", "PreferNoSchedule"]
SIZES = {"cpu": ["500m", "1", "1.5", "2"], "memory": ["1Gi", "1G", "1500Mi", "2Gi"], "ephemeral-storage": ["1Gi", "2e9"], GPU: ["0", "1", "2"], PAGES: ["2Mi", "4Mi"]}  # fmt: skip
ALLOCATABLE = {"cpu": ["2", "2500m", "4", "8"], "memory": ["2Gi", "3G", "4Gi", "8Gi"], "ephemeral-storage": ["2Gi", "9Gi", "9Gi", None], GPU: ["0", "2", "4", None], PAGES: ["4Mi", "1Gi", None], "pods": ["9"] * 20 + ["0"]}  # fmt: skip
RUNTIME_CLASSES = {
    "plain": {},
    "pooled": y("scheduling: {nodeSelector: {pool: a}}"),
    "tolerant": y("scheduling: {tolerations: [{key: gpu, operator: Exists}]}"),
    "heavy": y("overhead: {podFixed: {cpu: 1, memory: 1Gi}}"),
}


def some(chance, likelihood, items):
    return [it for it in items if chance.random() < likelihood]


def node(chance, case, number):
    labels = {key: chance.choice(LABELS[key]) for key in some(chance, 0.8, LABELS)}
    taints = [{"key": key, "value": chance.choice(["", "1"]), "effect": chance.choice(EFFECTS)} for key in some(chance, 0.25, ["gpu", "spot"])]  # fmt: skip
    sizes = {key: size for key, it in ALLOCATABLE.items() if (size := chance.choice(it))}
    return {
        "metadata": {"name": f"{case}-{number}", "labels": labels | {"case": case}},
        "spec": {"taints": taints, "unschedulable": chance.random() < 0.1},
        "status": {"allocatable": sizes, "capacity": sizes},
    }


def container(chance, name, **more):
    resources = {"requests": {}, "limits": {}}
    for key in some(chance, 0.25, SIZES):
        places = ["limits"] if key in (GPU, PAGES) else chance.choice([["limits"], ["requests"], ["limits", "requests"]])  # fmt: skip
        for place, size in zip(places, [SIZES[key][-1]] * (len(places) - 1) + [chance.choice(SIZES[key])], strict=True):  # fmt: skip
            resources[place][key] = size
    if PAGES in resources["limits"]:
        resources["requests"].setdefault("memory", "0")
    return {"name": name, "image": "a", "resources": resources, **more}


def term(chance, case):
    expressions = []
    for key in some(chance, 0.4, LABELS):
        operator = chance.choice(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])
        values = chance.sample(LABELS[key], chance.randint(1, 2)) if "In" in operator else []
        values = [chance.choice(["0", "1", "7", "8"])] if len(operator) == 2 and operator != "In" else values  # fmt: skip
        expressions.append({"key": key, "operator": operator, "values": values})
    fields = [{"key": "metadata.name", "operator": it, "values": [f"{case}-{chance.randrange(2)}"]} for it in some(chance, 0.1, ["In", "NotIn"])]  # fmt: skip
    return {"matchExpressions": expressions, "matchFields": fields}


def toleration(chance):
    key = chance.choice(["gpu", "gpu", "spot", "spot", "node.kubernetes.io/unschedulable", ""])
    how = chance.choice([{"operator": "Exists"}, {"value": "1"}, {"operator": "Equal"}]) if key else {"operator": "Exists"}  # fmt: skip
    return {"key": key, "effect": chance.choice(["", "", *EFFECTS]), **how}


def pod(chance, case):
    spec = {
        "nodeSelector": {key: chance.choice(LABELS[key]) for key in some(chance, 0.12, LABELS)} | {"case": case},
        "tolerations": [toleration(chance) for _ in range(chance.randrange(4))],
        "containers": [container(chance, f"c{n}") for n in range(chance.randint(1, 2))],
        "initContainers": [container(chance, f"i{n}", **chance.choice([{}, {"restartPolicy": "Always"}])) for n in some(chance, 0.3, range(3))],
    }  # fmt: skip
    if chance.random() < 0.4:
        terms = {"nodeSelectorTerms": [term(chance, case) for _ in range(chance.randint(1, 2))]}
        spec["affinity"] = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}  # fmt: skip
    if chance.random() < 0.3:
        spec["runtimeClassName"] = chance.choice(list(RUNTIME_CLASSES))
    if chance.random() < 0.2 and KUBERNETES >= "1.34":
        spec["resources"] = {chance.choice(["requests", "limits"]): {"cpu": chance.choice(["3", "6"])}}  # fmt: skip
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": case}, "spec": spec}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    flags = ["--disable-admission-plugins=ServiceAccount"]
    with ControlPlane(kubernetes_binaries(KUBERNETES), tmp_path_factory.mktemp("fit"), flags) as plane:  # fmt: skip
        plane.start()
        plane.spawn("kube-scheduler", f"--kubeconfig={plane.kubeconfig}", "--leader-elect=false", "--secure-port=0", "--kube-api-qps=1000", "--kube-api-burst=1000")  # fmt: skip
        client = Api(plane.kubeconfig)
        for name, content in RUNTIME_CLASSES.items():
            head = y(f"apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {{name: {name}}}")
            client.create(head | {"handler": "runc"} | content)
        yield client


def placements(api, cases):
    """By case, the node that the scheduler chose, or nothing. A pod that it leaves before it has
    seen all nodes is tried again, so it gets all nodes first, and proves that with one more pod."""
    for _, nodes in cases.values():
        for each in nodes:
            api.send("POST", "/api/v1/nodes", each)
    last = y("metadata: {name: last}, status: {allocatable: {pods: 1}, capacity: {pods: 1}}")
    api.send("POST", "/api/v1/nodes", last | {"metadata": {"name": "last", "labels": {"case": "last"}}})  # fmt: skip
    probe = api.create(y("apiVersion: v1, kind: Pod, metadata: {name: last}, spec: {nodeSelector: {case: last}, containers: [{name: a, image: a}]}"))  # fmt: skip
    eventually(lambda: api.get(probe)["spec"].get("nodeName"))
    refused = {}
    for case, (manifest, _) in cases.items():
        try:
            api.create(manifest)
        except Refusal as refusal:
            assert refusal.code == 422 or "conflict: runtimeClass" in refusal.message, refusal
            refused |= {} if refusal.code == 422 else {case: ""}

    def decided():
        pods = [it for it in api.list("v1", "Pod") if it["metadata"]["name"] in cases]
        assert all(it["status"].get("conditions") for it in pods)
        return pods

    pods = {it["metadata"]["name"]: it for it in eventually(decided)}
    api.send("DELETE", "/api/v1/namespaces/default/pods", {"gracePeriodSeconds": 0})
    api.send("DELETE", "/api/v1/nodes")
    return refused | {case: it["spec"].get("nodeName", "") for case, it in pods.items()}, pods


def test_the_scheduler_agrees_with_every_verdict(api):
    chance, model, disagreements, verdicts = random.Random(1), Nodes(), [], Counter()
    while (start := verdicts.total()) < CASES:
        names = (f"case-{start}-{n}" for n in range(BATCH))
        cases = {it: (pod(chance, it), [node(chance, it, n) for n in range(chance.randint(1, 3))]) for it in names}  # fmt: skip
        for name in model.names(model.all):
            model.drop(name)
        for each in (each for _, nodes in cases.values() for each in nodes):
            model.put(traits_of(each))
        chosen, stored = placements(api, cases)
        for case, placed in chosen.items():
            spec = cases[case][0]["spec"]
            # The template with its class, and the pod as it is admitted, must be judged alike.
            both = [needs_of(spec, RUNTIME_CLASSES.get(spec.get("runtimeClassName")))]
            both += [needs_of(stored[case]["spec"] | {"nodeName": ""})] if case in stored else []
            for needs in both:
                fitting, misfit = model.names(model.fitting(needs)), misfit_of(needs, model)
                if (placed not in fitting if placed else fitting) or bool(misfit) == bool(placed):
                    disagreements.append((placed, fitting, cases[case]))
            verdicts[misfit.reason if misfit else "Placed"] += 1
    print(dict(verdicts))
    assert not disagreements
    assert min(verdicts[it] for it in ("Placed", "Taint", "NodeLabels", "Size")) > CASES // 25
