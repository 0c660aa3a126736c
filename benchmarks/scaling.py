"""The engine's CPU time for ten times the overlays, roles or list entries, in this process."""

import gc
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from statistics import median
from unittest import mock

import orjson

from benchmarks import work
from benchmarks.rig import Rig, ms, print_table
from podoverlay.engine.assessment import assess
from podoverlay.engine.context import Context, Intent
from podoverlay.engine.create import admit_create
from podoverlay.engine.merging import role_cache
from podoverlay.engine.select.index import OverlayIndex
from podoverlay.engine.update import admit_update
from podoverlay.recent import RecentResults
from podoverlay.schema.node import bundled_schema
from podoverlay.spec.reading import read_overlay
from podoverlay.tree import Json
from tests.support.builders import as_workload, edited, main_of, overlay, ray_service, template

ROUNDS = 7
# From a size and a value for the overlays to set, to a workload and its overlays.
_Scene = Callable[[int, str], tuple[Json, list[Json]]]


def _many_overlays(count: int, value: str, rivals: bool = False) -> tuple[Json, list[Json]]:
    def one(n: int) -> Json:
        selector = {"pool": f"{value}{n}"} if rivals else {f"k{n}": value}
        pod = {"nodeSelector": selector, "tolerations": [{"key": f"k{n}"}]}
        main = {"env": [{"name": f"V{n}", "value": value}]}
        return overlay(f"o{n}", template={"spec": pod}, mainContainer=main)

    return work.ray_cluster(0), [one(n) for n in range(count)]


def _many_held_overlays(count: int, value: str) -> tuple[Json, list[Json]]:
    return ray_service(), _many_overlays(count, value)[1]


def _many_roles(count: int, value: str) -> tuple[Json, list[Json]]:
    cluster = work.ray_cluster(0)
    groups = ({"groupName": f"g{n}", "template": template(priority=n)} for n in range(count))
    cluster["spec"]["workerGroupSpecs"] = list(groups)
    return cluster, [work.overlay("main", pool=value)]


def _many_entries(count: int, value: str) -> tuple[Json, list[Json]]:
    """The overlay replaces half of the author's variables, adds as many, and removes a list."""
    cluster = work.ray_cluster(0)
    main_of(cluster)["env"] = [{"name": f"V{n}", "value": "own"} for n in range(count)]
    main_of(cluster)["envFrom"] = [{"secretRef": {"name": f"s{n}"}} for n in range(count)]
    env = [{"name": f"V{2 * n}", "value": value} for n in range(count)]
    return cluster, [overlay(mainContainer={"env": env}, remove=["mainContainer.envFrom"])]


SCENES: dict[str, tuple[_Scene, tuple[int, ...]]] = {
    "overlays": (_many_overlays, (10, 100, 1000)),
    "overlays in conflict": (partial(_many_overlays, rivals=True), (10, 100, 1000)),
    "overlays on a held workload": (_many_held_overlays, (10, 100, 1000)),
    "roles": (_many_roles, (10, 100, 1000)),
    "list entries": (_many_entries, (30, 300, 3000)),
}
_RUNS = ("Create", "Author's update", "Assess, in place", "Assess, all new", "Assess, all edited")


async def run(rig: Rig) -> None:
    rows = []
    for name, (scene, sizes) in SCENES.items():
        jobs = [_jobs(scene, size) for size in sizes]
        gc.collect()
        gc.freeze()
        # As in the operator.
        gc.set_threshold(20_000, 20, 20)
        # Otherwise only the smaller sizes would fit among the merges that a replica keeps.
        with mock.patch.object(role_cache, "_MODELS", RecentResults(room=0)):
            columns = [_times_by_size(sizes, column) for column in zip(*jobs, strict=True)]
        for size, *cells in zip(sizes, *columns, strict=True):
            rows.append((f"{size:,} {name}", *(ms(median(times)) for times in cells)))
        steps = (step for column in columns for step in pairwise(column))
        worst = max(median(b / a for a, b in zip(few, many, strict=True)) for few, many in steps)
        rig.judge(f"CPU for ten times the {name}", worst, 15)
    print_table(("", *_RUNS), *rows)


def _jobs(scene: _Scene, size: int) -> list[Callable[[], object]]:
    def context(value: str) -> Context:
        schema = bundled_schema()
        index = OverlayIndex(read_overlay(each, schema) for each in scene(size, value)[1])
        return Context(index, schema, "default")

    authored, first, second = scene(size, "a")[0], context("a"), context("b")
    result = admit_create(as_workload(authored), first)
    assert {outcome.state for outcome in result.outcomes.values()} == {"applied"}, result.warnings
    stored = orjson.loads(orjson.dumps(result.obj))
    sent = edited(stored, lambda obj: main_of(obj).update(image="other"))
    return [
        lambda: admit_create(as_workload(authored), first),
        lambda: admit_update(as_workload(sent), as_workload(stored), first, Intent.AUTHOR),
        lambda: assess(as_workload(stored), first),
        lambda: assess(as_workload(authored), first),
        lambda: assess(as_workload(stored), second),
    ]


def _times_by_size(sizes: Sequence[int], jobs: Sequence[Callable[[], object]]) -> list[list[float]]:
    """For each size, one time a round. A round runs the sizes back to back and each for about as
    long, so that the machine's fast and slow spells fall on both sides of a ratio."""
    times: list[list[float]] = [[] for _ in sizes]
    for _ in range(ROUNDS):
        for samples, size, job in zip(times, sizes, jobs, strict=True):
            repeats = max(sizes) // size
            started = time.thread_time()
            for _ in range(repeats):
                job()
            samples.append((time.thread_time() - started) / repeats)
    return times
