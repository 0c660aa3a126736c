"""Finds the selectors and `roles` entries of an overlay that match no workload that exists."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from podoverlay.engine import Context, original_of, resources_asked, role_miss, selector_miss
from podoverlay.errors import Problem, abridge, nearest
from podoverlay.kinds.workload import SelectorInput, Workload
from podoverlay.merge.target import Target
from podoverlay.names import BUILT_IN_KINDS, OPT_IN_LABELS
from podoverlay.spec.content import GC, OverlayContent
from podoverlay.spec.overlay import Overlay
from podoverlay.spec.patch import Patch
from podoverlay.spec.selectors import Globs, LabelMatcher

_SELECTOR = ("spec", "selector")
_NO_WORKLOAD = "matches no workload, as the namespaces that it applies to have none yet"
# Suggestions come from this many names or sets of labels.
_MOST_KNOWN = 200

_Labels = Mapping[str, str]


def unmatched_entries(content: OverlayContent, original: Workload) -> frozenset[int]:
    """Returns the numbers of the patches whose conditions no role of this workload meets."""
    if not (entries := _conditional(content)):
        return frozenset()
    roles = [it for it in _roles(original) if not content.pod_selector.miss(it.pod_labels)]
    return frozenset(n for n, patch in entries.items() if all(role_miss(patch, it) for it in roles))


class IdleParts:
    """Is shown workloads until `settled`, or until there are no more, and then words the rest."""

    def __init__(self, overlay: Overlay) -> None:
        self._overlay, self._content = overlay, overlay.version.content
        self._entries = set(_conditional(self._content))
        self._selects_one = self._selects_a_pod = False
        self._others: list[SelectorInput] = []
        self._pod_labels: list[_Labels] = []
        self._role_names: dict[str, None] = {}
        self._resources: dict[str, None] = {}
        # Batch Jobs and pods come and go unseen, so nothing can be said of a part for them.
        only_gc = not overlay.kinds and all(GC in it.tasks for it in self._content.patches)
        if only_gc or any(map(overlay.names_kind, OPT_IN_LABELS)) or not self._has_conditions():
            self.note_reached(())

    def _has_conditions(self) -> bool:
        overlay = self._overlay
        matchers = overlay.labels, overlay.namespaces, self._content.pod_selector
        selective = overlay.kinds or overlay.names or any(it.requirements for it in matchers)
        return bool(selective or self._entries)

    @property
    def settled(self) -> bool:
        return self._selects_a_pod and not self._entries

    @property
    def saw_a_workload(self) -> bool:
        return self._selects_one or bool(self._others)

    def note_reached(self, unmatched: Collection[int]) -> None:
        """For a workload that the overlay is known to reach."""
        self._selects_one = self._selects_a_pod = True
        self._entries.intersection_update(unmatched)

    def selects(self, selected: SelectorInput, namespace: str, namespace_labels: _Labels) -> bool:
        """Returns whether the overlay selects a workload, which is then for `look_at`."""
        overlay = self._overlay
        if not overlay.reaches_namespace(namespace, namespace_labels):
            return False
        if selected.kind not in BUILT_IN_KINDS and not overlay.names_kind(selected.kind):
            return False
        if not selector_miss(overlay, selected, namespace, namespace_labels):
            self._selects_one = True
            return True
        if len(self._others) < _MOST_KNOWN:
            self._others.append(selected)
        return False

    def look_at(self, workload: Workload, context: Context) -> None:
        original, selector = original_of(workload, context), self._content.pod_selector
        for target in original.targets.values():
            if len(self._pod_labels) < _MOST_KNOWN:
                self._pod_labels.append(target.pod_labels)
            if not selector.miss(target.pod_labels) and len(self._role_names) < _MOST_KNOWN:
                self._role_names |= dict.fromkeys(target.names)
                self._resources |= dict.fromkeys(sorted(resources_asked(target)))
        misses = (selector.miss(it.pod_labels) for it in original.targets.values())
        if not selector.requirements or not all(misses):
            self.note_reached(unmatched_entries(self._content, original))

    def warnings(
        self, namespaces: Iterable[_Labels], if_there_is_none: bool = True
    ) -> list[Problem]:
        """Returns a warning for each part that matches nothing. `namespaces` are the labels of all
        that exist. Applying overlays before their workloads is the right order, so the webhook does
        not warn `if_there_is_none` at all."""
        overlay = self._overlay
        if self.settled:
            return []
        if overlay.namespaces.requirements and not self.saw_a_workload:
            known = list(namespaces)
            if all(map(overlay.namespaces.miss, known)):
                why = _label_hint(overlay.namespaces, known, "namespace")
                return [Problem(("spec", "namespaceSelector"), f"matches no namespace; {why}")]
        if not self.saw_a_workload:
            return [Problem(("spec",), _NO_WORKLOAD)] if if_there_is_none else []
        if not self._selects_one:
            return [Problem(_SELECTOR, f"matches no workload; {self._selector_hint()}")]
        if not self._selects_a_pod:
            why = _label_hint(self._content.pod_selector, self._pod_labels, "pod template")
            return [Problem((*_SELECTOR, "podSelector"), f"matches no role; {why}")]
        return [
            Problem(
                self._content.locations[number],
                f"matches no role; {self._role_hint(self._content.patches[number])}",
            )
            for number in sorted(self._entries)
        ]

    def _selector_hint(self) -> str:
        """Returns a hint about the first condition that leaves no workload."""
        overlay = self._overlay
        found = [it for it in self._others if not overlay.kinds or overlay.names_kind(it.kind)]
        if not found:
            kinds = abridge(sorted({it.kind for it in self._others}))
            return f"there is no {' or '.join(overlay.kinds or ())}, only {kinds}"
        if names := overlay.names:
            if not (named := [it for it in found if names.match(it.name)]):
                return f"none is named {names}{_suggestion(names, [it.name for it in found])}"
            found = named
        return _label_hint(overlay.labels, [it.labels for it in found], "workload")

    def _role_hint(self, patch: Patch) -> str:
        for globs, known, verb in (
            (patch.names, self._role_names, "is named"),
            (patch.with_resources, self._resources, "asks for"),
        ):
            if globs and not any(map(globs.match, known)):
                return f"none {verb} {globs}{_suggestion(globs, known)}"
        if patch.without_resources and not (patch.names or patch.with_resources):
            return f"every role asks for {patch.without_resources}"
        return "none meets all of its conditions at once"


def _conditional(content: OverlayContent) -> dict[int, Patch]:
    return {
        number: patch
        for number, patch in enumerate(content.patches)
        if patch.names or patch.with_resources or patch.without_resources
    }


def _roles(workload: Workload) -> Iterator[Target]:
    return (target for target in workload.targets.values() if not target.task and not target.fields)


def _label_hint(selector: LabelMatcher, known: list[_Labels], noun: str) -> str:
    for wanted in selector.requirements:
        if not (meeting := [labels for labels in known if wanted.holds(labels)]):
            pairs = {f"{key}={value}": key for labels in known for key, value in labels.items()}
            same_key = [pair for pair, key in pairs.items() if key == wanted.key]
            text = str(wanted).removeprefix("a label ")
            close = not wanted.negated and nearest(text, same_key or pairs, 0.5)
            left = (
                "" if wanted is selector.requirements[0] else " that meets the earlier conditions"
            )
            return f"no {noun}{left} has {wanted}" + (f'; did you mean "{close}"?' if close else "")
        known = meeting
    return f"no {noun} meets all of its conditions at once"


def _suggestion(globs: Globs, known: Collection[str]) -> str:
    for pattern in globs.patterns[:10]:
        # Our own output calls the group `gpu` worker/gpu.
        if close := nearest(pattern.replace("*", "").removeprefix("worker/"), known):
            return f'; did you mean "{close}"?'
    return f"; found {abridge(sorted(set(known)), 6)}" if known else ""
