"""What an update does when the stored record is of no use. The templates then count as the
author's, and the overlays that `applied` names stand in for the recorded ones."""

from podoverlay.engine.apply.merger import WorkloadMerger
from podoverlay.engine.context import Context
from podoverlay.engine.desired import ResolvedOverlays, resolve_overlays
from podoverlay.engine.original.recover import Authored, recover_authored
from podoverlay.engine.record.codec import NewerRecord
from podoverlay.engine.record.model import Record, annotated, our_annotations
from podoverlay.engine.result import Result, held
from podoverlay.engine.select.match import names_in
from podoverlay.kinds.hooks import Reason
from podoverlay.kinds.workload import Workload
from podoverlay.names import APPLIED, RECORD


def is_removed(incoming: Workload, stored: Workload) -> bool:
    """On purpose, and not by a reset to Git, which would change the templates too."""
    return RECORD not in incoming.annotations and incoming.obj.get("spec") == stored.obj.get("spec")


def stand_in_record(stored: Workload, authored: Authored, resolved: ResolvedOverlays) -> Record:
    """An update that changes templates may be a reset to Git, so all of them are merged anew."""
    if not authored.changed and not authored.added:
        return Record()
    authored.changed = authored.base.targets.keys() - authored.added
    known = {version.id: version for version in resolved.in_line()}
    named = (known[name] for name in names_in(stored.annotations, APPLIED) if name in known)
    return Record(tuple({version.place: version for version in named}.values()))


def hold_for_newer_release(
    incoming: Workload, stored: Workload, context: Context, error: NewerRecord
) -> Result:
    """The record is kept, as the release that wrote it may come back."""
    authored = recover_authored(incoming, stored, Record(), context)
    merger = WorkloadMerger(authored.base, context)
    resolved = resolve_overlays(merger)
    merged = merger.merge(stand_in_record(stored, authored, resolved).versions)
    obj = annotated(authored.base.with_targets(merged.values()).obj, our_annotations(stored.obj))
    why = f"{error}; upgrade podoverlay, or remove the annotation"
    outcomes = dict.fromkeys(resolved.wanted, held(Reason("UnreadableRecord", why)))
    return Result(obj, outcomes, {why: ""}, unreadable=why)
