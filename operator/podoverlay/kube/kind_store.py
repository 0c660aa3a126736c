"""The cluster's WorkloadKinds and the CRDs of all kinds, with the registry in step."""

import asyncio
import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from podoverlay.errors import InvalidObject, Problem, abridge
from podoverlay.kinds.declaring import clash, name_of, path_problems, read_workload_kind
from podoverlay.kinds.kind import Kind
from podoverlay.kinds.registry import KindRegistry
from podoverlay.kube.client import Client
from podoverlay.kube.errors import ApiError, NotAllowed, NotFound, safe_to_log
from podoverlay.kube.resources import WORKLOAD_KINDS
from podoverlay.kube.schemas import CrdVersion, Installed, look_up, version_of
from podoverlay.kube.waiting import until_set
from podoverlay.resource import Resource
from podoverlay.tree import Json

logger = logging.getLogger(__name__)

# A request may wait for one look-up, and has ten seconds in all.
_PATIENCE_SECONDS = 4
_RETRY_SECONDS, _STALE_SECONDS = 3, 600
_REMEMBERED_DELETIONS = 1000


class Trouble(NamedTuple):
    """Why a kind is off, or lacks something."""

    reason: str
    message: str


@dataclass(slots=True)
class StoredKind:
    """A WorkloadKind as the API server has it, whether or not it can be read."""

    metadata: Json
    status: Json
    # As selectors spell it.
    name: str
    kind: Kind | None
    problems: tuple[Problem, ...]
    # What keeps it off, and what it lacks while it is on.
    stall: Trouble | None = None
    lack: Trouble | None = None


class _Finding(NamedTuple):
    """What was last seen of a resource, and when to look again."""

    installed: Installed | None
    due: float
    failure: str = ""


class CrdVersions:
    """The store of the informer for CRDs."""

    def __init__(self, changed: Callable[[], None]) -> None:
        self.by_name: dict[str, CrdVersion] = {}
        self._changed = changed

    @staticmethod
    def summary(crd: Json) -> tuple[str, CrdVersion]:
        return crd["metadata"]["name"], version_of(crd)

    def replace(self, resource: Resource, summaries: list[tuple[str, CrdVersion]]) -> None:
        self.by_name = dict(summaries)
        self._changed()

    def put(self, obj: Json) -> None:
        self.by_name.update([self.summary(obj)])
        self._changed()

    def delete(self, obj: Json) -> None:
        self.by_name.pop(obj["metadata"]["name"], None)
        self._changed()


class KindStore:
    """Watches and direct reads both feed it, and the newer wins. A kind whose CRD is missing is on
    all the same, so that the first workload after that CRD has its overlays."""

    def __init__(self, client: Client, kinds: KindRegistry) -> None:
        self._client, self.kinds = client, kinds
        self._built_in = list(kinds)
        self.stored: dict[str, StoredKind] = {}
        # Called when a kind, its schema or its trouble has changed.
        self.listeners: list[Callable[[], None]] = []
        self._wake = asyncio.Event()
        self.crds = CrdVersions(self._wake.set)
        self._findings: dict[Resource, _Finding] = {}
        self._locks: defaultdict[Resource, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._deleted_uids: dict[str, None] = {}

    def replace(self, resource: Resource, objects: list[Json]) -> None:
        listed = {obj["metadata"]["name"] for obj in objects}
        self.stored = {name: it for name, it in self.stored.items() if name in listed}
        for obj in objects:
            self._store(obj)
        self._settle()

    def put(self, obj: Json) -> None:
        metadata, known = obj["metadata"], self.stored.get(obj["metadata"]["name"])
        stale = known and int(known.metadata["resourceVersion"]) >= int(metadata["resourceVersion"])
        if not stale and metadata["uid"] not in self._deleted_uids:
            self._store(obj)
            self._settle()

    def delete(self, obj: Json) -> None:
        name, uid = obj["metadata"]["name"], obj["metadata"]["uid"]
        self._deleted_uids[uid] = None
        if len(self._deleted_uids) > _REMEMBERED_DELETIONS:
            del self._deleted_uids[next(iter(self._deleted_uids))]
        if name in self.stored and self.stored[name].metadata["uid"] == uid:
            del self.stored[name]
            self._settle()

    async def refresh(self) -> None:
        """For a request that names a kind which our watch may have yet to show."""
        with contextlib.suppress(NotFound, NotAllowed):
            async for page in self._client.pages(WORKLOAD_KINDS):
                for obj in page["items"]:
                    self.put(obj)
        await self.look_at_new_kinds()

    async def look_at_new_kinds(self) -> None:
        new = self._resources() - self._findings.keys()
        await asyncio.gather(*(self.look_at(resource, if_new=True) for resource in new))

    async def look_at(self, resource: Resource, if_new: bool = False) -> None:
        async with self._locks[resource]:
            if (known := self._findings.get(resource)) and if_new:
                return
            had_a_crd = bool(known and known.installed and known.installed.crd)
            try:
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    installed = await look_up(self._client, resource, had_a_crd)
                self._findings[resource] = _Finding(installed, time.monotonic() + _STALE_SECONDS)
            except (ApiError, TimeoutError) as error:
                cause, due = safe_to_log(error), time.monotonic() + _RETRY_SECONDS
                if not known or known.failure != cause:
                    logger.warning("cannot read the schema of %s: %s", resource.plural, cause)
                self._findings[resource] = _Finding(known.installed if known else None, due, cause)
        self._settle()

    async def run(self) -> None:
        """Each resource is looked up by itself, so that a slow one holds up no other."""
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._wake.clear()
                for resource in self._resources():
                    if self._is_due(resource) and not self._locks[resource].locked():
                        tasks.create_task(self.look_at(resource, resource not in self._findings))
                await asyncio.sleep(0.1)
                await until_set(self._wake, _RETRY_SECONDS)

    def _resources(self) -> set[Resource]:
        kinds = (*self._built_in, *filter(None, (it.kind for it in self.stored.values())))
        return {kind.resource for kind in kinds}

    def _is_due(self, resource: Resource) -> bool:
        if not (found := self._findings.get(resource)) or found.due < time.monotonic():
            return True
        crd = self.crds.by_name.get(resource.crd_name)
        return bool(found.installed and not found.failure and found.installed.crd != crd)

    def _store(self, obj: Json) -> None:
        keys = ("name", "uid", "generation", "resourceVersion", "creationTimestamp")
        metadata, status = {key: obj["metadata"][key] for key in keys}, obj.get("status") or {}
        known = self.stored.get(metadata["name"])
        if known and all(known.metadata[key] == metadata[key] for key in ("uid", "generation")):
            known.metadata, known.status = metadata, status
            return
        kind, problems = None, tuple[Problem, ...]()
        try:
            kind = read_workload_kind(obj)
        except InvalidObject as error:
            problems = error.problems
        except Exception as error:  # a fault in one kind never stops the others
            problems = (Problem((), f"cannot be read ({type(error).__name__})"),)
        self.stored[metadata["name"]] = StoredKind(metadata, status, name_of(obj), kind, problems)
        self._wake.set()

    def _settle(self) -> None:
        """Where two repeat each other, the older is served."""
        on, kinds = list(self._built_in), self.kinds
        by_age = sorted(
            self.stored.items(), key=lambda it: (it[1].metadata["creationTimestamp"], it[0])
        )
        for _, stored in by_age:
            stored.stall, stored.lack = self._troubles(stored, on)
            if stored.kind and not stored.stall and stored.kind.resource in self._findings:
                on.append(stored.kind)
        names = [kind.name for kind in on]
        for name in [kind.name for kind in kinds if kind.name not in names]:
            kinds.drop(name)
        for kind in on:
            if not (known := kinds.get(kind.name)) or known.description != kind.description:
                kinds.put(kind)
            found = self._findings.get(kind.resource)
            kinds.use_schema(
                kind.name, found.installed.schema if found and found.installed else None
            )
        stalled = (it for it in self.stored.values() if it.name not in names)
        kinds.broken = {
            it.name: it.stall.message if it.stall else "it is starting" for it in stalled
        }
        for listener in self.listeners:
            listener()

    def _troubles(
        self, stored: StoredKind, on: list[Kind]
    ) -> tuple[Trouble | None, Trouble | None]:
        if not (kind := stored.kind):
            return Trouble("Invalid", abridge(map(str, stored.problems))), None
        if problem := clash(kind, on):
            return Trouble("Duplicate", str(problem)), None
        if not (found := self._findings.get(kind.resource)):
            return None, Trouble("Starting", "its CRD has not been read yet")
        if not found.installed:
            return None, Trouble("Unchecked", f"its schema can't be read: {found.failure}")
        if problems := problems_in_cluster(kind, found.installed):
            return Trouble("DoesNotFit", abridge(map(str, problems))), None
        missing = found.installed.missing
        return None, Trouble("NotInstalled", missing) if missing else None


def problems_in_cluster(kind: Kind, installed: Installed) -> list[Problem]:
    if installed.mismatch:
        return [installed.mismatch]
    return [] if installed.schema is None or kind.is_pod else path_problems(kind, installed.schema)
