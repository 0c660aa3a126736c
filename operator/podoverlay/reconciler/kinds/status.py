"""Has the API server call us for each declared kind, and says in its status what is missing."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Mapping

from podoverlay.kinds.kind import Kind
from podoverlay.kinds.lineage import IN_BETWEEN
from podoverlay.kube.client import JSON_PATCH, Client
from podoverlay.kube.errors import ApiError, Conflict, NotFound, safe_to_log
from podoverlay.kube.kind_store import KindStore, StoredKind, Trouble
from podoverlay.kube.resources import OWN_ACCESS_REVIEWS, WORKLOAD_KINDS, WORKLOAD_VERBS
from podoverlay.kube.waiting import until_set
from podoverlay.names import AGGREGATE_LABEL
from podoverlay.reconciler.kinds.watch import KindWatch
from podoverlay.reconciler.kinds.webhooks import KindWebhooks
from podoverlay.reconciler.status import conditions
from podoverlay.resource import Resource

logger = logging.getLogger(__name__)

_PAUSE_SECONDS = 1
_WHERE = f'in a ClusterRole labelled {AGGREGATE_LABEL}: "true"'
_SERVED = Trouble("Served", "overlays that name it reach its workloads")


class KindPublisher:
    """Runs on the leader."""

    def __init__(
        self, client: Client, store: KindStore, watches: Mapping[str, KindWatch], watch_seconds: int
    ) -> None:
        self._client, self._store, self._watches = client, store, watches
        self._seconds, self.wake = watch_seconds, asyncio.Event()
        self._webhooks = KindWebhooks(client, watch_seconds, self.wake.set)
        # When each was last seen to have all its rights.
        self._allowed_at: dict[Resource, float] = {}

    async def run(self, kinds_listed: asyncio.Event) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._webhooks.informer.run())
            # Before that, the rules of every kind would be taken out.
            for ready in (kinds_listed, self._webhooks.informer.answered):
                await ready.wait()
            complaint = ""
            while True:
                self.wake.clear()
                try:
                    await self._publish()
                    complaint = ""
                except ApiError as error:
                    is_news = complaint != (complaint := safe_to_log(error))
                    if is_news and not isinstance(error, Conflict):
                        logger.warning("cannot keep the status of WorkloadKinds: %s", complaint)
                await until_set(self.wake, _PAUSE_SECONDS)

    async def _publish(self) -> None:
        await self._store.look_at_new_kinds()
        kinds = self._store.kinds.declared
        uncalled = await self._webhooks.publish(kinds)
        published = {kind.name: kind.description for kind in kinds}
        for stored in list(self._store.stored.values()):
            troubles = [stored.stall] if stored.stall else []
            if stored.kind and not stored.stall:
                if published.get(stored.name) != stored.kind.description:
                    continue
                troubles = await self._troubles(stored, stored.kind, uncalled.get(stored.name))
            await self._write(stored, troubles)

    async def _troubles(
        self, stored: StoredKind, kind: Kind, uncalled: str | None
    ) -> list[Trouble]:
        troubles = [stored.lack] if stored.lack else []
        if uncalled:
            troubles.append(Trouble("NoWebhook", uncalled))
        watch = self._watches.get(kind.name)
        if watch and watch.resync.unreadable:
            self._allowed_at.pop(kind.resource, None)
        if why := await self._missing_right(kind):
            troubles.append(Trouble("Forbidden", why))
        elif watch and watch.resync.unreadable:
            troubles.append(
                Trouble("Unreadable", "its workloads can't be listed; the log says why")
            )
        elif kind.reconciled and not troubles and not (watch and watch.resync.complete.is_set()):
            # A new leader lists anew what has been served all along.
            is_served = stored.status.get("observedGeneration") == stored.metadata["generation"]
            is_served = is_served and stored.status["conditions"][0]["reason"] == _SERVED.reason
            troubles += [Trouble("Starting", "its workloads are being listed")] * (not is_served)
        return troubles

    async def _missing_right(self, kind: Kind) -> str:
        """Returns in words what the operator may not do, if anything."""
        if self._allowed_at.get(kind.resource, -self._seconds) + self._seconds > time.monotonic():
            return ""
        verbs = ("get",) if kind.is_pod else WORKLOAD_VERBS
        for resource in IN_BETWEEN.values() if kind.is_pod else [kind.resource]:
            for verb in verbs:
                asked = {"verb": verb, "group": resource.group, "resource": resource.plural}
                body = {"spec": {"resourceAttributes": asked}}
                answer = await self._client.create(OWN_ACCESS_REVIEWS.path(), body)
                if not answer["status"]["allowed"]:
                    cure = f"grant {', '.join(verbs)} {_WHERE}"
                    return f"the operator may not {verb} {resource.crd_name}; {cure}"
        self._allowed_at[kind.resource] = time.monotonic()
        return ""

    async def _write(self, stored: StoredKind, troubles: list[Trouble]) -> None:
        name, uid, generation = (stored.metadata[key] for key in ("name", "uid", "generation"))
        shown = troubles or [_SERVED]
        said = shown[0].reason, "; and ".join(it.message for it in shown)
        holds = {"Ready": not troubles, "Stalled": bool(stored.stall)}
        status = {
            "observedGeneration": generation,
            "conditions": conditions(holds, *said, generation, stored.status),
        }
        if status != stored.status:
            operations = [
                {"op": "test", "path": "/metadata/uid", "value": uid},
                {"op": "add", "path": "/status", "value": status},
            ]
            path = f"{WORKLOAD_KINDS.path(name=name)}/status"
            with contextlib.suppress(NotFound):
                self._store.put(await self._client.patch(path, operations, JSON_PATCH))
