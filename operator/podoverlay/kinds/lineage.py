"""Which kinds are on, as far as a workload needs that to know whether it is another's child."""

from collections.abc import Mapping
from typing import NamedTuple

from podoverlay.names import BATCH_JOB, POD, STANDALONE
from podoverlay.resource import Resource
from podoverlay.tree import Json, annotations_of, dig, labels_of

# Kueue counts the quota of their children before those exist.
WRAPPERS = {("workload.codeflare.dev", "AppWrapper"), ("trainer.kubeflow.org", "TrainJob")}
# These may stand between a pod and its workload. Each is by the name that `STANDALONE` gives it.
IN_BETWEEN = {
    "ReplicaSet": Resource("apps", "v1", "replicasets", "ReplicaSet"),
    "StatefulSet": Resource("apps", "v1", "statefulsets", "StatefulSet"),
    BATCH_JOB: Resource("batch", "v1", "jobs", "Job"),
}
_IN_BETWEEN = {(it.group, it.kind): name for name, it in IN_BETWEEN.items()}
# Above one pod. More would be a circle.
MOST_OWNERS = 5


class Owner(NamedTuple):
    """What has made a pod, or one of the objects above that."""

    resource: Resource
    name: str
    # Empty where only a label names it.
    uid: str

    def is_this(self, obj: Json) -> bool:
        return not self.uid or dig(obj, "metadata", "uid") in (None, self.uid)


class Lineage:
    """The kinds of one registry share one. Its maps are replaced whole, as threads read them."""

    def __init__(self) -> None:
        # The names of the kinds: by API group and kind, and by the label that their children have.
        self.by_api: Mapping[tuple[str, str], str] = {}
        self.by_child_label: Mapping[str, str] = {}
        self.resources: Mapping[str, Resource] = {}

    def kind_of(self, reference: Json) -> str:
        """Returns the name of the kind that a reference is to, or nothing if that is not on."""
        return self.by_api.get(api_kind_of(reference), "")

    def maker(self, kind: str, controller: Json, labels: Mapping[str, str]) -> Json | None:
        """Returns a reference to the workload that is said to have made one of this kind. It names
        the maker's kind as selectors do."""
        if (name := self.kind_of(controller)) not in ("", POD):
            return controller | {"kind": name}
        for label, owner in self.by_child_label.items():
            if label in labels and owner != kind:
                return {"kind": owner, "name": labels[label]}
        return None

    def owner(self, obj: Json) -> Owner | None:
        """Returns the next object on the way up from a pod, if that is believed."""
        return (
            None
            if annotations_of(obj).get(STANDALONE) == self._name(obj)
            else self.named_owner(obj)
        )

    def named_owner(self, obj: Json) -> Owner | None:
        controller = controller_of(obj)
        maker = self.maker(self._name(obj), controller, labels_of(obj))
        if self.kind_of(obj) == POD and (between := _IN_BETWEEN.get(api_kind_of(controller))):
            return Owner(
                IN_BETWEEN[between], str(controller.get("name")), controller.get("uid", "")
            )
        if not maker:
            return None
        return Owner(self.resources[maker["kind"]], str(maker.get("name")), maker.get("uid", ""))

    def _name(self, obj: Json) -> str:
        return _IN_BETWEEN.get(api_kind_of(obj)) or self.kind_of(obj)


def api_kind_of(obj: Json) -> tuple[str, str]:
    """Returns the group and kind of an object, or of a reference to one."""
    return str(obj.get("apiVersion")).rpartition("/")[0], str(obj.get("kind"))


def controller_of(obj: Json) -> Json:
    """Returns the owner reference to its controller, or an empty one."""
    references = dig(obj, "metadata", "ownerReferences") or ()
    return next((owner for owner in references if owner.get("controller")), {})
