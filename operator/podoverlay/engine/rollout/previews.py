"""What one overlay would change, without merging all the others again."""

from collections.abc import Iterable, Iterator

from podoverlay.engine.merging.culprits import FEW
from podoverlay.engine.merging.merged import changes_between
from podoverlay.engine.merging.merger import WorkloadMerger
from podoverlay.kinds.hooks import TargetChange
from podoverlay.merge.target import containers_of
from podoverlay.schema.containers import CONTAINER_LISTS
from podoverlay.spec.content import OverlayContent
from podoverlay.spec.paths import FIELD_PARTS
from podoverlay.spec.version import OverlayVersion
from podoverlay.tree import Json

# Lists whose entries are set one by one, with the field that tells them apart.
_KEYS = {
    **dict.fromkeys(("env", "volumes", "imagePullSecrets", *CONTAINER_LISTS), "name"),
    "volumeMounts": "mountPath",
    "tolerations": "key",
}
_MAPS = ("labels", "annotations", "nodeSelector")
_ANYTHING = ("",)

_Field = tuple[object, ...]


class Previews:
    """Tries an overlay among its neighbours: those recorded overlays that set any field it sets."""

    def __init__(self, merger: WorkloadMerger, recorded: Iterable[OverlayVersion]) -> None:
        self._merger, self._recorded = merger, {version.id: version for version in recorded}
        self._by_field: dict[_Field, list[OverlayVersion]] = {}
        for version in self._recorded.values():
            for each in set(_fields(version.content)):
                self._by_field.setdefault(each, []).append(version)

    def changes(self, overlay: str, new: OverlayVersion | None) -> list[TargetChange] | None:
        """Returns what a new version changes, or None if only a full trial can tell: it has many
        neighbours, or needs an overlay that is not one."""
        old = self._recorded.get(overlay)
        fields = {each for version in (old, new) if version for each in _fields(version.content)}
        crowds = [self._by_field.get(each, ()) for each in (*fields, _ANYTHING)]
        if _ANYTHING in fields or any(len(crowd) > FEW for crowd in crowds):
            return None
        near = {version for crowd in crowds for version in crowd if version is not old}
        before, after = (self._merger.merge([*near, it] if it else near) for it in (old, new))
        return None if before.left_out or after.left_out else changes_between(before, after)


def _fields(content: OverlayContent) -> Iterator[_Field]:
    """Yields the fields that an overlay sets, in whichever role or container."""
    for patch in content.patches:
        if content.reads or patch.remove or patch.resets or patch.computed:
            yield _ANYTHING
        if patch.sets_fields:
            yield FIELD_PARTS
        parts = (patch.main_container, patch.all_containers, *containers_of(patch.template))
        for part in (*patch.template.values(), *parts):
            yield from _fields_in(part)


def _fields_in(part: Json) -> Iterator[_Field]:
    for name, value in part.items():
        if name in _KEYS:
            yield from ((name, entry.get(_KEYS[name])) for entry in value)
        elif name in _MAPS:
            yield from ((name, key) for key in value)
        elif name != "name":
            yield (name,)
