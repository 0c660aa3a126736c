"""The overlays in force, indexed so that a workload meets only those that might match it."""

import copy
import re
from collections.abc import Iterable, Iterator, Mapping

from podoverlay.engine.select.match import presets_named
from podoverlay.kinds.kind import Kind
from podoverlay.kinds.workload import SelectorInput
from podoverlay.merge.target import Target
from podoverlay.names import DEFAULT_KINDS, EVERY_KIND
from podoverlay.spec.overlay import Overlay, OverlayKey, in_place_of, overlay_key
from podoverlay.spec.selectors import Globs, LabelMatcher
from podoverlay.spec.status import failing_namespaces, may_have_been_left_out
from podoverlay.spec.version import CLUSTER_PREFIX
from podoverlay.tree import Json

# A facet of a workload, and what it must hold.
Token = tuple[str, object]

_ANY: Token = ("any", "")
_WILDCARD = re.compile(r"[*?\[]")
_REMEMBERED_DELETIONS = 1000


class OverlayIndex:
    """Finds the overlays that may select a workload. One thread may change it while others read."""

    def __init__(self, overlays: Iterable[Overlay] = ()) -> None:
        self._overlays: dict[OverlayKey, Overlay] = {}
        self._invalid: set[OverlayKey] = set()
        # The rollout of deleted overlays, and whether they replaced pods.
        self._last_settings: dict[OverlayKey, tuple[str, bool]] = {}
        # Those that an earlier release may have left out of a workload, where an upgrade adds none.
        self.left_out_earlier: set[OverlayKey] = set()
        # By overlay, the namespaces in which pods fail for its present version, as its status says.
        self.failing: dict[OverlayKey, frozenset[str]] = {}
        # By the overlay that they name in `replaces`, whether or not it exists.
        self._canaries: dict[OverlayKey, frozenset[OverlayKey]] = {}
        # By namespace, those that have a `workload` or a `roleSpec`.
        self._setting_fields: dict[str, dict[OverlayKey, Overlay]] = {}
        self._tokens: dict[OverlayKey, list[Token]] = {}
        # By namespace and facet, then by value.
        self._index: dict[tuple[str, str], dict[object, tuple[Overlay, ...]]] = {}
        # Names are looked up by their first so many letters.
        self._prefix_lengths: frozenset[int] = frozenset()
        for overlay in overlays:
            self.put(overlay)

    def __iter__(self) -> Iterator[Overlay]:
        return iter(list(self._overlays.values()))

    def copy(self) -> "OverlayIndex":
        twin = OverlayIndex()
        vars(twin).update({name: copy.copy(it) for name, it in vars(self).items()})
        # Only these two have values that are changed in place.
        twin._index = {key: it.copy() for key, it in self._index.items()}
        twin._setting_fields = {key: it.copy() for key, it in self._setting_fields.items()}
        return twin

    def get(self, key: OverlayKey) -> Overlay | None:
        return self._overlays.get(key)

    def is_invalid(self, key: OverlayKey) -> bool:
        return key in self._invalid

    def rollout(self, key: OverlayKey) -> str | None:
        """Returns today's rollout, or None where the record's word stands. `OnCreate` outlasts a
        deletion, in case that came before it had reached every record."""
        overlay = self._overlays.get(key)
        if overlay:
            return None if overlay.dry_run else overlay.version.rollout
        return "OnCreate" if self._last_settings.get(key, ("",))[0] == "OnCreate" else None

    def replaces_pods(self, key: OverlayKey, recorded: bool) -> bool:
        """Returns whether an overlay has pendingPods Replace. In the same way, `Keep` outlasts a
        deletion."""
        overlay = self._overlays.get(key)
        if overlay:
            return recorded if overlay.dry_run else overlay.version.replaces_pods
        return recorded and self._last_settings.get(key, ("", True))[1]

    def may_set_fields(self, namespace: str, kind: Kind) -> bool:
        """Returns whether any overlay may set fields of this kind here. A task's Job is selected as
        its owner is, so any overlay may be for a batch Job."""
        for scope in ("", namespace) if self._setting_fields else ():
            for overlay in list(self._setting_fields.get(scope, {}).values()):
                is_implied = not overlay.kinds and kind.name in DEFAULT_KINDS
                if not kind.reconciled or is_implied or overlay.names_kind(kind.name):
                    return True
        return False

    def canaries(self, key: OverlayKey) -> frozenset[OverlayKey]:
        return self._canaries.get(key, frozenset())

    def family(self, key: OverlayKey) -> list[OverlayKey]:
        """Returns an overlay and its canaries, starting with the one that is replaced."""
        slot = overlay.slot_key if (overlay := self.get(key)) and overlay.replaced else key
        canaries = filter(None, map(self.get, sorted(self.canaries(slot))))
        return [slot, *(canary.key for canary in canaries if canary.replaced)]

    def presets(self, namespace: str) -> list[Overlay]:
        """Returns the presets of the namespace and of the cluster."""
        buckets = (list(self._index.get((it, "use"), {}).values()) for it in (namespace, ""))
        presets = (preset for some in buckets for bucket in some for preset in bucket)
        return sorted(presets, key=lambda preset: (preset.version.name, preset.id))

    def placed(self, overlay: Overlay) -> Overlay:
        """Returns the overlay as it would be in this index."""
        if not overlay.version.replaces:
            return overlay
        return in_place_of(overlay, self._overlays.get(overlay.slot_key))

    def note_status(self, obj: Json) -> bool:
        """Takes what bears on moves from an overlay's status. Returns whether that is news."""
        key, failing = overlay_key(obj), failing_namespaces(obj)
        is_news = failing not in (None, self.failing.get(key, frozenset()))
        if is_news:
            self.failing[key] = failing or frozenset()
        if may_have_been_left_out(obj) != (key in self.left_out_earlier):
            self.left_out_earlier.symmetric_difference_update([key])
            return True
        return is_news

    def put(self, overlay: Overlay) -> None:
        old = self._overlays.get(overlay.key)
        if old and old.as_written.version.digest != overlay.as_written.version.digest:
            self.failing.pop(overlay.key, None)
        self._put(self.placed(overlay))
        self._place_canaries_anew(overlay.key)
        # Last, so that a reader never finds a canary with no slot that is not frozen.
        self._invalid.discard(overlay.key)
        self._last_settings.pop(overlay.key, None)

    def _put(self, overlay: Overlay) -> None:
        key, sets_fields = overlay.key, overlay.version.content.field_names
        if sets_fields:
            self._setting_fields.setdefault(key[0], {})[key] = overlay
        # Index under the most selective condition, so that a lookup scans few overlays.
        tokens = min(
            _alternatives(overlay), key=lambda some: sum(len(self._bucket(key, t)) for t in some)
        )
        for facet, value in tokens:
            if facet in ("name", "role"):
                self._prefix_lengths |= {len(str(value))}
            others = tuple(o for o in self._bucket(key, (facet, value)) if o.key != key)
            self._index.setdefault((key[0], facet), {})[value] = (*others, overlay)
        self._unindex(key, keep=tokens)
        self._forget_as_a_canary(key)
        if overlay.version.replaces:
            self._canaries[overlay.slot_key] = self.canaries(overlay.slot_key) | {key}
        self._overlays[key], self._tokens[key] = overlay, tokens
        if not sets_fields:
            self._setting_fields.get(key[0], {}).pop(key, None)

    def put_invalid(self, key: OverlayKey) -> None:
        """Workloads keep the version that they have."""
        self._invalid.add(key)
        self._remove(key)

    def drop(self, key: OverlayKey) -> None:
        if overlay := self._overlays.get(key):
            self._last_settings[key] = self.rollout(key) or "", overlay.version.replaces_pods
            if len(self._last_settings) > _REMEMBERED_DELETIONS:
                del self._last_settings[next(iter(self._last_settings))]
        self._remove(key)
        self._invalid.discard(key)
        self.left_out_earlier.discard(key)
        self.failing.pop(key, None)

    def candidates(
        self,
        selected: SelectorInput,
        roles: Iterable[Target],
        namespace: str,
        labels: Mapping[str, str],
    ) -> list[Overlay]:
        """Returns every overlay that matches, and a few that don't. `labels` are the
        namespace's."""
        found: dict[OverlayKey, Overlay] = {}
        for scope in ("", namespace):
            for facet in ("any", "kind", "name", "label", "pod", "role", "namespace", "use"):
                if buckets := self._index.get((scope, facet)):
                    values = _values(facet, selected, roles, labels, self._prefix_lengths)
                    for value in {value for value in values if value in buckets}:
                        for overlay in buckets.get(value, ()):
                            found[overlay.key] = overlay
        return [found[key] for key in sorted(found)]

    def _remove(self, key: OverlayKey) -> None:
        self._unindex(key)
        self._forget_as_a_canary(key)
        self._overlays.pop(key, None)
        self._setting_fields.get(key[0], {}).pop(key, None)
        self._place_canaries_anew(key)

    def _forget_as_a_canary(self, key: OverlayKey) -> None:
        if (old := self._overlays.get(key)) and old.version.replaces:
            self._canaries[old.slot_key] -= {key}
            if not self._canaries[old.slot_key]:
                del self._canaries[old.slot_key]

    def _place_canaries_anew(self, replaced: OverlayKey) -> None:
        for key in self.canaries(replaced):
            self._put(self.placed(self._overlays[key]))

    def _bucket(self, key: OverlayKey, token: Token) -> tuple[Overlay, ...]:
        return self._index.get((key[0], token[0]), {}).get(token[1], ())

    def _unindex(self, key: OverlayKey, keep: Iterable[Token] = ()) -> None:
        for facet, value in set(self._tokens.pop(key, ())).difference(keep):
            buckets = self._index[key[0], facet]
            buckets[value] = tuple(other for other in buckets[value] if other.key != key)
            if not buckets[value]:
                del buckets[value]


def _alternatives(overlay: Overlay) -> list[list[Token]]:
    """Returns lists of tokens. A workload that the overlay reaches has a token from each list."""
    if overlay.opt_in:
        return [[("use", overlay.version.name)]]
    content = overlay.version.content
    found = [
        *_label_tokens("label", overlay.labels),
        *_label_tokens("pod", content.pod_selector),
        *_label_tokens("namespace", overlay.namespaces),
    ]
    if overlay.names and all(prefixes := _prefixes(overlay.names)):
        found.append([("name", prefix) for prefix in prefixes])
    if all(patch.names for patch in content.patches):
        names = [n for p in content.patches if p.names for n in _prefixes(p.names)]
        if all(names):
            found.append([("role", name) for name in names])
    if overlay.kinds and EVERY_KIND not in overlay.kinds and not found:
        found.append([("kind", kind) for kind in overlay.kinds])
    return found or [[_ANY]]


def _label_tokens(facet: str, selector: LabelMatcher) -> Iterator[list[Token]]:
    for wanted in selector.requirements:
        if not wanted.negated:
            pairs: list[Token] = [(facet, (wanted.key, value)) for value in wanted.values or ()]
            yield pairs or [(facet, wanted.key)]


def _prefixes(globs: Globs) -> list[str]:
    return [_WILDCARD.split(pattern, maxsplit=1)[0] for pattern in globs.patterns]


def _values(
    facet: str,
    selected: SelectorInput,
    roles: Iterable[Target],
    namespace_labels: Mapping[str, str],
    prefix_lengths: frozenset[int],
) -> Iterable[object]:
    if facet == "any":
        return [""]
    if facet == "kind":
        return [selected.kind]
    if facet == "use":
        return (it.removeprefix(CLUSTER_PREFIX) for it in presets_named(selected))
    if facet in ("name", "role"):
        role_names = {name for target in roles for name in target.names}
        names = [selected.name] if facet == "name" else role_names
        return (name[:length] for name in names for length in prefix_lengths)
    if facet == "pod":
        maps = [dict(target.pod_labels) for target in roles]
    else:
        maps = [dict(selected.labels if facet == "label" else namespace_labels)]
    return {value for labels in maps for value in (*labels, *labels.items())}
