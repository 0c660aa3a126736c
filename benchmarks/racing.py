"""Times contenders on the same requests, in turns, once they are seen to give the same result."""

import json
import random
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from itertools import islice
from operator import itemgetter
from statistics import median
from typing import NamedTuple

from benchmarks.contenders import NONE, NOTHING
from benchmarks.rig import Rig, ms, p99, until
from benchmarks.work import NUMBERS
from podoverlay.tree import Json

_WARM_UP = 50


class Times(NamedTuple):
    """One contender's, in seconds."""

    median: float
    p99: float

    def over(self, bare: "Times") -> str:
        """Returns the median, and its ratio to another's, for a table."""
        return f"{ms(self.median)}, {self.median / bare.median:.2f}×"


async def race(
    names: Sequence[str], numbers: Iterable[int], timed: Callable[[str, int], Awaitable[float]]
) -> dict[str, Times]:
    """Each number is a round, in which the contenders go in random order."""
    shuffle, times = random.Random(0).sample, {name: list[float]() for name in names}
    for number in numbers:
        for name in shuffle(names, len(names)):
            times[name].append(await timed(name, number))
    return {name: Times(median(it[_WARM_UP:]), p99(it[_WARM_UP:])) for name, it in times.items()}


async def time_creates(
    rig: Rig, names: Sequence[str], rounds: int, build: Callable[[int], Json]
) -> dict[str, Times]:
    numbers = islice(NUMBERS, _WARM_UP + rounds)
    return await race(names, numbers, lambda name, number: rig.timed(name, build(number)))


async def race_creates(
    rig: Rig, names: Sequence[str], rounds: int, build: Callable[[int], Json]
) -> dict[str, Times]:
    async def agree() -> bool:
        return not await _differing(rig, names, build(next(NUMBERS)))

    # Each contender needs a moment to learn of its policies.
    try:
        await until(agree, 90)
    except TimeoutError:
        raise AssertionError(f"{await _differing(rig, names, build(0))} differ") from None
    results = await time_creates(rig, names, rounds, build)
    assert await agree(), "a contender stopped mutating"
    return results


async def _differing(rig: Rig, names: Sequence[str], obj: Json) -> list[str]:
    """Those whose result is not that of the last, which must have changed something."""
    specs = {name: _spec(await rig.create(name, obj, dryRun="All")) for name in (NONE, *names)}
    unchanged, patched = specs[NONE], specs[names[-1]]
    if patched == unchanged:
        return [names[-1]]
    return [n for n in names if specs[n] != (unchanged if n in (NONE, NOTHING) else patched)]


def _spec(obj: Json) -> object:
    """MAP applies its policies in no set order, so that of new variables does not count. Nor does
    their place among what Kubernetes' own admission has added to a pod."""
    if obj["kind"] != "Pod":
        for group in obj["spec"]["workerGroupSpecs"]:
            group["template"]["spec"]["containers"][0]["env"].sort(key=itemgetter("name"))
        return obj["spec"]
    spec = json.loads(re.sub(r"kube-api-access-\w+", "token", json.dumps(obj["spec"])))
    main = spec["containers"][0]
    for entries in (spec["tolerations"], spec["volumes"], main["env"], main["volumeMounts"]):
        entries.sort(key=str)
    return spec, obj["metadata"]["labels"]
