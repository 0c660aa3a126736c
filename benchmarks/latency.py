"""A dry-run create of a RayCluster, with one client and with sixteen."""

import random
from functools import partial
from statistics import median

from benchmarks import work
from benchmarks.contenders import (
    CROWDED,
    EARLIER,
    NONE,
    NOTHING,
    OURS,
    POLICY,
    STANDBY,
    TITLES,
    start_standbys,
)
from benchmarks.rig import Rig, at_once, ms, p99, print_table, until

ROUNDS, WARM_UP = 1000, 50
CLIENTS, BURSTS, BURST = 16, 7, 160
OTHER_OVERLAYS = 1000


async def run(rig: Rig) -> None:
    await at_once(4, range(OTHER_OVERLAYS), partial(_add_other_overlay, rig))
    await rig.settled(CROWDED, f"other-{OTHER_OVERLAYS - 1}", applied=0)
    standbys = start_standbys(rig.installation)
    for namespace in standbys:
        await rig.create(namespace, work.overlay("main"))
    await _check_same_templates(rig)

    shuffle = random.Random(0).sample
    times: dict[str, list[float]] = {name: [] for name in TITLES}
    for number in range(-WARM_UP, ROUNDS):
        for name in shuffle(list(TITLES), len(TITLES)):
            times[name].append(await rig.timed(name, work.ray_cluster(number)))
    rates: dict[str, list[float]] = {name: [] for name in TITLES}
    for _ in range(BURSTS):
        for name in shuffle(list(TITLES), len(TITLES)):
            clusters = map(work.ray_cluster, range(BURST))
            rates[name].append(BURST / await at_once(CLIENTS, clusters, partial(rig.timed, name)))

    middle = {name: median(values[WARM_UP:]) for name, values in times.items()}
    tail = {name: p99(values[WARM_UP:]) for name, values in times.items()}
    rate = {name: median(values) for name, values in rates.items()}
    print_table(
        ("Contender", "Median", "Over no mutation", "p99", f"Creates a second, {CLIENTS} clients"),
        *(
            (
                title,
                ms(middle[n]),
                f"{middle[n] / middle[NONE]:.2f}×",
                ms(tail[n]),
                f"{rate[n]:.0f}",
            )
            for n, title in TITLES.items()
        ),
    )
    rig.judge("Median, over the policy's", middle[OURS] / middle[POLICY], 1.15)
    rig.judge("p99, over the policy's", tail[OURS] / tail[POLICY], 1.3)
    rig.judge("Throughput, over the policy's", rate[OURS] / rate[POLICY], 0.8, least=True)
    rig.judge("Median among 1,000 overlays, over that alone", middle[CROWDED] / middle[OURS], 1.1)
    if standbys:
        rig.judge("Median, over the baseline's", middle[STANDBY] / middle[EARLIER], 1)
    for replica in standbys.values():
        replica.kill()


async def _add_other_overlay(rig: Rig, number: int) -> None:
    selectors = (
        {"matchLabels": {"team": "rl", "project": f"p{number}"}},
        {"names": [f"p{number}-*"]},
        {"podSelector": {"matchLabels": {"app": f"p{number}"}}},
        {"matchExpressions": [{"key": "team", "operator": "In", "values": [f"t{number}"]}]},
    )
    await rig.create(CROWDED, work.overlay(f"other-{number}", selectors[number % len(selectors)]))


async def _check_same_templates(rig: Rig) -> None:
    async def agree() -> bool:
        spec = {n: (await rig.create(n, work.ray_cluster(0), dryRun="All"))["spec"] for n in TITLES}
        patched = all(spec[n] == spec[POLICY] for n in TITLES if n not in (NONE, NOTHING))
        return patched and spec[POLICY] != spec[NONE] == spec[NOTHING]

    await until(agree, 30)
