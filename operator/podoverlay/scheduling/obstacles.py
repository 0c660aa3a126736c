"""What keeps a valid pod from starting, and may go away by itself."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from podoverlay.scheduling.misfit import NODE_LABELS, SIZE, TAINT, misfit_of, nearest_hint
from podoverlay.scheduling.needs import EVERY_TAINT, NO_TAINT, PASSING_TAINTS, Needs, needs_of
from podoverlay.scheduling.nodes import Nodes
from podoverlay.scheduling.references import (
    CLUSTER_WIDE,
    RUNTIME_CLASS,
    Reference,
    admission_references,
    all_references,
)
from podoverlay.spec.paths import Path, format_path
from podoverlay.tree import Json

MISSING = "Missing"
POOL_AT_ZERO = "a node pool that is scaled to zero may still fit"


class Surroundings:
    """What is known of the cluster around a pod. This one knows nothing, as on files."""

    # The resources that were asked for, and that the caller may not list.
    unseen: Sequence[str] = ()

    def nodes(self) -> Nodes | None:
        """Returns None where they can't be seen."""
        return None

    def objects(self, kind: str, namespace: str) -> Mapping[str, Json] | None:
        """Returns them by name, or None where they can't be seen. Each has what it gives a pod.
        `namespace` is empty for a kind that has none."""
        return None

    def needs(self, spec: Json) -> Needs:
        if not (name := spec.get("runtimeClassName")):
            return needs_of(spec)
        if (classes := self.objects(RUNTIME_CLASS, "")) is None:
            return needs_of(spec).tolerating(EVERY_TAINT)  # the class may bring any toleration
        return needs_of(spec, classes.get(name))


UNKNOWN_SURROUNDINGS = Surroundings()


class Obstacle(NamedTuple):
    """One cause for a pod not to start."""

    reason: str
    field: Path
    message: str
    # Whether a pod with another spec would have it too. That tells whom it comes from.
    is_in: Callable[[Json], bool]
    reference: Reference | None = None

    @property
    def is_of_nodes(self) -> bool:
        return self.reason in (TAINT, NODE_LABELS, SIZE)

    def coming_from(self, needs: Needs, instead_of: Needs) -> "Obstacle":
        """Returns it with a field in which the pod newly asks for more of nodes."""
        stricter = list(needs.stricter_than(instead_of))
        return self._replace(field=stricter[0]) if stricter and self.field not in stricter else self

    def __str__(self) -> str:
        return f"{format_path(self.field)}: {self.message}".removeprefix(": ")


@dataclass(frozen=True, slots=True)
class Site:
    """Where a pod is to start."""

    surroundings: Surroundings
    namespace: str

    def names(self, kind: str) -> Mapping[str, Json] | None:
        if kind in CLUSTER_WIDE:
            return self.surroundings.objects(kind, "")
        return self.surroundings.objects(kind, self.namespace) if self.namespace else None

    def missing(self, references: Iterable[Reference]) -> Iterator[Obstacle]:
        for reference in references:
            if (known := self.names(reference.kind)) is not None and reference.name not in known:
                yield missing_object(reference, nearest_hint(reference.name, usable(known)))

    def has_obstacles(self, spec: Json) -> bool:
        nodes = self.surroundings.nodes()
        is_unfit = nodes and not nodes.any_fits(self.surroundings.needs(spec))
        return bool(is_unfit or any(self.missing(admission_references(spec))))

    def added_obstacles(self, before: Json, after: Json, is_queued: bool) -> list[Obstacle]:
        """Returns those of a template's spec that it did not have before. Kueue may add
        tolerations to one that `is_queued`."""
        found = [it for it in self.missing(admission_references(after)) if not it.is_in(before)]
        if not (nodes := self.surroundings.nodes()):
            return found
        old, new = map(self.surroundings.needs, (before, after))
        # Taints that kept it off every node before will pass, or something else tolerates them.
        for excused in (EVERY_TAINT,) if is_queued else (NO_TAINT, PASSING_TAINTS, EVERY_TAINT):
            if nodes.any_fits(old.tolerating(excused)):
                unfit = self.no_node(after, new.tolerating(excused))
                return found + [it.coming_from(new, old) for it in unfit]
        return found

    def no_node(self, spec: Json, pod: Needs | None = None) -> list[Obstacle]:
        """Returns why no node fits a template's spec, or a `pod` that was made from it, if so."""
        nodes, own = self.surroundings.nodes(), self.surroundings.needs(spec)
        needs = pod or own
        if not nodes or nodes.any_fits(needs) or not (misfit := misfit_of(needs, nodes)):
            return []

        def is_in(other: Json) -> bool:
            return not nodes.any_fits(needs.eased_like(own, self.surroundings.needs(other)))

        return [Obstacle(*misfit, is_in)]


def usable(names: Iterable[str]) -> list[str]:
    """Returns the names but for those of Kubernetes' own classes and ConfigMaps."""
    return [it for it in names if not it.startswith(("system-", "kube-root-ca"))]


def missing_object(reference: Reference, hint: str = "") -> Obstacle:
    message = f"there is no {reference.kind} {reference.name}{hint}"
    return Obstacle(MISSING, reference.field, message, partial(_names, reference), reference)


def _names(reference: Reference, spec: Json) -> bool:
    return any(it[:2] == reference[:2] for it in all_references(spec))
