"""A dry-run create of a RayCluster with one overlay: among many others, and with many clients."""

import random
from functools import partial

from benchmarks import policies, rules, work
from benchmarks.contenders import (
    CROWDED,
    EARLIER,
    KOPF,
    NONE,
    OURS,
    POLICY,
    STANDBY,
    TITLES,
    start_standbys,
)
from benchmarks.racing import race_creates
from benchmarks.rig import Rig, at_once, ms, print_table

ROUNDS = 500
CLIENTS, BURSTS, BURST = 16, 20, 160
OTHER_OVERLAYS = 1000


async def run(rig: Rig) -> None:
    await at_once(4, range(OTHER_OVERLAYS), partial(_add_other_overlay, rig))
    await rig.settled(CROWDED, f"other-{OTHER_OVERLAYS - 1}", applied=0)
    rig.installation.plane.create(policies.admission_policies(rules.ONE, POLICY))
    standbys = start_standbys(rig.installation)
    for namespace in standbys:
        await rig.create(namespace, work.overlay("main"))

    names = [NONE, POLICY, KOPF, OURS, CROWDED, *standbys]
    times = await race_creates(rig, names, ROUNDS, work.ray_cluster)
    shuffle, seconds = random.Random(0).sample, dict.fromkeys(names, 0.0)
    for _ in range(BURSTS):
        clusters = [work.ray_cluster(next(work.NUMBERS)) for _ in range(BURST)]
        for name in shuffle(names, len(names)):
            seconds[name] += await at_once(CLIENTS, clusters, partial(rig.timed, name))

    # Not a median: a burst is quick or slow by whether the API server collects garbage in it.
    rate = {name: BURSTS * BURST / total for name, total in seconds.items()}
    print_table(
        ("Contender", "Median", f"Creates a second, {CLIENTS} clients"),
        *((TITLES[name], ms(times[name].median), f"{rate[name]:.0f}") for name in names),
    )
    rig.judge("Throughput, over MAP's", rate[OURS] / rate[POLICY], 0.8, least=True)
    crowded = times[CROWDED].median / times[OURS].median
    rig.judge("Median among 1,000 overlays, over that alone", crowded, 1.1)
    if standbys:
        rig.judge("Median, over the baseline's", times[STANDBY].median / times[EARLIER].median, 1)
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
