"""Events on workloads and overlays. Each is named after what it says, so none is ever repeated."""

import asyncio
import logging
from collections import Counter, OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from podoverlay.engine import REPLACED, UNKNOWN_OWNER, State
from podoverlay.errors import abridge
from podoverlay.kube.cluster_view import ClusterView
from podoverlay.kube.errors import (
    ApiError,
    Conflict,
    Denied,
    NotAllowed,
    NotFound,
    Refused,
    safe_to_log,
)
from podoverlay.kube.resources import EVENTS, overlay_resource
from podoverlay.names import INSTALL_NAME
from podoverlay.reconciler.queues import RateCap
from podoverlay.reconciler.snapshot import Snapshot
from podoverlay.reconciler.workload_index import IndexedWorkload, Summary
from podoverlay.resource import Resource
from podoverlay.spec.content import digest_of
from podoverlay.spec.overlay import OverlayKey, key_of
from podoverlay.spec.status import LISTED_WORKLOADS
from podoverlay.spec.version import alike_but_for_inputs
from podoverlay.status.failures import DEGRADED, FAILING_PODS
from podoverlay.status.pods import STUCK_PODS, Pod, StuckPods
from podoverlay.status.workload import CONFLICT
from podoverlay.timestamps import timestamp
from podoverlay.tree import Json

logger = logging.getLogger(__name__)

_BACKLOG = 5000
_NORMAL = ("Applied", "Undone", "Held", "ReplacedPods")
# A cluster can be seen a moment before its owner names it.
_SILENT = ("DryRun", "Finished", REPLACED, UNKNOWN_OWNER)


class _News(NamedTuple):
    """Something that has changed between an overlay and a workload."""

    overlay: str
    reason: str
    text: str
    # Tells it from earlier news with the same words.
    occasion: object


class _Event(NamedTuple):
    """An Event that waits to be written."""

    resource: Resource
    namespace: str
    name: str
    uid: str
    reason: str
    message: str


class EventRecorder:
    """Works out what is news, and writes it when no patch is waiting."""

    def __init__(self, view: ClusterView, cap: RateCap, patches_sent: asyncio.Event) -> None:
        self._view, self._cap, self._patches_sent = view, cap, patches_sent
        self._backlog: OrderedDict[str, _Event] = OrderedDict()
        self._filled = asyncio.Event()
        self._on_overlays: dict[OverlayKey, Counter[str]] = {}

    def workload_assessed(self, entry: IndexedWorkload, before: Summary | None) -> None:
        self._announce(entry.snapshot, self._news(entry, before))

    def pods_stuck(self, snapshot: Snapshot, by_overlay: Mapping[str, StuckPods]) -> None:
        news = (
            _News(overlay, STUCK_PODS, stuck.message, snapshot.changed)
            for overlay, stuck in by_overlay.items()
            if not stuck.in_hand
        )
        self._announce(snapshot, news)

    def pods_fail(self, snapshot: Snapshot, overlay: str, digest: str, message: str) -> None:
        self._announce(snapshot, iter([_News(overlay, FAILING_PODS, message, digest)]))

    def pods_replaced(self, snapshot: Snapshot, pods: Sequence[Pod]) -> None:
        text = f"replaced Pending pods from before its change: {abridge(it.name for it in pods)}"
        overlays = dict.fromkeys(change.overlay for pod in pods for change in pod.behind)
        self._announce(snapshot, (_News(it, "ReplacedPods", text, pods[0].uid) for it in overlays))

    def _announce(self, snapshot: Snapshot, all_news: Iterator[_News]) -> None:
        kind, namespace, name = snapshot.key
        for news in all_news:
            message = f"overlay {news.overlay}: {news.text}" if news.overlay else news.text
            event = _Event(
                snapshot.kind.resource, namespace, name, snapshot.uid, news.reason, message
            )
            self._add(event, news.occasion)
            # An overlay names only its first few workloads; its status has the counts.
            key = key_of(news.overlay, namespace)
            if key in self._view.overlays.stored:
                counts = self._on_overlays.setdefault(key, Counter())
                counts[news.reason] += 1
                if counts[news.reason] <= LISTED_WORKLOADS:
                    text = f"{kind} {namespace}/{name}: {news.text}"
                    self._on_overlay(key, news.reason, text, (snapshot.uid, news.occasion))

    def overlay_changed(self, key: OverlayKey) -> None:
        self._on_overlays.pop(key, None)

    def overlay_status(self, key: OverlayKey, status: Json) -> None:
        for it in status["conditions"]:
            if it["type"] != "Ready" and it["status"] == "True":
                reason = DEGRADED if it["type"] == DEGRADED else it["reason"]
                occasion = it["observedGeneration"], it["lastTransitionTime"]
                self._on_overlay(key, reason, it["message"], occasion)

    def _news(self, entry: IndexedWorkload, before: Summary | None) -> Iterator[_News]:
        now, generation = entry.summary or Summary(), entry.snapshot.generation
        had = before.recorded if before else {} if entry.is_new else now.recorded
        for overlay, version in now.recorded.items():
            if had.get(overlay) != version:
                text = "its edit is applied" if overlay in had else "applied"
                if alike_but_for_inputs(had.get(overlay, ""), version):
                    text = "applied anew, as a label or annotation that it reads has changed"
                yield _News(overlay, "Applied", text, (version, generation))
        if now.goal and not now.unreadable:
            for overlay in had.keys() - now.recorded.keys():
                yield _News(overlay, "Undone", "its changes are taken out", generation)
        before = before or Summary()
        for overlay, outcome in now.outcomes.items():
            live = self._view.overlays.index.get(key_of(overlay, entry.snapshot.key.namespace))
            occasion = live and live.version.content.digest
            if outcome.state is State.PENDING or (live and live.dry_run):
                continue
            state, reason, message = outcome
            if reason and reason not in _SILENT and outcome != before.outcomes.get(overlay):
                word = reason if state is State.APPLIED else state.title()
                yield _News(overlay, word, f"{state} ({reason}): {message}", occasion)
            if (lost := now.conflicts.get(overlay)) and lost != before.conflicts.get(overlay):
                yield _News(overlay, CONFLICT, lost, occasion)
        if now.unreadable and not before.unreadable:
            yield _News("", "UnreadableRecord", now.unreadable, None)

    def _on_overlay(self, key: OverlayKey, reason: str, message: str, occasion: object) -> None:
        if stored := self._view.overlays.stored.get(key):
            resource, name = overlay_resource(key)
            self._add(_Event(resource, key[0], name, stored.uid, reason, message), occasion)

    def _add(self, event: _Event, occasion: object) -> None:
        digest = digest_of(repr((event.uid, event.message, occasion)).encode())
        self._backlog[f"{event.name[:200].rstrip('.-')}.{digest}"] = event
        if len(self._backlog) > _BACKLOG:
            self._backlog.popitem(last=False)
        self._filled.set()

    async def run(self) -> None:
        while await self._filled.wait():
            # Workloads come first; the words about them can wait.
            await self._patches_sent.wait()
            await self._cap.wait()
            name, event = self._backlog.popitem(last=False)
            try:
                await self._view.client.create(
                    EVENTS.path(event.namespace or "default"), _body(name, event)
                )
            except Denied as error:
                logger.warning("cannot write an Event: %s", safe_to_log(error))
            except (Conflict, NotFound, NotAllowed, Refused) as error:
                # It has been said already, or its namespace is going away.
                logger.debug("Event not stored: %s", type(error).__name__)
            except ApiError:
                self._backlog[name] = event
                await asyncio.sleep(1)
            if not self._backlog:
                self._filled.clear()


def _body(name: str, event: _Event) -> Json:
    about = {"apiVersion": event.resource.api_version, "kind": event.resource.kind}
    return {
        "metadata": {"name": name},
        "involvedObject": about
        | {"namespace": event.namespace, "name": event.name, "uid": event.uid},
        "type": "Normal" if event.reason in _NORMAL else "Warning",
        "reason": event.reason,
        "message": event.message[:1000],
        "source": {"component": INSTALL_NAME},
        "firstTimestamp": timestamp(),
        "lastTimestamp": timestamp(),
        "count": 1,
    }
