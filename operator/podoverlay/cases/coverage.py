"""Finds the overlays, and the entries in them, that no case reaches."""

from collections.abc import Iterator, Sequence

from podoverlay.cases.subjects import Subject
from podoverlay.engine import Result
from podoverlay.errors import Problem
from podoverlay.files.manifests import Manifest
from podoverlay.plan.inputs import Inputs
from podoverlay.spec.overlay import OverlayKey, key_of
from podoverlay.tree import Location

# An overlay's file and key.
_Written = tuple[str, OverlayKey]


class Coverage:
    """Is shown every case of a run, since one file's cases may reach another's overlays."""

    def __init__(self) -> None:
        self._overlays: dict[_Written, tuple[Manifest, Sequence[Location]]] = {}
        self._reached: dict[_Written, set[Location]] = {}

    def add(self, inputs: Inputs, subjects: Sequence[Subject]) -> None:
        for overlay in inputs.index:
            manifest = inputs.proposed[overlay.key]
            self._overlays[manifest.source, overlay.key] = (
                manifest,
                overlay.version.content.locations,
            )
        for subject in subjects:
            namespace = inputs.namespace_of(subject.written)
            for name, place in (it for _, each in subject.admitted for it in _reached(each)):
                if own := inputs.proposed.get(key := key_of(name, namespace)):
                    self._reached.setdefault((own.source, key), set()).add(place)

    def unreached(self) -> Iterator[str]:
        for written, (manifest, places) in self._overlays.items():
            if (reached := self._reached.get(written)) is None:
                yield manifest.describe(Problem((), "no case reaches this overlay"))
            else:
                entries = (it for it in places if it not in reached and it != ("spec",))
                yield from (
                    manifest.describe(Problem(it, "no case reaches this entry")) for it in entries
                )


def _reached(result: Result) -> Iterator[tuple[str, Location]]:
    """Yields each overlay that has had its say, with the places of the patches that were merged."""
    yield from ((overlay, ()) for overlay in result.outcomes)
    for each in result.merged.targets.values() if result.merged else ():
        for version, patches in each.matches:
            if places := version.content.locations:
                yield from ((version.id, places[it.number]) for it in patches)
