"""Where the webhook's time goes, for those requests of `peers` and `reapply` that need the engine.

Between two requests the API server has the CPU, so the CPU's caches are flushed before each.
"""

import pkgutil
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from statistics import median
from typing import Any
from unittest import mock

import orjson

from benchmarks import policies, rules, work
from benchmarks.rig import Rig, print_table
from podoverlay.engine.context import Context, Intent
from podoverlay.engine.create import admit_create
from podoverlay.engine.select.index import OverlayIndex
from podoverlay.engine.update import admit_update
from podoverlay.limits import MIB
from podoverlay.scheduling.obstacles import Surroundings
from podoverlay.schema.node import bundled_schema
from podoverlay.spec.reading import read_overlay
from podoverlay.tree import Json
from podoverlay.webhook.review import encode_patch, json_patch, parse_review
from tests.support.builders import KINDS
from tests.support.surroundings import Given, sandbox_nodes

ROUNDS = 400


def _cold(number: int) -> Json:
    return work.unlike_any(work.ray_cluster(number), number)


_REQUESTS = {
    "1 overlay, cold": (rules.ONE, _cold, False),
    "10 overlays, cold": (rules.TEN, _cold, False),
    "10 computed": (rules.TEN_COMPUTED, work.fleet_cluster, False),
    "The same, new inputs": (rules.TEN_COMPUTED, work.unseen_cluster, False),
    "A re-apply, cold": (rules.ONE, _cold, True),
}
# The engine's functions that make up each stage. None of them calls another.
_STAGES = {
    "Read the record, and undo it": ("update.read_record", "update.recover_original"),
    "Match overlays, and evaluate": ("create.find_desired", "update.find_desired"),
    "Merge": ("merging.merger.merge_target", "merging.role_cache.RoleCache.merged_like"),
    "Check the pods": (
        "merging.merger.FaultFinder.added",
        "merging.merger.WorkloadMerger._side_doors",
    ),
    "Check that a node fits": ("context.Site.has_obstacles",),
    "Write the record": (
        "merging.merger.WorkloadMerger._with_its_edit",
        "create.annotations_for",
    ),
}
_REST, _ALL = "Parse, find the roles, check limits, report and encode", "In all"


async def run(rig: Rig) -> None:
    nodes = [*sandbox_nodes(), *map(work.node, range(work.TEAMS))]
    surroundings = Given(nodes, PriorityClass={"training": {}})
    columns = [_profile(*request, surroundings) for request in _REQUESTS.values()]
    rows = ((it, *(f"{each[it] * 1e3:.2f}" for each in columns)) for it in (*_STAGES, _REST, _ALL))
    print_table(("Milliseconds", *_REQUESTS), *rows)


def _profile(
    enforced: list[rules.Rule],
    build: Callable[[int], Json],
    is_reapply: bool,
    surroundings: Surroundings,
) -> dict[str, float]:
    schema, spent = bundled_schema(), Counter[str]()
    overlays = (read_overlay(it, schema) for it in policies.overlays(enforced, "default"))
    context = Context(OverlayIndex(overlays), schema, "default", surroundings=surroundings)
    source, target, rounds = bytearray(48 * MIB), bytearray(48 * MIB), []
    with ExitStack() as stack:
        for stage, names in _STAGES.items():
            for name in (f"podoverlay.engine.{it}" for it in names):
                stack.enter_context(mock.patch(name, _timed(name, stage, spent)))
        for _ in range(ROUNDS):
            body = _request(build(next(work.NUMBERS)), context, is_reapply)
            target[:] = source
            spent.clear()
            started = time.perf_counter_ns()
            _admit(body, context)
            total = time.perf_counter_ns() - started
            rounds.append(Counter({**spent, _REST: total - spent.total(), _ALL: total}))
    return {stage: median(it[stage] for it in rounds) / 1e9 for stage in (*_STAGES, _REST, _ALL)}


def _timed(name: str, stage: str, spent: Counter[str]) -> Callable[..., Any]:
    function = pkgutil.resolve_name(name)

    def timed(*arguments: Any, **keywords: Any) -> Any:
        started = time.perf_counter_ns()
        result = function(*arguments, **keywords)
        spent[stage] += time.perf_counter_ns() - started
        return result

    return timed


def _request(cluster: Json, context: Context, is_reapply: bool) -> bytes:
    request = {"uid": "1", "operation": "CREATE", "object": cluster}
    if is_reapply:
        stored = admit_create(KINDS.workload(cluster), context).obj
        from_git = stored | {"spec": cluster["spec"]}
        request |= {"operation": "UPDATE", "object": from_git, "oldObject": stored}
    return orjson.dumps({"request": request})


def _admit(body: bytes, context: Context) -> None:
    review = parse_review(body)
    workload = KINDS.workload(review.obj)
    if review.old:
        result = admit_update(workload, workload.with_obj(review.old), context, Intent.AUTHOR)
    else:
        result = admit_create(workload, context)
    assert encode_patch(json_patch(workload.obj, result.obj))
    assert not result.warnings, result.warnings
