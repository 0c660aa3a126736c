"""An upgrade alone changes no template, so what the first release merged, or left out, stands until
the overlay or the role is edited. This finds where today's rules would differ."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from podoverlay.engine.apply.merged import MergedWorkload
from podoverlay.engine.apply.merger import WorkloadMerger
from podoverlay.engine.apply.previews import changes_between
from podoverlay.errors import abridge
from podoverlay.kinds.hooks import Reason
from podoverlay.merge.target import Target, containers_of
from podoverlay.schema.equality import same
from podoverlay.spec.content import OverlayVersion
from podoverlay.tree import Json, dig

OUTDATED = "Outdated"
CURE = "an upgrade changes no template, so this stands until the overlay or the role is edited"
LEFT_OUT = Reason(OUTDATED, f"an earlier release left it out, and today's would not; {CURE}")


def under_todays_rules_where_alike(
    versions: Sequence[OverlayVersion], standing: Mapping[str, Json], merger: WorkloadMerger
) -> list[OverlayVersion]:
    """The first release's rules are kept only for unedited targets that need them."""
    marked = {key for version in versions for key in version.first_rules_on if key in standing}
    if not any(version.first_rules_on for version in versions):
        return list(versions)
    plain = list(map(_under_todays_rules, versions))
    today, targets, schema = merger.merge(plain), merger.base.targets, merger.context.schema
    differing = frozenset(
        key
        for key in marked
        if today.left_out or not same(today.value(key), standing[key], targets[key].node(schema))
    )
    return [replace(each, first_rules_on=each.first_rules_on & differing) for each in versions]


def outdated_by_first_rules(
    current: MergedWorkload, merger: WorkloadMerger
) -> Iterator[tuple[str, Reason]]:
    """The carried overlays that today's rules would merge otherwise."""
    for version in current.versions.values():
        if version.first_rules_on:
            versions = current.versions | {version.id: _under_todays_rules(version)}
            today = merger.merge(versions.values(), start=current)
            keys = abridge(change.target.key for change in changes_between(current, today))
            if why := today.left_out.get(version.id):
                yield version.id, left_out_today(why)
            elif keys:
                yield version.id, Reason(OUTDATED, f"today's rules would change {keys}; {CURE}")


def left_out_today(why: Reason) -> Reason:
    return Reason(OUTDATED, f"it would be left out today: {why.message}; {CURE}")


def was_left_out(version: OverlayVersion, current: MergedWorkload, merger: WorkloadMerger) -> bool:
    """Whether the first release, which moved one overlay at a time, would have kept it away."""
    as_then = replace(version, first_rules_on=frozenset(merger.base.targets))
    if not merger.reach(as_then):
        return True
    trial = merger.merge([*current.versions.values(), as_then], start=current)
    return version.id in trial.left_out or any(
        set(_former_faults(target, after)) - set(_former_faults(target, before))
        for target, before, after in changes_between(current, trial)
    )


def _under_todays_rules(version: OverlayVersion) -> OverlayVersion:
    return replace(version, first_rules_on=frozenset())


def _former_faults(target: Target, value: Json) -> Iterator[object]:
    """What it took for faults: a port name that two containers share, and a mount of a volume that
    KubeRay adds for TLS, tokens, storage or history."""
    containers = list(containers_of(target.as_pod(value)))
    ports = Counter(port.get("name") for each in containers for port in each.get("ports") or ())
    yield from (("port", name) for name, count in ports.items() if name and count > 1)
    unknown = {name for name, path in target.rules.added_volumes if path is None}
    if target.key != "head":
        unknown.update(target.rules.sidecar_volumes)
    unknown -= {volume.get("name") for volume in dig(value, "spec", "volumes") or ()}
    mounts = (mount.get("name") for each in containers for mount in each.get("volumeMounts") or ())
    yield from (("mount", name) for name in mounts if name in unknown)
