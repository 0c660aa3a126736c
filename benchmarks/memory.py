"""Resident memory of the leader: with a full cluster, and over many admissions."""

import time
from functools import partial

import aiohttp
import orjson

from benchmarks import work
from benchmarks.contenders import FLEET
from benchmarks.rig import Rig, at_once, mebibytes, print_table
from benchmarks.rollout import TEAMS, add_clusters
from podoverlay.kube.resources import OVERLAYS
from tests.support.builders import KINDS

WORKLOADS, ADMISSIONS, STEP = 10_000, 50_000, 10_000


async def run(rig: Rig) -> None:
    rig.installation.plane.kubectl("delete", "--raw", OVERLAYS.path("crowded"))
    await at_once(4, range(TEAMS), partial(_add_team_overlay, rig))
    pages = rig.client.pages(KINDS["RayCluster"].resource, FLEET, metadata_only=True)
    existing = sum([len(page["items"]) async for page in pages])
    await add_clusters(rig, range(existing, WORKLOADS))
    await rig.settled(FLEET, f"team-{TEAMS - 1}", WORKLOADS // TEAMS)

    await _time_a_start(rig)
    rig.judge(
        "Peak memory, 10,000 workloads and 1,000 overlays", mebibytes(rig, "VmHWM"), 250, "MiB"
    )

    readings = []
    async with aiohttp.ClientSession() as session:
        for start in range(0, ADMISSIONS + STEP, STEP):
            await at_once(4, range(start, start + STEP), partial(_admit, rig, session))
            readings.append(mebibytes(rig, "VmRSS"))
    print_table(
        (
            "Admissions after a warm-up",
            *(f"{count:,}" for count in range(0, ADMISSIONS + STEP, STEP)),
        ),
        ("Resident MiB", *(f"{reading:.1f}" for reading in readings)),
    )
    rig.judge("Memory after 50,000 admissions, over before", readings[-1] / readings[0], 1.02)
    rig.judge("Peak memory, after those admissions", mebibytes(rig, "VmHWM"), 250, "MiB")


async def _time_a_start(rig: Rig) -> None:
    rig.replica.child.terminate()
    rig.replica.child.wait()
    started = time.perf_counter()
    rig.installation.plane.kubectl("get", "rayclusters", "--all-namespaces", "--output=json")
    reading, started = time.perf_counter() - started, time.perf_counter()
    rig.restart()
    admitting = time.perf_counter() - started
    await rig.until_it_leads(FLEET)
    times = {
        "`kubectl get -A -o json` has read them": reading,
        "A new replica admits": admitting,
        "It has assessed them all, and writes status": time.perf_counter() - started,
    }
    rows = ((title, f"{it:.1f} s, {it / reading:.1f}×") for title, it in times.items())
    print_table((f"{WORKLOADS:,} workloads", "After"), *rows)


async def _add_team_overlay(rig: Rig, team: int) -> None:
    overlay = work.overlay(f"team-{team}")
    variable = {"name": "TEAM", "value": str(team)}
    overlay["spec"] = {
        "selector": {"matchLabels": {"team": f"t{team}"}},
        "mainContainer": {"env": [variable]},
    }
    await rig.create(FLEET, overlay)


async def _admit(rig: Rig, session: aiohttp.ClientSession, number: int) -> None:
    """Straight to the webhook, since the API server would only make this slower."""
    # Each shape comes three times, which fills all that a replica keeps across requests.
    cluster = work.ray_cluster(number, {"team": f"t{number // 3 % TEAMS}"})
    work.unlike_any(cluster, number // 3)
    request = {"uid": str(number), "operation": "CREATE", "namespace": FLEET, "object": cluster}
    url = f"https://127.0.0.1:{rig.replica.port}/mutate"
    async with session.post(url, data=orjson.dumps({"request": request}), ssl=False) as response:
        assert b'"patch"' in await response.read()
