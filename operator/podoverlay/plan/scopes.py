"""The namespaces that files have a say in, and the live overlays that they lack there."""

from collections.abc import Iterable

from podoverlay.files.manifests import Manifest
from podoverlay.names import CLUSTER_KIND, NAMESPACED_KIND
from podoverlay.plan.inputs import Inputs
from podoverlay.spec.overlay import OverlayKey
from podoverlay.tree import Json, dig


def is_a_namespace(obj: Json) -> bool:
    return (obj["apiVersion"], obj["kind"]) == ("v1", "Namespace")


def namespaces_in(manifests: Iterable[Manifest], inputs: Inputs) -> set[str]:
    """Returns the namespaces that objects are, name, or would go to."""
    names = set()
    for obj in (it.obj for it in manifests):
        is_namespaced = obj["kind"] == NAMESPACED_KIND or inputs.kinds.workload(obj)
        name = dig(obj, "metadata", "name" if is_a_namespace(obj) else "namespace")
        if obj["kind"] != CLUSTER_KIND and (name or is_namespaced):
            names.add(str(name or inputs.default_namespace))
    return names


def pruned(inputs: Inputs) -> list[OverlayKey]:
    """A cluster overlay's scope is the empty namespace, so one in the files prunes the others."""
    scopes = {key[0] for key in inputs.proposed} | namespaces_in(inputs.objects, inputs)
    return [
        key for key in inputs.cluster_overlays if key[0] in scopes and key not in inputs.proposed
    ]
