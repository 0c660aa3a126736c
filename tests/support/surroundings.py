"""Nodes, classes and accounts, for a cluster or for the engine alone."""

from contextlib import contextmanager

from podoverlay.sandbox.sandbox import sandbox_nodes
from podoverlay.scheduling.nodes import Nodes, traits_of
from podoverlay.scheduling.obstacles import POOL_AT_ZERO, Surroundings
from tests.support.builders import GPU_TOLERATION, overlay, y


def node(pool, taint=None, name=None, **allocatable):
    made = sandbox_nodes()[0]
    made["metadata"] = {"name": name or f"{pool}-1", "labels": {"pool": pool}}
    made["spec"]["taints"] = [{"key": taint, "effect": "NoSchedule"}] if taint else []
    made["status"]["allocatable"] |= allocatable
    return made


def named(kind, name):
    rest = {
        "PriorityClass": y("apiVersion: scheduling.k8s.io/v1, value: 1"),
        "RuntimeClass": y("apiVersion: node.k8s.io/v1, handler: runc"),
    }
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}} | rest.get(kind, {})


# A pod's fields, the object that they lack, and the words for that.
OBSTACLES = {
    "label": ("nodeSelector: {pool: gpuu}", node("gpuu"), 'no node has the label pool=gpuu (did you mean "gpu"?)'),
    "priority": ("priorityClassName: urgent", named("PriorityClass", "urgent"), "there is no PriorityClass urgent"),
    "runtime": ("runtimeClassName: kata", named("RuntimeClass", "kata"), "there is no RuntimeClass kata"),
    "account": ("serviceAccountName: defualt", named("ServiceAccount", "defualt"), 'there is no ServiceAccount defualt (did you mean "default"?)'),
}  # fmt: skip


def setting(pod, name="patch", **spec):
    """An overlay with these pod fields, as flow YAML."""
    return overlay(name, template={"spec": y(pod)}, **spec)


def placed(value="gpu", name="patch", **spec):
    """As `builders.pool`, but pods can start in either of the sandbox's pools."""
    pod = {"nodeSelector": {"pool": value}, "tolerations": [GPU_TOLERATION]}
    return overlay(name, template={"spec": pod}, **spec)


def beside_obstacles(warnings):
    """The lines but for those about nodes that the sandbox lacks."""
    return [line for line in warnings.splitlines() if POOL_AT_ZERO not in line]


@contextmanager
def existing(api, *objects):
    """For objects that no namespace takes along."""
    created = [api.create(obj) for obj in objects]
    try:
        yield created
    finally:
        for obj in created:
            api.delete(obj)


class Given(Surroundings):
    """The sandbox's nodes unless others are given, and by kind the objects that exist."""

    def __init__(self, nodes=None, **objects):
        self._nodes = Nodes(map(traits_of, sandbox_nodes() if nodes is None else nodes))
        self._objects = objects

    def nodes(self):
        return self._nodes

    def objects(self, kind, namespace):
        return self._objects.get(kind, {})
