"""The costliest requests that the limits allow, and some past them, while another namespace goes on
creating. They go straight to the webhook, since the API server would refuse the largest."""

import asyncio
import base64
import io
import time
import zlib
from collections.abc import Callable
from typing import NamedTuple

import aiohttp
import orjson

from benchmarks import work
from benchmarks.contenders import HEAVY, OURS
from benchmarks.rig import Rig, at_once, mebibytes, ms, print_table, until
from podoverlay.engine.context import Context
from podoverlay.engine.create import admit_create
from podoverlay.engine.select.index import OverlayIndex
from podoverlay.kube.resources import LEASES, OVERLAYS
from podoverlay.limits import (
    MIB,
    OVERLAY_VARIABLES,
    RECORD_VALUES,
    REQUEST_BYTES,
    REQUEST_VALUES,
    ROLES,
)
from podoverlay.names import INSTALL_NAME, OPERATOR_NAMESPACE, RECORD
from podoverlay.schema.node import bundled_schema
from podoverlay.spec.reading import read_overlay
from podoverlay.tree import Json
from tests.support.builders import (
    as_workload,
    computed,
    edited,
    main_of,
    overlay,
    template,
    torchx_job,
    volcano_job,
)
from tests.support.clusters import metric

REPEATS = 3


class Scene(NamedTuple):
    """The overlays in the namespace, and one request."""

    overlays: list[Json]
    request: Json


def _create(obj: Json) -> Json:
    return {"operation": "CREATE", "object": obj}


def _update(old: Json) -> Json:
    new = edited(old, lambda obj: main_of(obj).update(image="other"))
    return {"operation": "UPDATE", "object": new, "oldObject": old}


def _tasks(count: int, containers: int = 0) -> Json:
    inits = [{"name": f"c{n}", "image": "a"} for n in range(containers)]
    pod = template(initContainers=inits) if inits else template()
    return volcano_job(tasks={f"t{n}": pod for n in range(count)})


def _patched(obj: Json) -> Json:
    schema = bundled_schema()
    context = Context(OverlayIndex(read_overlay(each, schema) for each in _MAIN), schema, "default")
    return admit_create(as_workload(obj), context).obj


def _small_overlays(count: int) -> list[Json]:
    return [overlay(f"o{n}", mainContainer={"workingDir": f"/{n}"}) for n in range(count)]


def _clashing_pairs(count: int) -> list[Json]:
    """Each is fine alone, so finding whom to leave out takes a search for each pair."""
    ports = ({"name": f"p{n // 2}", "containerPort": n + 1} for n in range(count))
    return [overlay(f"o{n}", mainContainer={"ports": [port]}) for n, port in enumerate(ports)]


def _holding(value: object, record_values: int = 0) -> Json:
    job = volcano_job()
    main_of(job)["future"] = value
    if record_values:
        edit: Json = {"fields": {"future": {"old": [{"a": {}}] * (record_values // 4 - 20)}}}
        body = {"overlays": [], "targets": [{"keys": ["trainer"], "edit": edit}]}
        packed = base64.b64encode(zlib.compress(orjson.dumps(body))).decode()
        job["metadata"]["annotations"] = {RECORD: f"2:{packed}"}
    return job


def _annotated(job: Json) -> Json:
    job["metadata"]["annotations"] = {"a": "a," * 450}
    return job


def _costly_expressions() -> list[Json]:
    """Together they pass the overlay's limit on the second task."""
    text = "size(variables.list.map(x, 1)) + size(role.name)"
    uses = ", ".join(f"$(variables.v{n})" for n in range(OVERLAY_VARIABLES - 1))
    variables = {f"v{n}": f"{text} + {n}" for n in range(OVERLAY_VARIABLES - 1)}
    listed = "object.metadata.annotations.a.split(',')"
    return [computed(f"mainContainer: {{args: [{uses}]}}", list=listed, **variables)]


_GROWING = [
    computed(
        "mainContainer: {args: [$(variables.x)]}",
        a="object.metadata.annotations.a",
        x="variables.a.replace('', variables.a).replace('', variables.a)",
    )
]
_MAIN = [work.overlay("main") | {"spec": {"mainContainer": {"tty": True}}}]
_LARGE = [overlay("o", allContainers={"args": ["x" * 100_000]})]
SCENES: dict[str, Callable[[], Scene]] = {
    "Most uses of patches: 60 overlays on 1,024 tasks": lambda: Scene(
        _small_overlays(60), _create(torchx_job(1024))
    ),
    "Most roles: 5,000 tasks": lambda: Scene(_MAIN, _create(_tasks(ROLES))),
    "An update of those, once patched": lambda: Scene(_MAIN, _update(_patched(_tasks(ROLES)))),
    "Most values, in the request and in its record": lambda: Scene(
        _MAIN, _update(_holding([{"a": {}}] * (REQUEST_VALUES // 8 - 100), RECORD_VALUES))
    ),
    "Most text: 4 bytes a letter once parsed": lambda: Scene(
        _MAIN, _update(_holding("x" * (3 * MIB - 2000) + "\U0001f600"))
    ),
    "Most searching: 400 overlays that clash in pairs": lambda: Scene(
        _clashing_pairs(400), _create(volcano_job())
    ),
    "Too many steps: 63 expressions that are each near their limit": lambda: Scene(
        _costly_expressions(), _create(_annotated(_tasks(300)))
    ),
    "An expression that would grow to 1 GB": lambda: Scene(
        _GROWING, _create(_annotated(_tasks(1)))
    ),
    "20 KB that would grow to 60 MB": lambda: Scene(_LARGE, _create(_tasks(25, 24))),
    "Too many uses: 200 overlays on 5,000 tasks": lambda: Scene(
        _small_overlays(200), _create(_tasks(ROLES))
    ),
    "Too many roles": lambda: Scene(_MAIN, _create(_tasks(4 * ROLES))),
    "Too many values": lambda: Scene(_MAIN, _create(_holding([[]] * REQUEST_VALUES))),
    "Too many bytes": lambda: Scene(_MAIN, _create(_holding("x" * REQUEST_BYTES))),
}


async def run(rig: Rig) -> None:
    rig.installation.plane.kubectl("delete", "--raw", OVERLAYS.path("crowded"))
    rig.restart()
    await until(lambda: asyncio.to_thread(metric, rig.replica, "podoverlay_reconciling"))
    term, rows, slowest = await _term(rig), [], 0.0
    async with aiohttp.ClientSession() as session:
        for title, build in SCENES.items():
            scene = build()
            await _put_overlays(rig, scene.overlays)
            request = {"uid": "1", "namespace": HEAVY, **scene.request}
            sending = asyncio.create_task(_send(rig, session, orjson.dumps({"request": request})))
            others: list[float] = []
            while not sending.done():
                others.append(await rig.timed(OURS, work.ray_cluster(len(others))))
            seconds, answer = sending.result()
            slowest = max(slowest, *others)
            peak = f"{mebibytes(rig, 'VmHWM'):.0f} MiB"
            rows.append((title, ms(seconds), ms(max(others)), peak, answer))
    print_table(("Request", "Answered in", "Slowest other create", "Peak so far", "Answer"), *rows)
    rig.judge("Peak memory under the costliest requests", mebibytes(rig, "VmHWM"), 250, "MiB")
    rig.judge("Slowest create in another namespace meanwhile", 1000 * slowest, 1000, "ms")
    rig.judge("Changes of leader meanwhile", int(await _term(rig) != term), 0, "times")
    await _put_overlays(rig, [])


async def _term(rig: Rig) -> object:
    spec = (await rig.client.get(LEASES.path(OPERATOR_NAMESPACE, INSTALL_NAME)))["spec"]
    return spec["holderIdentity"], spec["acquireTime"], rig.replica.log.read_text().count("Lease")


async def _put_overlays(rig: Rig, overlays: list[Json]) -> None:
    await asyncio.to_thread(rig.installation.plane.kubectl, "delete", "--raw", OVERLAYS.path(HEAVY))
    await at_once(4, overlays, lambda each: rig.create(HEAVY, each))
    for each in overlays[-1:]:
        await rig.settled(HEAVY, each["metadata"]["name"], applied=0)


async def _send(rig: Rig, session: aiohttp.ClientSession, body: bytes) -> tuple[float, str]:
    """One after the other. Gives the slowest, and what the answer says."""
    slowest, url = 0.0, f"https://127.0.0.1:{rig.replica.port}/mutate"
    for _ in range(REPEATS):
        started = time.perf_counter()
        async with session.post(url, data=io.BytesIO(body), ssl=False) as response:
            text = await response.read()
        slowest = max(slowest, time.perf_counter() - started)
    if not response.ok:
        return slowest, f"{response.status}: {text.decode().strip()}"
    answer = orjson.loads(text)["response"]
    if not answer["allowed"]:
        return slowest, f"refused: {answer['status']['message']}"
    words = ["patched" if "patch" in answer else "admitted", *answer.get("warnings", ())[:1]]
    return slowest, "; ".join(words).replace("podoverlay: ", "")
