"""Knows when the CRD of a watched kind has come or gone.

Kopf looks for its kind once, as it starts. So it is started when that kind is being served, and
again when the CRD is replaced.
"""

import asyncio
import contextlib
from collections.abc import Callable

from podoverlay.kube.client import Client
from podoverlay.kube.errors import ApiError
from podoverlay.resource import Resource

_FIRST_PAUSE, _PAUSE_AFTER_ERRORS = 0.1, 2.0


class CrdTracker:
    """One kind's. If no event comes, as without the right to watch CRDs, it asks now and then."""

    def __init__(self, client: Client, resource: Resource, longest_pause: float) -> None:
        self._client, self._resource, self._longest_pause = client, resource, longest_pause
        # Called when the CRD has gone or been replaced, and when it has come.
        self.listeners: list[Callable[[], None]] = []
        self._uid: str | None = None
        self._changed = asyncio.Event()

    def seen(self, uid: str, event: str | None) -> None:
        known, self._uid = self._uid, None if event == "DELETED" else uid
        self._changed.set()
        if known != self._uid and (known or event):
            for listener in self.listeners:
                listener()

    async def until_served(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            self._changed.clear()
            longest = self._longest_pause
            try:
                if await self._client.serves(self._resource):
                    return
            except ApiError:
                longest = _PAUSE_AFTER_ERRORS
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), min(pause, longest))
            pause = _FIRST_PAUSE if self._changed.is_set() else min(2 * pause, longest)
