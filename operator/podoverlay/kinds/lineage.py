"""Which kinds are on, as far as a workload needs that to know whether it is another's child."""

from collections.abc import Mapping

from podoverlay.resource import Resource
from podoverlay.tree import Json, dig

# Kueue counts the quota of their children before those exist.
WRAPPERS = {("workload.codeflare.dev", "AppWrapper"), ("trainer.kubeflow.org", "TrainJob")}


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
        if name := self.kind_of(controller):
            return controller | {"kind": name}
        for label, owner in self.by_child_label.items():
            if label in labels and owner != kind:
                return {"kind": owner, "name": labels[label]}
        return None


def api_kind_of(obj: Json) -> tuple[str, str]:
    """Returns the group and kind of an object, or of a reference to one."""
    return str(obj.get("apiVersion")).rpartition("/")[0], str(obj.get("kind"))


def controller_of(obj: Json) -> Json:
    """Returns the owner reference to its controller, or an empty one."""
    references = dig(obj, "metadata", "ownerReferences") or ()
    return next((owner for owner in references if owner.get("controller")), {})
