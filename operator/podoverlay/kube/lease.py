"""Leader election on a Lease."""

import asyncio
import contextlib
import logging
import time
from datetime import UTC, datetime

from podoverlay.kube.client import Client
from podoverlay.kube.errors import ApiError, Conflict, safe_to_log
from podoverlay.kube.resources import LEASES, OWN_IDENTITY
from podoverlay.names import INSTALL_NAME, operator_account
from podoverlay.tree import Json, dig

logger = logging.getLogger(__name__)


class Lease:
    """One replica's bid to be the leader."""

    def __init__(
        self, client: Client, namespace: str, name: str, identity: str, seconds: int
    ) -> None:
        self._client, self._namespace, self._name = client, namespace, name
        self._identity, self._seconds = identity, seconds
        # Expiry is judged by our own clock, from when we saw the Lease change.
        self._seen_version: str | None = None
        self._seen_at = 0.0
        # Others count from when they see our write, which is later than this.
        self._written_at = 0.0
        self._renew_deadline = seconds * 0.8
        self._complaint = ""
        # An uninstall takes our rights before we can release the Lease, so it goes with our
        # account. The chart can't ship it, as Helm would not take over one that exists.
        self._owner: Json = {}

    async def acquire(self) -> None:
        await self._find_owner()
        while not await self._try():
            await asyncio.sleep(self._seconds / 10)
        await self._adopt()

    async def hold(self) -> None:
        """Returns once it is lost, which is before anyone else may take it."""
        loop = asyncio.get_running_loop()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(self._written_at + self._renew_deadline) as deadline:
                while True:
                    await asyncio.sleep(self._written_at + self._seconds / 5 - loop.time())
                    while (ours := await self._try()) is None:
                        await asyncio.sleep(self._seconds / 20)
                    if not ours:
                        return
                    deadline.reschedule(self._written_at + self._renew_deadline)

    async def release(self) -> None:
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(2):
                lease = await self._client.get(self._path)
                if dig(lease, "spec", "holderIdentity") == self._identity:
                    lease["spec"]["holderIdentity"] = ""
                    await self._client.replace(self._path, lease)

    @property
    def _path(self) -> str:
        return LEASES.path(self._namespace, self._name)

    async def _try(self) -> bool | None:
        """Returns whether it is ours, or None if the API server did not say."""
        started = asyncio.get_running_loop().time()
        try:
            async with asyncio.timeout(self._seconds * 0.3):
                ours = await self._take(await self._client.find(self._path))
        except (Conflict, TimeoutError):
            return None
        except ApiError as error:
            if self._complaint != safe_to_log(error):
                self._complaint = safe_to_log(error)
                logger.warning("cannot write the Lease: %s", self._complaint)
            return None
        if ours:
            self._written_at, self._complaint = started, ""
        return ours

    async def _take(self, lease: Json | None) -> bool:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = dig(lease, "spec") or {}
        ours = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": self._seconds,
            "renewTime": now,
        }
        if spec.get("holderIdentity") != self._identity:
            ours |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        if lease is None:
            head = {"apiVersion": LEASES.api_version, "kind": LEASES.kind}
            body = head | {"metadata": {"name": self._name} | self._owner, "spec": ours}
            await self._client.create(LEASES.path(self._namespace), body)
            return True
        if lease["metadata"]["resourceVersion"] != self._seen_version:
            self._seen_version, self._seen_at = (
                lease["metadata"]["resourceVersion"],
                time.monotonic(),
            )
        expired = time.monotonic() - self._seen_at > spec.get("leaseDurationSeconds", self._seconds)
        if spec.get("holderIdentity") not in (None, "", self._identity) and not expired:
            return False
        await self._client.replace(self._path, lease | {"spec": spec | ours})
        return True

    async def _find_owner(self) -> None:
        with contextlib.suppress(ApiError):
            user = (await self._client.create(OWN_IDENTITY.path(), {}))["status"]["userInfo"]
            if user["username"] == operator_account(self._namespace) and user.get("uid"):
                account = {"apiVersion": "v1", "kind": "ServiceAccount", "name": INSTALL_NAME}
                self._owner = {"ownerReferences": [account | {"uid": user["uid"]}]}

    async def _adopt(self) -> None:
        """For a Lease that has no owner yet. OpenShift refuses this, and we lead all the same."""
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(self._seconds / 5):
                lease = await self._client.get(self._path)
                if (owned := lease["metadata"] | self._owner) != lease["metadata"]:
                    await self._client.replace(self._path, lease | {"metadata": owned})
