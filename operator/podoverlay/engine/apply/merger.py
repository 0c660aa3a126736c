"""Merges sets of overlays into a whole workload, leaving out those that would break it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from podoverlay.engine.apply.budget import (
    ANNOTATIONS_TOO_LARGE,
    EDIT_BYTES,
    NO_ROOM,
    OBJECT_TOO_LARGE,
    TOO_MANY_BYTES,
    TOO_MANY_EXPRESSIONS,
    Excess,
    Room,
    annotation_bytes,
    beyond,
    beyond_expression_limit,
    first_to_yield,
    patch_costs,
    rank,
)
from podoverlay.engine.apply.culprits import FEW, find_culprits, weakest_until_sound
from podoverlay.engine.apply.field_clashes import FieldClashes
from podoverlay.engine.apply.host_access import SIDE_DOOR, loosens, suspects, untrusted, whole_pod
from podoverlay.engine.apply.merged import MergedTarget, MergedWorkload, pod_state
from podoverlay.engine.apply.role_cache import AlikeRoles
from podoverlay.engine.compute.evaluate import ComputationFailed
from podoverlay.engine.compute.inputs import RoleInputs
from podoverlay.engine.compute.patches import EXPRESSION_FAILED, Computation
from podoverlay.engine.context import Context
from podoverlay.engine.record.model import UNTOUCHED, TargetResult
from podoverlay.engine.select.match import patches_for
from podoverlay.kinds.hooks import WOULD_BREAK, Reason
from podoverlay.kinds.workload import Workload
from podoverlay.limits import ANNOTATION_BYTES, PATCH_BYTES
from podoverlay.merge.draft import Draft
from podoverlay.merge.edits import EditFinder
from podoverlay.merge.faults import FaultFinder, TemplateFault
from podoverlay.merge.patching import MatchedPatches, merge_target, merging_order
from podoverlay.merge.side_doors import added_loosenings, has_added_host_access, side_doors
from podoverlay.merge.target import Target
from podoverlay.merge.walker import OverLimit
from podoverlay.schema.validity.checks import FaultKind
from podoverlay.spec.content import OverlayVersion
from podoverlay.spec.patch import Patch
from podoverlay.tree import Json

# One merge has this many trials for the overlays that it left out.
_SECOND_CHANCES = 16
# Among many overlays, one merge searches for the cause of a fault this many times.
_SEARCHES = 10

_Matches = dict[str, list[MatchedPatches]]


class _Reach(NamedTuple):
    """By target, the patches of one overlay that reach it. Or why they can't be worked out."""

    patches: dict[str, tuple[Patch, ...]]
    failure: str = ""


class WorkloadMerger:
    """Serves one run on one workload. Each overlay is matched against the targets once, and a trial
    merges again only the targets whose patches differ from the merge that it starts from."""

    def __init__(self, base: Workload, context: Context) -> None:
        self.base, self.context = base, context
        self._finder, self._edits = FaultFinder(context.schema), EditFinder()
        self._clashes = FieldClashes(self._finder, context)
        self._last_result = UNTOUCHED
        self._reaches: dict[object, _Reach] = {}
        self._role_inputs: dict[Target, RoleInputs] = {}
        self._searches = 0
        self._room: Room | None = None
        # By the key of a pod, the sidecars that run in it.
        self._sidecars: dict[str, list[Target]] = {}
        for target in base.targets.values():
            if target.runs and (host := target.rules.joins) in base.targets:
                self._sidecars.setdefault(str(host), []).append(target)
        # For each of those and its pod, the keys of them all.
        self._in_one_pod: dict[str, tuple[str, ...]] = {}
        for host, sidecars in self._sidecars.items():
            keys = (host, *(each.key for each in sidecars))
            self._in_one_pod |= dict.fromkeys(keys, keys)
        # What the workload has already: its recorded overlays, and the targets that stand.
        self._recorded: Collection[OverlayVersion] = ()
        self._standing: Mapping[str, Json] = {}

    def reach(self, version: OverlayVersion) -> dict[str, tuple[Patch, ...]]:
        """By target, the overlay's patches that reach it."""
        return self._reach(version).patches

    def failure(self, version: OverlayVersion) -> str:
        """Why its expressions leave it out of this workload. Empty if they don't."""
        return self._reach(version).failure if version.content.is_computed else ""

    def _reach(self, version: OverlayVersion) -> _Reach:
        if (known := self._reaches.get(likeness := _likeness(version))) is None:
            self.context.checkpoint()
            self._finder.trust(version.content.sound_parts)
            known = self._reaches[likeness] = self._reach_among(version, self.base.targets.values())
        return known

    def _reach_among(self, version: OverlayVersion, targets: Iterable[Target]) -> _Reach:
        if not version.content.is_computed:
            found = ((it.key, patches_for(version, it, self.context.owner)) for it in targets)
            return _Reach({key: patches for key, patches in found if patches})
        patches_of = Computation(version, self.context, self._role_inputs).patches
        try:
            return _Reach({it.key: some for it in targets if (some := patches_of(it))})
        except ComputationFailed as error:
            return _Reach({}, str(error))

    def replay(
        self, recorded: Sequence[OverlayVersion], standing: Mapping[str, Json]
    ) -> MergedWorkload:
        """Repeats recorded overlays. `standing` has the stored values of the targets that the
        author left alone. Those are not judged again, and keep any fault while its causes stay."""
        self._recorded, self._standing = set(recorded), standing
        merged = MergedWorkload(self.base, {each.id: each for each in merging_order(recorded)})
        return self._settle(merged, {}, unjudged=standing.keys())

    def merge(
        self, versions: Iterable[OverlayVersion], start: MergedWorkload | None = None
    ) -> MergedWorkload:
        """All of these overlays but those that would make a pod invalid, or pass a limit."""
        merged = MergedWorkload(self.base, {each.id: each for each in merging_order(versions)})
        return self._settle(merged, start.targets if start else {}, unjudged=())

    def faults_of_change(
        self, before: Mapping[str, Json], after: Mapping[str, Json]
    ) -> Iterator[tuple[str, TemplateFault]]:
        """The targets that break if some of the values in `before` become those in `after`."""
        both = {**before, **after}
        for target in self.pods_touched_by(after):
            old, new = (pod_state(self.base, target, it.__getitem__) for it in (before, both))
            if faults := self._finder.added(target, new, old):
                yield target.key, min(faults, key=str)

    def pods_touched_by(self, changed: Iterable[str]) -> list[Target]:
        """The changed targets, and the sidecars that run in their pods."""
        found = (
            each
            for key in changed
            for each in (self.base.targets[key], *self._sidecars.get(key, ()))
        )
        return list(dict.fromkeys(found))

    def _settle(
        self, merged: MergedWorkload, known: Mapping[str, MergedTarget], unjudged: Collection[str]
    ) -> MergedWorkload:
        self._searches = 0
        for version in beyond_expression_limit(merged.versions.values()):
            _leave_out(merged, version, TOO_MANY_EXPRESSIONS)
        for version in list(merged.versions.values()):
            if failure := self.failure(version):
                _leave_out(merged, version, failure, EXPRESSION_FAILED)
        candidates, matches = dict(merged.versions), self._matches(merged.versions.values())
        sizes = self._costs(merged) if len(unjudged) < len(self.base.targets) else {}
        for version in beyond(PATCH_BYTES, sizes):
            _leave_out(merged, version, TOO_MANY_BYTES)
        tried = last = list(merged.versions.values())
        while not self._sweep(merged, known, unjudged, matches):
            known = {**known, **merged.targets}
            last, tried = tried, list(merged.versions.values())
        if not (dropped := [candidates[it] for it in merged.left_out if it in candidates]):
            return merged
        room = PATCH_BYTES
        if merged.left_out[dropped[-1].id].message in NO_ROOM and sizes:
            room = sum(map(sizes.__getitem__, last)) - 1
        # One may have been left out for another that went later, or by an estimate. That can't be
        # so for the last to go, if it went alone.
        if len(last) - len(tried) <= 1:
            dropped.pop()

        def with_more(start: MergedWorkload, more: list[OverlayVersion]) -> MergedWorkload | None:
            versions = merging_order([*start.versions.values(), *more])
            trial = MergedWorkload(self.base, {each.id: each for each in versions})
            may_fit = sum(sizes.get(it, 0) for it in versions) <= room
            fits = may_fit and self._sweep(trial, start.targets, unjudged, matches, gives_up=True)
            return trial if fits else None

        return _with_second_chances(merged, dropped, with_more)

    def _sweep(
        self,
        merged: MergedWorkload,
        known: Mapping[str, MergedTarget],
        unjudged: Collection[str],
        offered: _Matches,
        gives_up: bool = False,
    ) -> bool:
        """Merges each target in turn. False if it had to leave an overlay out, which the targets
        before that one still hold."""
        count, edit_bytes, merged.targets = len(merged.versions), 0, {}
        alike = AlikeRoles()

        def matches_on(key: str) -> list[MatchedPatches]:
            return [each for each in offered.get(key, ()) if each.version.id in merged.versions]

        for done, (key, target) in enumerate(self.base.targets.items(), start=1):
            keys, judges = self._in_one_pod.get(key) or (key,), key not in unjudged
            if offered.keys().isdisjoint(keys) and known.keys().isdisjoint(keys):
                continue
            matches = {each: matches_on(each) for each in keys}
            if matches == {each: known[each].matches if each in known else [] for each in keys}:
                if key in known:
                    merged.targets[key] = known[key]
            elif len(keys) == 1 and (twin := alike.merged_like(target, matches[key], judges)):
                self.context.checkpoint()
                merged.targets[key] = twin
            else:
                draft, faults = self._merged(target, matches, judges)
                is_a_model = len(keys) == 1 and not faults
                while (faults := self._new_faults(target, matches, draft, faults)) or not draft:
                    if gives_up:
                        return False
                    doors = {it for it in faults if it.kind is FaultKind.HOST_ACCESS}
                    for version, why in self._culprits(target, matches, doors or faults):
                        _leave_out(merged, version, why, SIDE_DOOR if doors else WOULD_BREAK)
                    matches = {each: matches_on(each) for each in keys}
                    draft, faults = self._merged(target, matches, judges)
                if matches[key]:
                    merged.targets[key] = self._with_its_edit(draft, matches[key])
                    if is_a_model:
                        alike.remember(merged.targets[key], judges)
            edit_bytes += len(merged.result(key).edit_json)
            if edit_bytes > EDIT_BYTES and key not in unjudged:
                share = 1 - done / len(self.base.targets)
                self._shrink(merged, Excess(OBJECT_TOO_LARGE, share))
                return False
        if len(merged.versions) < count:
            return False
        if self.base.scope and (clash := self._clashes.culprit(merged, unjudged)):
            _leave_out(merged, clash[0], clash[1].message, clash[1].name)
            return False
        if merged.versions and len(unjudged) < len(self.base.targets):
            self._room = self._room or Room(self.base)
            if excess := self._room.excess(merged):
                self._shrink(merged, excess)
                return False
        return True

    def _shrink(self, merged: MergedWorkload, excess: Excess) -> None:
        estimates = self._costs(merged)
        weights = {
            it: estimates.get(it, 0) + len(it.content.json) + len(it.inputs)
            for it in merged.versions.values()
        }
        for each in merged.targets.values():
            for overlay, size in each.notes.repeated_bytes:
                if overlay in merged.versions:
                    weights[merged.versions[overlay]] += size
        for version in first_to_yield(weights, excess.share):
            _leave_out(merged, version, excess.why)

    def _costs(self, merged: MergedWorkload) -> dict[OverlayVersion, int]:
        return patch_costs(self.base, {it: self.reach(it) for it in merged.versions.values()})

    def _matches(self, versions: Iterable[OverlayVersion]) -> _Matches:
        matches: _Matches = {}
        for version in versions:
            for key, patches in self.reach(version).items():
                matches.setdefault(key, []).append(MatchedPatches(version, patches))
        return matches

    def _with_its_edit(self, draft: Draft, matches: list[MatchedPatches]) -> MergedTarget:
        target = draft.target
        node = target.node(self.context.schema)
        edit = self._edits.diff(target.value, draft.value, node, target.key)
        # Most roles share the edit of the one before them.
        if edit != self._last_result.edit:
            self._last_result = TargetResult.of(edit)
        return MergedTarget(target, matches, draft.value, self._last_result, draft.notes)

    def _new_faults(
        self, target: Target, matches: _Matches, draft: Draft | None, faults: set[TemplateFault]
    ) -> set[TemplateFault]:
        """Of those that `_merged` found. `matches` also covers what shares the target's pod."""
        if draft and faults and target.key in self._standing:
            recorded = {
                key: [each for each in some if each.version in self._recorded]
                for key, some in matches.items()
            }
            stored = pod_state(self.base, target, self._stored_value)
            there = self._finder.all(target, stored)
            earlier = self._merged(target, recorded)[1]
            faults -= {it for it in earlier if it in there or it.kind is FaultKind.HOST_ACCESS}
        return faults

    def _stored_value(self, key: str) -> Json:
        return self._standing.get(key, self.base.targets[key].value)

    def _merged(
        self, target: Target, matches: _Matches, checks: bool = True
    ) -> tuple[Draft | None, set[TemplateFault]]:
        host = self.base.targets.get(target.rules.joins) if target.rules.joins else None
        try:
            draft = self._draft(target, matches)
            # A sidecar can also break when its pod loses a volume.
            mounts = host and target.runs and draft.value.get("volumeMounts")
            if not checks or (draft.value is target.value and not mounts):
                return draft, set()
            values = {target.key: draft.value}
            if host:
                values[host.key] = self._draft(host, matches).value
            doors = self._side_doors(matches, values)
        except OverLimit as error:
            return None, {TemplateFault("", str(error), FaultKind.OVER_LIMIT)}
        before = pod_state(self.base, target, lambda key: self.base.targets[key].value)
        faults = doors | self._finder.added(
            target, pod_state(self.base, target, values.__getitem__), before
        )
        grew = draft.value.get("metadata") is not target.value.get("metadata")
        if grew and annotation_bytes(draft.value) > ANNOTATION_BYTES:
            faults.add(TemplateFault("", ANNOTATIONS_TOO_LARGE))
        return draft, faults

    def _side_doors(self, matches: _Matches, values: Mapping[str, Json]) -> set[TemplateFault]:
        """`values` has a target as it is merged, and the pod that it joins."""
        if not (possible := suspects(matches, self.context)):
            return set()
        targets = [self.base.targets[key] for key in values]
        own, is_a_pod = targets[0].key, not targets[0].fields
        authored, merged = (whole_pod(targets, it) if is_a_pod else {} for it in (None, values))
        has_access = has_added_host_access(authored, merged)
        risky = {
            it.version
            for it in possible
            if has_access or loosens(it) or (is_a_pod and _removes(it.version))
        }
        # Looking through their computed values is slow, so this comes last.
        if not risky or risky.isdisjoint(tenants := untrusted(matches, self.context)):
            return set()
        others = {
            k: [it for it in some if it.version not in tenants] for k, some in matches.items()
        }
        platform = {it.key: self._draft(it, others).value for it in targets}
        doors = side_doors(authored, whole_pod(targets, platform), merged) if is_a_pod else ()
        return {*doors, *added_loosenings(platform[own], values[own])}

    def has_a_side_door(self, merged: MergedWorkload) -> bool:
        """For a replayed workload, whose standing targets were not judged."""
        for key, each in merged.targets.items():
            keys = self._in_one_pod.get(key) or (key,)
            matches = {it: merged.targets[it].matches for it in keys if it in merged.targets}
            host = each.target.rules.joins if len(keys) > 1 else None
            values = {it: merged.value(it) for it in filter(None, (key, host))}
            if self._side_doors(matches, values):
                return True
        return False

    def _draft(self, target: Target, matches: _Matches) -> Draft:
        mounts = [
            mount.get("name")
            for sidecar in self._sidecars.get(target.key, ())
            for mount in self._draft(sidecar, matches).value.get("volumeMounts") or ()
        ]
        schema, checkpoint = self.context.schema, self.context.checkpoint
        return merge_target(target, matches.get(target.key, ()), schema, mounts, checkpoint)

    def _culprits(
        self, target: Target, matches: _Matches, faults: set[TemplateFault]
    ) -> list[tuple[OverlayVersion, str]]:
        targets = [self.base.targets[key] for key in matches]

        accused = dict.fromkeys(each.version for some in matches.values() for each in some)
        bystanders: list[OverlayVersion] = []
        if any(fault.kind is FaultKind.HOST_ACCESS for fault in faults):
            tenants = untrusted(matches, self.context)
            bystanders = [version for version in accused if version not in tenants]
            accused = {version: None for version in accused if version in tenants}

        def faults_with(versions: Iterable[OverlayVersion]) -> set[TemplateFault]:
            some: _Matches = {key: [] for key in matches}
            for version in merging_order([*versions, *bystanders]):
                reach = self._reaches.get(_likeness(version)) or self._reach_among(version, targets)
                for key in some.keys() & reach.patches.keys():
                    some[key].append(MatchedPatches(version, reach.patches[key]))
            return self._new_faults(target, some, *self._merged(target, some))

        self._searches += len(accused) > FEW
        if self._searches > _SEARCHES and len(accused) > FEW:
            return weakest_until_sound(target, list(accused), faults_with, self.context)
        on_target = {it: self.reach(it).get(target.key, ()) for it in accused}
        return find_culprits(target, on_target, faults, faults_with, self.context)


def _with_second_chances(
    merged: MergedWorkload,
    dropped: list[OverlayVersion],
    with_more: Callable[[MergedWorkload, list[OverlayVersion]], MergedWorkload | None],
) -> MergedWorkload:
    """Tries them together, and then in halves, of which that of higher rank goes first."""
    groups = [sorted(dropped, key=rank)]
    for _ in range(_SECOND_CHANCES):
        if not groups or not (group := groups.pop()):
            break
        if trial := with_more(merged, group):
            trial.left_out = {
                k: why for k, why in merged.left_out.items() if k not in trial.versions
            }
            merged = trial
        elif half := len(group) // 2:
            groups += group[:half], group[half:]
    return merged


def _likeness(version: OverlayVersion) -> object:
    """No two overlays share their content, so that also says whose it is."""
    return version.content, version.inputs, version.only_roles, version.first_rules_on


def _removes(version: OverlayVersion) -> bool:
    return any(patch.remove for patch in version.content.patches)


def _leave_out(
    merged: MergedWorkload, version: OverlayVersion, why: str, reason: str = WOULD_BREAK
) -> None:
    del merged.versions[version.id]
    merged.left_out[version.id] = Reason(reason, why)
