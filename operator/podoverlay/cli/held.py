"""`refresh --held`: has the reconciler move held workloads once, as `rollout: Always` would."""

import time
from functools import partial
from typing import NamedTuple

from podoverlay.cli.cluster import Loader
from podoverlay.cli.connection import with_client
from podoverlay.cli.output import confirmed, say, show, warn, write
from podoverlay.cli.selection import Selection
from podoverlay.cli.tables import Row, show_table
from podoverlay.engine import DRY_RUN, Outcome, State
from podoverlay.errors import counted
from podoverlay.files.writer import to_json
from podoverlay.kinds.workload import Workload
from podoverlay.kube.client import Client
from podoverlay.kube.errors import ApiError, NotFound
from podoverlay.names import INSTALL_NAME, REFRESH
from podoverlay.plan.difference import Difference
from podoverlay.plan.diffing import note_if_unchecked
from podoverlay.plan.inputs import Inputs
from podoverlay.plan.lookup import reference_to
from podoverlay.status.workload import outcome_of
from podoverlay.tree import Json, with_annotation

# It waits for the reconciler for as long as that gets on, and this much longer.
_PATIENCE_SECONDS, _PAUSE_SECONDS = 30, 0.5
_NOT_MOVED = (
    "the operator has not updated this workload; check its Events, and run `podoverlay doctor`"
)


class _Behind(NamedTuple):
    """One workload that is held, or about to follow."""

    workload: Workload
    # By overlay: the holds that rollout Always would pass, and those that it would not.
    movable: dict[str, Outcome]
    staying: dict[str, Outcome]
    # The overlays that the reconciler has yet to move.
    pending: list[str]
    # Why moving it would disturb its pods.
    restarts: str = ""
    # The annotation that asks for the move.
    release: str = ""

    def entry(self) -> Json:
        metadata, outcomes = self.workload.metadata, self.movable | self.staying
        waiting = dict.fromkeys(self.pending, Outcome(State.PENDING, "", _NOT_MOVED))
        return {
            "kind": self.workload.kind.name,
            **{key: metadata[key] for key in ("namespace", "name")},
            "overlays": [
                {"overlay": overlay, "state": state.value, "reason": reason, "message": message}
                for overlay, (state, reason, message) in sorted((waiting | outcomes).items())
            ],
        }


def move_held(selection: Selection, yes: bool, form: str) -> bool:
    """Returns whether anything is left behind."""
    found = _look(selection, loudly=True)
    chosen = [it for it in found if it.movable]
    if chosen and (form == "text" or not yes):
        _show("TO UPDATE", [(it, _to_move(it)) for it in chosen], err=form == "json")
    restarting = sum(bool(it.restarts) for it in chosen)
    also = f", of which {restarting} will restart" if restarting else ""
    asked: list[_Behind] = []
    if chosen and (yes or confirmed(f"Update {counted(len(chosen), 'workload')}{also}?")):
        asked = with_client(selection.sources, partial(_annotate, chosen))
    left = _once_at_rest(selection) if asked or any(it.pending for it in found) else found
    # A request that stayed would restart its workload at some time that nobody chose.
    ours = set(map(_uid, asked))
    if unmet := [it for it in left if _uid(it) in ours and REFRESH in it.workload.annotations]:
        with_client(
            selection.sources, partial(_annotate, [it._replace(release="") for it in unmet])
        )
    behind = {_uid(it): {*it.movable, *it.staying, *it.pending} for it in left}
    moved = [it for it in asked if behind.get(_uid(it), set()).isdisjoint(it.movable)]
    if form == "json":
        entries = [it.entry() | {"restarts": it.restarts} for it in moved]
        write(to_json({"moved": entries, "left": [it.entry() for it in left]}))
    elif shown := [(it, lines) for it in left if (lines := _left(it, _uid(it) in ours))]:
        _show("NOT UPDATED", shown, gap=bool(chosen))
    say(f"{counted(len(moved), 'workload')} updated, {len(left)} not updated")
    return bool(left)


def _look(selection: Selection, loudly: bool = False) -> list[_Behind]:
    async def load(client: Client) -> Inputs:
        return await Loader(client, selection.sources, []).load(selection.needed)

    inputs = with_client(selection.sources, load)
    found = [_judged(workload, selection, inputs) for workload in selection.workloads(inputs)]
    if loudly:
        warn(inputs.take_warnings())
    return [it for it in found if it.movable or it.staying or it.pending]


def _judged(workload: Workload, selection: Selection, inputs: Inputs) -> _Behind:
    found = inputs.assess(workload, exists=True)
    children = [inputs.assess(it, exists=True) for it in inputs.children_of(workload)]
    outcomes = {overlay: outcome_of(overlay, found, children) for overlay in found.outcomes}
    note_if_unchecked(workload, outcomes, inputs)
    outcomes = {
        k: it for k, it in outcomes.items() if selection.includes(k) and it.reason != DRY_RUN
    }
    held = {overlay: it for overlay, it in outcomes.items() if it.state is State.HELD}
    pending = [overlay for overlay, it in outcomes.items() if it.state is State.PENDING]
    if not held:
        return _Behind(workload, {}, {}, pending)
    release = ",".join(map(inputs.context(workload).release_of, held))
    trial = inputs.assess(workload.with_obj(with_annotation(workload.obj, REFRESH, release)), True)
    movable = {k: held[k] for k in trial.result.moved if k in held and not trial.outcomes[k].reason}
    staying = {
        overlay: after if (after := trial.outcomes.get(overlay, it)).reason else it
        for overlay, it in held.items()
        if overlay not in movable
    }
    moved = Difference(workload, workload.with_obj(trial.result.obj))
    restarts = moved.restart_cause(inputs.schema) or ""
    return _Behind(workload, movable, staying, pending, restarts, release)


async def _annotate(chosen: list[_Behind], client: Client) -> list[_Behind]:
    """Gives each its `release`, and returns those for which that worked."""
    asked = []
    for each in chosen:
        workload, metadata = each.workload, each.workload.metadata
        patch = {
            "metadata": {"uid": metadata["uid"], "annotations": {REFRESH: each.release or None}}
        }
        path = workload.kind.resource.path(metadata["namespace"], workload.name)
        try:
            await client.patch(path, patch, fieldManager=INSTALL_NAME)
            asked.append(each)
        except NotFound:
            pass
        except ApiError as error:
            warn([f"cannot annotate {_reference(each)} in {metadata['namespace']}: {error}"])
    return asked


def _once_at_rest(selection: Selection) -> list[_Behind]:
    fewest, deadline = None, 0.0
    while True:
        left = _look(selection)
        waiting = sum(bool(it.pending) for it in left)
        if fewest is None or waiting < fewest:
            fewest, deadline = waiting, time.monotonic() + _PATIENCE_SECONDS
        if not waiting or time.monotonic() > deadline:
            return left
        time.sleep(_PAUSE_SECONDS)


# For each line: the overlay, the reason and a message.
_Lines = list[tuple[str, str, str]]


def _to_move(behind: _Behind) -> _Lines:
    effect = f"its pods will restart: {behind.restarts}" if behind.restarts else ""
    return [(overlay, it.reason, effect) for overlay, it in behind.movable.items()]


def _left(behind: _Behind, was_asked: bool) -> _Lines:
    """Returns the workloads that did not move. Those that the caller declined to move have just
    been shown."""
    staying = [(overlay, it.reason, it.message) for overlay, it in behind.staying.items()]
    unmoved = [*behind.pending, *(behind.movable if was_asked else ())]
    return staying + [(overlay, "", _NOT_MOVED) for overlay in unmoved]


def _show(
    title: str, workloads: list[tuple[_Behind, _Lines]], err: bool = False, gap: bool = False
) -> None:
    rows = [
        Row([each.workload.metadata["namespace"], _reference(each), overlay, reason], message)
        for each, lines in workloads
        for overlay, reason, message in lines
    ]
    if gap:
        show()
    show_table(["NAMESPACE", title, "OVERLAY", "HELD AS"], rows, err)


def _reference(behind: _Behind) -> str:
    return reference_to(behind.workload)


def _uid(behind: _Behind) -> str:
    return behind.workload.metadata["uid"]
