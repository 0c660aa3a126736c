"""What there is to say of an overlay's `replaces`."""

from collections.abc import Iterator, Mapping

from podoverlay.engine import OverlayIndex
from podoverlay.errors import Problem, nearest
from podoverlay.spec.overlay import REPLACES, Overlay, key_of
from podoverlay.spec.version import CLUSTER_PREFIX, OverlayVersion


def why_it_replaces_nothing(
    canary: Overlay, index: OverlayIndex, namespace_labels: Mapping[str, str], hint: str = ""
) -> Problem | None:
    """Returns why a canary that is not stalled reaches nothing. What it replaces may be yet to
    come, or to be mended."""
    name, replaced = canary.version.replaces, canary.replaced
    if not name or canary.mismatch or (replaced and not replaced.stall(namespace_labels)):
        return None
    if replaced or index.is_invalid(canary.slot_key):
        return Problem(REPLACES, f"{name} is stalled, so this overlay reaches nothing")
    peers = (it for it in index if it.namespace == canary.namespace and it.id != canary.id)
    if canary.namespace and index.get(key_of(CLUSTER_PREFIX + name, "")):
        hint = f"; only a cluster overlay can replace {CLUSTER_PREFIX}{name}"
    elif close := nearest(name, (it.version.name for it in peers)):
        hint = f'; did you mean "{close}"?'
    where = f"in namespace {canary.namespace}" if canary.namespace else "among cluster overlays"
    return Problem(REPLACES, f"there is no {name} {where}, so this overlay reaches nothing{hint}")


def replacing_warnings(
    overlay: Overlay, index: OverlayIndex, namespace_labels: Mapping[str, str], hint: str = ""
) -> Iterator[Problem]:
    """Yields the warnings about an overlay's `replaces`. Git may apply a pair in any order, so
    nothing that depends on another overlay is refused. `hint` is for a name that nothing is near
    to."""
    if overlay.mismatch:
        yield Problem(REPLACES, f"this overlay is stalled: {overlay.mismatch.message}")
    if nothing := why_it_replaces_nothing(overlay, index, namespace_labels, hint):
        yield nothing
    if overlay.replaced:
        yield from _other_roles(overlay.as_written.version, overlay.replaced.version)


def _other_roles(canary: OverlayVersion, replaced: OverlayVersion) -> Iterator[Problem]:
    """Yields a warning if it reaches more roles than the other. A canary takes the other's
    podSelector along, but not its `when`."""
    own, theirs, name = canary.content.body, replaced.content.body, replaced.name
    if theirs.get("when") and not own.get("when"):
        yield Problem(
            ("spec", "when"),
            f"this overlay does not inherit the `when` of {name}, so it patches every role of "
            "a workload that it reaches; copy the condition here to patch the same roles",
        )
