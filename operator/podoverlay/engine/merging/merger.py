"""Merges sets of overlays into a whole workload, leaving out those that would break it."""

import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from podoverlay.engine.compute.composer import Composer, CompositionFailed, Offered, depending
from podoverlay.engine.compute.patches import EXPRESSION_FAILED
from podoverlay.engine.context import Context
from podoverlay.engine.merging.budget import (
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
from podoverlay.engine.merging.culprits import FEW, find_culprits, weakest_until_sound
from podoverlay.engine.merging.field_clashes import FieldClashes
from podoverlay.engine.merging.host_access import (
    SIDE_DOOR,
    loosens,
    sparing_tenants_containers,
    suspects,
    untrusted,
    whole_pod,
)
from podoverlay.engine.merging.merged import MergedTarget, MergedWorkload, pod_state
from podoverlay.engine.merging.role_cache import RoleCache
from podoverlay.engine.record.model import UNTOUCHED, TargetRecord
from podoverlay.kinds.hooks import WOULD_BREAK, Reason
from podoverlay.kinds.workload import Workload
from podoverlay.limits import ANNOTATION_BYTES, PATCH_BYTES
from podoverlay.merge.added import MatchedPatches
from podoverlay.merge.draft import Draft
from podoverlay.merge.edits import EditFinder
from podoverlay.merge.faults import FaultFinder, TemplateFault
from podoverlay.merge.patching import merge_target, merging_order
from podoverlay.merge.side_doors import added_loosenings, has_added_host_access, side_doors
from podoverlay.merge.target import ROLE_SPEC_SUFFIX, WORKLOAD_KEY, Target
from podoverlay.merge.walker import OverLimit
from podoverlay.schema.list_keys import LIST_KEYS
from podoverlay.schema.pod_security import enforced_level
from podoverlay.schema.validity.checks import FaultKind
from podoverlay.spec.patch import Patch
from podoverlay.spec.version import OverlayVersion
from podoverlay.tree import Json

# One merge has this many trials for the overlays that it left out.
_SECOND_CHANCES = 16
# Among many overlays, one merge searches for the cause of a fault this many times.
_SEARCHES = 10

_Matches = dict[str, list[MatchedPatches]]


class _Offer(NamedTuple):
    """By target, the overlays of one merge, with their patches as they are on the original."""

    matches: _Matches
    # Those that are to be worked out again beside the others. They are listed wherever they may
    # reach, even with no patch.
    depending: Collection[OverlayVersion]


class WorkloadMerger:
    """Serves one run on one workload. Each overlay is matched against the targets once, and a trial
    merges again only the targets whose patches differ from the merge that it starts from."""

    def __init__(self, original: Workload, context: Context) -> None:
        self.original, self.context = original, context
        keyed_lists = context.field_schema(original.kind).get(LIST_KEYS, ())
        level = enforced_level(context.namespace_labels, context.schema)
        self._finder, self._edits = FaultFinder(context.schema, keyed_lists, level), EditFinder()
        self._circumstances = context.schema, tuple(keyed_lists), level, context.allows_host_access
        self._clashes = FieldClashes(self._finder, context)
        self._last_result = UNTOUCHED
        self._composer = Composer(original.targets.values(), context)
        self._searches = 0
        self._room: Room | None = None
        # By the key of a pod, the sidecars that run in it.
        self._sidecars: dict[str, list[Target]] = {}
        for target in original.targets.values():
            if target.runs and (host := target.rules.joins) in original.targets:
                self._sidecars.setdefault(str(host), []).append(target)
        # For each of those and its pod, the keys of them all.
        self._in_one_pod: dict[str, tuple[str, ...]] = {}
        for host, sidecars in self._sidecars.items():
            keys = (host, *(each.key for each in sidecars))
            self._in_one_pod |= dict.fromkeys(keys, keys)
        # What the workload has already: its recorded overlays, and the targets that stand.
        self._recorded: Collection[OverlayVersion] = ()
        self._unchanged: Mapping[str, Json] = {}

    def reach(self, version: OverlayVersion) -> dict[str, tuple[Patch, ...]]:
        """Returns by target the overlay's patches that reach it, with no other overlay there."""
        if not version.newer:
            return self._composer.reach(version).patches
        return {key: match.patches for key, match in self._matches_of(version).items()}

    def may_reach(self, version: OverlayVersion) -> bool:
        """Returns whether it would reach a target if all of its conditions held."""
        return any(True for _ in self._composer.may_reach(version))

    def keeps_a_role(self, replaced: OverlayVersion, canary: OverlayVersion) -> bool:
        """Returns whether an overlay stays on a role, since its canary does not reach that."""
        return not self.reach(replaced).keys() <= self._parts_of_roles(self.reach(canary))

    def _parts_of_roles(self, keys: Iterable[str]) -> set[str]:
        """Returns the keys of the workload's own fields, and of all parts of these roles."""
        targets = self.original.targets.items()
        roles = {key: it.rules.joins or key.removesuffix(ROLE_SPEC_SUFFIX) for key, it in targets}
        reached = {WORKLOAD_KEY, *map(roles.get, keys)}
        return {key for key, role in roles.items() if role in reached}

    def failure(self, version: OverlayVersion) -> str:
        """Returns why its expressions fail on the original. Empty if they don't."""
        computed = (it for it in (version, *version.newer) if it.content.is_computed)
        return next(filter(None, (self._composer.reach(it).failure for it in computed)), "")

    def on_top_of(
        self, recorded: Iterable[OverlayVersion], unchanged: Mapping[str, Json]
    ) -> "WorkloadMerger":
        """Returns a merger for a workload that has these overlays. `unchanged` has the stored
        values of the targets that the author left alone, which keep any fault while its causes
        stay."""
        merger = copy.copy(self)
        merger._recorded = {it for each in recorded for it in (each, *each.newer)}
        merger._unchanged = unchanged
        return merger

    def replay(
        self, recorded: Sequence[OverlayVersion], unchanged: Mapping[str, Json]
    ) -> MergedWorkload:
        """Returns the merge of the recorded overlays. The `unchanged` targets are not judged
        again."""
        merged = MergedWorkload(self.original, {each.id: each for each in merging_order(recorded)})
        merger = self.on_top_of(recorded, unchanged)
        return merger._without_idle(merger._fit(merged, {}, unjudged=unchanged.keys()))

    def merge(
        self, versions: Iterable[OverlayVersion], start: MergedWorkload | None = None
    ) -> MergedWorkload:
        """Returns the merge of all these overlays but those that would make a pod invalid, or pass
        a limit."""
        merged = MergedWorkload(self.original, {each.id: each for each in merging_order(versions)})
        return self._without_idle(self._fit(merged, start.targets if start else {}, unjudged=()))

    def faults_of_change(
        self, before: Mapping[str, Json], after: Mapping[str, Json]
    ) -> Iterator[tuple[str, TemplateFault]]:
        """Yields the targets that break if some of the values in `before` become those in
        `after`."""
        both = {**before, **after}
        for target in self.pods_touched_by(after):
            old, new = (pod_state(self.original, target, it.__getitem__) for it in (before, both))
            if faults := self._finder.added(target, new, old):
                yield target.key, min(faults, key=str)

    def pods_touched_by(self, changed: Iterable[str]) -> list[Target]:
        """Returns the changed targets, and the sidecars that run in their pods."""
        found = (
            each
            for key in changed
            for each in (self.original.targets[key], *self._sidecars.get(key, ()))
        )
        return list(dict.fromkeys(found))

    def _without_idle(self, merged: MergedWorkload) -> MergedWorkload:
        """Returns the merge without the overlays whose conditions are false beside the others. A
        recorded one that reaches the original stays, as an earlier release may have merged it."""
        doubtful = {
            it.id
            for it in merged.versions.values()
            if it.content.conditions_read and not (it in self._recorded and self.reach(it))
        }
        canaries = (it for it in merged.versions.values() if it.replaces)
        doubtful.update(it.slot for it in canaries if it.content.conditions_read)
        if doubtful:
            reaching = {it.version.id for each in merged.targets.values() for it in each.matches}
            for overlay in doubtful - reaching:
                merged.versions.pop(overlay, None)
        return merged

    def _fit(
        self, merged: MergedWorkload, known: Mapping[str, MergedTarget], unjudged: Collection[str]
    ) -> MergedWorkload:
        self._searches = 0
        for version in beyond_expression_limit(merged.versions.values()):
            _leave_out(merged, version, TOO_MANY_EXPRESSIONS)
        dependents = depending(it for v in merged.versions.values() for it in (v, *v.newer))
        for version in list(merged.versions.values()):
            # A weaker overlay may set what it misses in the original.
            is_final = not version.content.reads or version not in dependents
            if is_final and (failure := self.failure(version)):
                _leave_out(merged, version, failure, EXPRESSION_FAILED)
        candidates, matches = dict(merged.versions), self._offer(merged, dependents)
        sizes = self._costs(merged) if len(unjudged) < len(self.original.targets) else {}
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
            trial = MergedWorkload(self.original, {each.id: each for each in versions})
            may_fit = sum(sizes.get(it, 0) for it in versions) <= room
            fits = may_fit and self._sweep(trial, start.targets, unjudged, matches, gives_up=True)
            return trial if fits else None

        return _with_second_chances(merged, dropped, with_more)

    def _sweep(
        self,
        merged: MergedWorkload,
        known: Mapping[str, MergedTarget],
        unjudged: Collection[str],
        offer: _Offer,
        gives_up: bool = False,
    ) -> bool:
        """Merges each target in turn. False if it had to leave an overlay out, which the targets
        before that one still hold."""
        count, edit_bytes, merged.targets = len(merged.versions), 0, {}
        alike, offered = RoleCache(self._circumstances), self._offered(merged, offer)
        for done, (key, target) in enumerate(self.original.targets.items(), start=1):
            keys, judges = self._in_one_pod.get(key) or (key,), key not in unjudged
            if offer.matches.keys().isdisjoint(keys) and known.keys().isdisjoint(keys):
                continue
            matches, failed = self._composed(keys, offered, bool(offer.depending), judges)
            was = {each: known[each].matches if each in known else [] for each in keys}
            may_share = len(keys) == 1 and not failed
            if matches == was and not failed:
                if key in known:
                    merged.targets[key] = known[key]
            elif may_share and (twin := alike.merged_like(target, matches[key], judges)):
                self.context.checkpoint()
                merged.targets[key] = twin
            else:
                draft, faults = (None, failed) if failed else self._merged(target, matches, judges)
                is_a_model = may_share and not faults
                while (faults := self._new_faults(target, matches, draft, faults)) or not draft:
                    if gives_up:
                        return False
                    for version, why in self._culprits(target, matches, faults, offered):
                        _leave_out(merged, version, why.message, why.name)
                    matches, failed = self._composed(keys, offered, bool(offer.depending), judges)
                    draft, faults = (
                        (None, failed) if failed else self._merged(target, matches, judges)
                    )
                if matches[key]:
                    merged.targets[key] = self._with_its_edit(draft, matches[key])
                    if is_a_model:
                        alike.remember(merged.targets[key])
            edit_bytes += len(merged.result(key).edit_json)
            if edit_bytes > EDIT_BYTES and key not in unjudged:
                share = 1 - done / len(self.original.targets)
                self._shrink(merged, Excess(OBJECT_TOO_LARGE, share))
                return False
        if len(merged.versions) < count:
            return False
        if self.original.scope and (clash := self._clashes.culprit(merged, unjudged)):
            _leave_out(merged, clash[0], clash[1].message, clash[1].name)
            return False
        if merged.versions and len(unjudged) < len(self.original.targets):
            self._room = self._room or Room(self.original)
            if excess := self._room.excess(merged):
                self._shrink(merged, excess)
                return False
        return True

    def _offered(self, merged: MergedWorkload, offer: _Offer) -> Offered:
        """Returns the offer as far as its overlays are still in the merge. On the roles that a
        canary reaches, it lacks the overlay that the canary replaces."""
        taken: list[tuple[OverlayVersion, set[str]]] = []

        def offered(key: str) -> list[MatchedPatches]:
            found = [it for it in offer.matches.get(key, ()) if it.version.id in merged.versions]
            for canary, keys in taken:
                if key in keys and canary.id in merged.versions:
                    found = [each for each in found if each.version.id != canary.slot]
            return found

        def reaches(canary: OverlayVersion, key: str) -> bool:
            matches, _ = self._composed([key], offered, True, True)
            return any(it.version.id == canary.id for it in matches[key])

        if offer.depending:
            self._composer.renew_budgets()
        for canary in (it for it in merged.versions.values() if it.replaces):
            if canary.slot in merged.versions:
                keys: Iterable[str] = self.reach(canary)
                if canary in offer.depending:
                    keys = [key for key in offer.matches if reaches(canary, key)]
                taken.append((canary, self._parts_of_roles(keys)))
        return offered

    def _composed(
        self, keys: Sequence[str], offered: Offered, composes: bool, judges: bool
    ) -> tuple[_Matches, set[TemplateFault]]:
        """Returns the matches on some targets, and why they can't be worked out, if so. A target
        that is not judged again then has the patches as they are on the original."""
        targets = self.original.targets
        try:
            if composes:
                return {key: self._composer.composed(targets[key], offered) for key in keys}, set()
            return {key: list(offered(key)) for key in keys}, set()
        except CompositionFailed as error:
            fault = TemplateFault(error.version.id, str(error), FaultKind.EXPRESSION_FAILED)
        except OverLimit as error:
            fault = TemplateFault("", str(error), FaultKind.OVER_LIMIT)
        found = {key: [it for it in offered(key) if judges or it.patches] for key in keys}
        return found, {fault} if judges else set()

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
        return patch_costs(self.original, {it: self.reach(it) for it in merged.versions.values()})

    def _offer(self, merged: MergedWorkload, dependents: Collection[OverlayVersion]) -> _Offer:
        matches: _Matches = {}
        for version in (versions := merged.versions.values()):
            for key, match in self._matches_of(version, dependents).items():
                matches.setdefault(key, []).append(match)
        # A newer version may have another priority or mode.
        for key, some in matches.items() if any(it.newer for it in versions) else ():
            by_version = {it.version: it for it in some}
            matches[key] = [by_version[it] for it in merging_order(by_version)]
        return _Offer(matches, dependents)

    def _matches_of(
        self, version: OverlayVersion, dependents: Collection[OverlayVersion] = ()
    ) -> dict[str, MatchedPatches]:
        found: dict[str, MatchedPatches] = {}
        for each in (version, *version.newer):
            self._finder.trust(each.content.sound_parts)
            for key in each.only_roles or () if each is not version else ():
                found.pop(key, None)
            if each in dependents and each.content.reads:
                found |= dict.fromkeys(self._composer.may_reach(each), MatchedPatches(each, ()))
            match = None
            for key, patches in self._composer.reach(each).patches.items():
                # Most roles get the same patches as the one before.
                if not match or match.patches is not patches:
                    match = MatchedPatches(each, patches)
                found[key] = match
        return found

    def _with_its_edit(self, draft: Draft, matches: list[MatchedPatches]) -> MergedTarget:
        target = draft.target
        node = target.node(self.context.schema)
        edit = self._edits.diff(target.value, draft.value, node, target.key)
        # Most roles share the edit of the one before them.
        if edit != self._last_result.edit:
            self._last_result = TargetRecord.of(edit)
        return MergedTarget(target, matches, draft.value, self._last_result, draft.notes)

    def _new_faults(
        self, target: Target, matches: _Matches, draft: Draft | None, faults: set[TemplateFault]
    ) -> set[TemplateFault]:
        """Returns those faults from `_merged` that the stored target lacks. `matches` also covers
        what shares the target's pod."""
        if draft and faults and target.key in self._unchanged:
            recorded = {
                key: [each for each in some if each.version in self._recorded]
                for key, some in matches.items()
            }
            stored = pod_state(self.original, target, self._stored_value)
            there = self._finder.all(target, stored)
            earlier = self._merged(target, recorded)[1]
            faults -= {it for it in earlier if it in there or it.kind is FaultKind.HOST_ACCESS}
        return faults

    def _stored_value(self, key: str) -> Json:
        return self._unchanged.get(key, self.original.targets[key].value)

    def _merged(
        self, target: Target, matches: _Matches, checks: bool = True
    ) -> tuple[Draft | None, set[TemplateFault]]:
        host = self.original.targets.get(target.rules.joins) if target.rules.joins else None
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
        before = pod_state(self.original, target, lambda key: self.original.targets[key].value)
        faults = doors | self._finder.added(
            target, pod_state(self.original, target, values.__getitem__), before
        )
        grew = draft.value.get("metadata") is not target.value.get("metadata")
        if grew and annotation_bytes(draft.value) > ANNOTATION_BYTES:
            faults.add(TemplateFault("", ANNOTATIONS_TOO_LARGE))
        return draft, faults

    def _side_doors(self, matches: _Matches, values: Mapping[str, Json]) -> set[TemplateFault]:
        """Returns the ways in which a tenant's overlays reach the host. `values` has a target as it
        is merged, and the pod that it joins."""
        if not (possible := suspects(matches, self.context)):
            return set()
        targets = [self.original.targets[key] for key in values]
        own, is_a_pod = targets[0].key, not targets[0].fields
        authored, merged = (whole_pod(targets, it) if is_a_pod else {} for it in (None, values))
        has_access = has_added_host_access(authored, merged)
        risky = {
            it.version
            for it in possible
            if has_access or loosens(it) or (is_a_pod and it.version.content.removes)
        }
        # Looking through their computed values is slow, so this comes last.
        if not risky or risky.isdisjoint(tenants := untrusted(matches, self.context)):
            return set()
        others = {
            k: [it for it in some if it.version not in tenants] for k, some in matches.items()
        }
        platform = {it.key: self._draft(it, others).value for it in targets}
        if spared := sparing_tenants_containers(matches, tenants, targets[0], merged):
            values = {it.key: self._draft(it, spared).value for it in targets}
            merged = whole_pod(targets, values)
        doors = side_doors(authored, whole_pod(targets, platform), merged) if is_a_pod else ()
        return {*doors, *added_loosenings(platform[own], values[own])}

    def has_a_side_door(self, merged: MergedWorkload) -> bool:
        """Returns whether a replayed workload, whose unchanged targets were not judged, has one."""
        for key, each in merged.targets.items():
            if each.notes.has_no_side_door:
                continue
            keys = self._in_one_pod.get(key) or (key,)
            matches = {it: merged.targets[it].matches for it in keys if it in merged.targets}
            host = each.target.rules.joins if len(keys) > 1 else None
            values = {it: merged.value(it) for it in filter(None, (key, host))}
            if self._side_doors(matches, values):
                return True
            each.notes.has_no_side_door = len(keys) == 1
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
        self, target: Target, matches: _Matches, faults: set[TemplateFault], offered: Offered
    ) -> list[tuple[OverlayVersion, Reason]]:
        targets = [self.original.targets[key] for key in matches]
        found = [each for some in matches.values() for each in some]
        if target.fields and any(it.kind is FaultKind.EXPRESSION_FAILED for it in faults):
            found += (each for pod in target.fields.pods for each in offered(pod.key))
        accused, bystanders = dict.fromkeys(it.version for it in found), list[OverlayVersion]()
        if doors := {it for it in faults if it.kind is FaultKind.HOST_ACCESS}:
            tenants = untrusted(matches, self.context)
            bystanders = [version for version in accused if version not in tenants]
            accused = {version: None for version in accused if version in tenants}
        on_trial = {it.id for it in accused}

        def faults_with(versions: Iterable[OverlayVersion]) -> set[TemplateFault]:
            ordered = merging_order([*versions, *bystanders])
            absent = on_trial - {it.id for it in ordered}

            def offered_now(key: str) -> list[MatchedPatches]:
                if key not in matches:
                    return [it for it in offered(key) if it.version.id not in absent]
                reaches = ((it, self._composer.reach(it, targets).patches) for it in ordered)
                return [MatchedPatches(it, reach.get(key, ())) for it, reach in reaches]

            self._composer.renew_budgets()
            some, failed = self._composed(list(matches), offered_now, True, True)
            return failed or self._new_faults(target, some, *self._merged(target, some))

        self._searches += len(accused) > FEW
        if self._searches > _SEARCHES and len(accused) > FEW:
            culprits = weakest_until_sound(target, list(accused), faults_with, self.context)
        else:
            on_target = {it: self.reach(it).get(target.key, ()) for it in accused}
            culprits = find_culprits(target, on_target, doors or faults, faults_with, self.context)
        failing = {it.place for it in faults if it.kind is FaultKind.EXPRESSION_FAILED}
        name = SIDE_DOOR if doors else WOULD_BREAK
        return [
            (it, Reason(EXPRESSION_FAILED if it.id in failing else name, why))
            for it, why in culprits
        ]


def _with_second_chances(
    merged: MergedWorkload,
    dropped: list[OverlayVersion],
    with_more: Callable[[MergedWorkload, list[OverlayVersion]], MergedWorkload | None],
) -> MergedWorkload:
    """Returns the merge with those of the dropped overlays that fit after all. Tries them together,
    and then in halves, of which that of higher rank goes first."""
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


def _leave_out(
    merged: MergedWorkload, version: OverlayVersion, why: str, reason: str = WOULD_BREAK
) -> None:
    del merged.versions[version.id]
    merged.left_out[version.id] = Reason(reason, why)
