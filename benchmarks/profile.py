"""Where one admission's time goes, with the CPU's caches warm and with them flushed.

Between two requests the API server has the CPU, so the webhook really runs cold.
"""

import time
from itertools import pairwise
from statistics import median

import orjson

from benchmarks import work
from benchmarks.rig import Rig, print_table
from podoverlay.engine.context import Context
from podoverlay.engine.create import admit_create
from podoverlay.engine.overlay_index import OverlayIndex
from podoverlay.limits import MIB
from podoverlay.schema.node import bundled_schema
from podoverlay.spec.reading import read_overlay
from podoverlay.webhook.json_patch import json_patch
from podoverlay.webhook.review import encode_patch, parse_review
from tests.builders import KINDS

ROUNDS = 200
_PARTS = ("Parse", "Match, merge, check and record", "Encode")


async def run(rig: Rig) -> None:
    schema = bundled_schema()
    context = Context(OverlayIndex([read_overlay(work.overlay("main"), schema)]), schema, "default")
    request = {"uid": "1", "operation": "CREATE", "object": work.ray_cluster(0)}
    body, rows = orjson.dumps({"request": request}), []
    for title, size in (("warm", 0), ("flushed", 48 * MIB)):
        source, target, rounds = bytearray(size), bytearray(size), []
        for _ in range(ROUNDS):
            target[:] = source
            rounds.append(_admit(body, context))
        rows.append(
            (title, *(f"{median(part) * 1e6:.0f} µs" for part in zip(*rounds, strict=True)))
        )
    print_table(("CPU caches", *_PARTS), *rows)


def _admit(body: bytes, context: Context) -> list[float]:
    marks = [time.perf_counter()]
    workload = KINDS.workload(parse_review(body).obj)
    marks.append(time.perf_counter())
    merged = admit_create(workload, context).obj
    marks.append(time.perf_counter())
    encode_patch(json_patch(workload.obj, merged))
    marks.append(time.perf_counter())
    return [end - start for start, end in pairwise(marks)]
