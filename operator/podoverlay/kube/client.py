"""A small asynchronous client that speaks plain JSON."""

import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from email.utils import parsedate_to_datetime
from functools import lru_cache
from typing import Any, Self

import aiohttp
import orjson

from podoverlay.kube.credentials import Credentials
from podoverlay.kube.errors import ApiError, NotFound, Unreachable, error_for
from podoverlay.kube.login import Login
from podoverlay.resource import Resource
from podoverlay.tree import Json, dig

MERGE_PATCH = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"

_JSON = "application/json"
_METADATA = f"{_JSON};as=PartialObjectMetadata{{}};g=meta.k8s.io;v=v1"
_PAGE = 200
# A node lists its images, and takes ten times the memory of most objects.
_PAGES = {"nodes": 25}
_REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=60, sock_connect=5)


class Client:
    """Turns every failure into one of our errors."""

    def __init__(self, load: Callable[[], Credentials]) -> None:
        self.login = Login(load)
        # When the API server last answered anything, on the monotonic clock.
        self.last_answer = 0.0
        self._last_date = ""

    def server_time(self) -> float:
        """Returns the time by the clock that dates pods, up to a second behind it."""
        if not self._last_date:
            return time.time()
        since = time.monotonic() - self.last_answer
        return _seconds_of(self._last_date) + since

    async def __aenter__(self) -> Self:
        self._session = self.login.session()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def get(self, path: str, accept: str = _JSON, **params: str) -> Json:
        return await self._call("GET", path, params, {"Accept": accept})

    async def find(self, path: str) -> Json | None:
        try:
            return await self.get(path)
        except NotFound:
            return None

    async def serves(self, resource: Resource) -> bool:
        """Returns whether the API server has this resource. Anyone who is logged in may ask
        this."""
        listed = await self.find(resource.root) or {"resources": ()}
        return any(entry["name"] == resource.plural for entry in listed["resources"])

    async def create(self, path: str, body: Json, **params: str) -> Json:
        return await self._call("POST", path, params, {"Content-Type": _JSON}, body)

    async def replace(self, path: str, body: Json) -> Json:
        return await self._call("PUT", path, {}, {"Content-Type": _JSON}, body)

    async def patch(self, path: str, body: Any, form: str = MERGE_PATCH, **params: str) -> Json:
        return await self._call("PATCH", path, params, {"Content-Type": form}, body)

    async def delete(self, path: str, preconditions: Json, **options: Any) -> Json:
        body = {"preconditions": preconditions, **options}
        return await self._call("DELETE", path, {}, {"Content-Type": _JSON}, body)

    async def pages(
        self, resource: Resource, namespace: str = "", metadata_only: bool = False, **params: str
    ) -> AsyncIterator[Json]:
        accept = _METADATA.format("List") if metadata_only else _JSON
        params["limit"] = str(_PAGES.get(resource.plural, _PAGE))
        while True:
            page = await self.get(resource.path(namespace), accept, **params)
            typed = {"apiVersion": resource.api_version, "kind": resource.kind}
            page["items"] = [item | typed for item in page.get("items") or ()]
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            params["continue"] = token

    async def watch(
        self, path: str, version: str, seconds: int, metadata_only: bool = False, **params: str
    ) -> AsyncIterator[Json]:
        """Yields each event, until the server ends the watch after about `seconds`."""
        params |= {"watch": "1", "allowWatchBookmarks": "1", "resourceVersion": version}
        params["timeoutSeconds"] = str(seconds)
        headers = {"Accept": _METADATA.format("") if metadata_only else _JSON}
        # A connection that went silent is given up soon after the server should have ended it.
        timeout = aiohttp.ClientTimeout(sock_read=seconds + 5, connect=10, sock_connect=5)
        async with self._request("GET", path, params, headers, None, timeout) as response:
            unfinished = b""
            async for chunk in response.content.iter_any():
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                for event in map(_parse, lines):
                    if event["type"] == "ERROR":
                        raise error_for(event["object"]["code"], event["object"]["message"])
                    yield event

    async def _call(
        self, method: str, path: str, params: Mapping[str, str], headers: Json, body: Any = None
    ) -> Json:
        data = None if body is None else orjson.dumps(body)
        async with self._request(method, path, params, headers, data, _REQUEST_TIMEOUT) as response:
            return _parse(await response.read())

    @asynccontextmanager
    async def _request(
        self,
        method: str,
        path: str,
        params: Mapping[str, str],
        headers: Json,
        data: bytes | None,
        timeout: aiohttp.ClientTimeout,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        server = self.login.credentials.server
        try:
            async with self._session.request(
                method,
                server + path,
                params=params,
                headers=headers,
                data=data,
                timeout=timeout,
                ssl=self.login.ssl,
            ) as response:
                if response.status < 500:
                    self.last_answer = time.monotonic()
                    self._last_date = response.headers.get("Date", "")
                if not response.ok:
                    raise _error_in(response.status, await response.read())
                yield response
        except (aiohttp.ClientError, OSError) as error:
            raise Unreachable(f"cannot reach {server}: {_cause(error)}") from error


async def ask_for_metadata_only(
    resource: Resource, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """A middleware for Kopf's session, since a CRD can be megabytes long."""
    if request.url.path.endswith(resource.path()):
        request.headers["Accept"] = _METADATA.format("" if "watch" in request.url.query else "List")
    return await send(request)


@lru_cache(maxsize=1)
def _seconds_of(date: str) -> float:
    return parsedate_to_datetime(date).timestamp()


def _parse(data: bytes) -> Json:
    try:
        return orjson.loads(data)
    except ValueError as error:
        raise ApiError("the answer is not JSON; is this a Kubernetes API server?") from error


def _cause(error: Exception) -> str:
    # These two would quote the proxy's URL, with its password.
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}"
    if isinstance(error, aiohttp.InvalidURL):
        return "its URL, or the proxy's, is not valid"
    cause = getattr(error, "strerror", None) or str(error) or "no answer in time"
    return f"the proxy: {cause}" if isinstance(error, aiohttp.ClientProxyConnectionError) else cause


def _error_in(status: int, body: bytes) -> ApiError:
    try:
        answer = orjson.loads(body)
        return error_for(status, str(answer["message"]), dig(answer, "details", "causes") or ())
    except (ValueError, LookupError, TypeError):
        return error_for(status, " ".join(body[:200].decode(errors="replace").split()))
