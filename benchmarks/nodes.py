"""What 5,000 nodes cost: memory, admission, and work for their heartbeats."""

import os
import time
from functools import partial
from itertools import islice
from unittest import mock

import aiohttp
import orjson

from benchmarks import work
from benchmarks.contenders import OURS
from benchmarks.racing import race
from benchmarks.rig import Rig, add_default_account, at_once, mebibytes, print_table, until
from podoverlay.kube.resources import NODES, PODS
from podoverlay.sandbox.process import free_port
from podoverlay.timestamps import timestamp
from podoverlay.tree import Json
from tests.support.builders import pool
from tests.support.clusters import metric
from tests.support.pods import RUNNING, pod_from

COUNT, POOLS, HELD, ROUNDS = 5000, 40, 20, 3000
_SEES_FEW_NODES = """
import functools, podoverlay.kube.surroundings as it
it.Informer = functools.partial(it.Informer, label="!example.com/instance")
"""


def _node(number: int) -> Json:
    """As a cloud's GPU node is: 60 labels, of which three are its own, and a list of images."""
    name, group = f"ip-10-{number // 250}-{number % 250}-7.ec2.internal", number % POOLS
    labels = {f"feature.node.kubernetes.io/trait-{n}": str(group % (n + 1)) for n in range(56)}
    labels |= {"kubernetes.io/hostname": name, "example.com/instance": f"i-{number:017x}"}
    labels |= {"nvidia.com/gfd.timestamp": str(1_700_000_000 + number), "pool": f"p{group}"}
    sizes = {"cpu": "95690m", "memory": f"{1_130_000_000 + number % 200}Ki", "pods": "737"}
    sizes |= {"nvidia.com/gpu": "8", "ephemeral-storage": "95491281146", "hugepages-2Mi": "0"}
    images = [
        {"names": [f"example.com/image-{n}@sha256:{n:064x}"], "sizeBytes": n} for n in range(50)
    ]
    return {
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": [{"key": "dedicated", "value": f"t{group}", "effect": "NoSchedule"}]},
        "status": {"capacity": sizes, "allocatable": sizes, "images": images},
    }


async def run(rig: Rig) -> None:
    await _hold_some_workloads(rig)
    few = await _after_a_restart(rig)
    await at_once(8, range(COUNT), lambda it: rig.client.create(NODES.path(), _node(it)))
    many = await _after_a_restart(rig)
    print_table(
        ("Nodes", "Resident MiB", "Peak MiB"),
        *((title, *(f"{it:.1f}" for it in both)) for title, both in (("4", few), ("5,004", many))),
    )
    added = max(after - before for before, after in zip(few, many, strict=True))
    rig.judge("Memory for 5,000 nodes", added, 25, "MiB")
    await _heartbeats(rig)
    await _admission(rig)
    rig.installation.plane.kubectl(
        "delete", "--raw", f"{NODES.path()}?labelSelector=example.com/instance"
    )


async def _hold_some_workloads(rig: Rig) -> None:
    """Those are the ones that a change to a node has assessed again."""
    await add_default_account(rig, OURS)
    for number in range(HELD):
        cluster = await rig.create(OURS, work.ray_cluster(next(work.NUMBERS), {"is": "held"}))
        pod = await rig.client.create(PODS.path(OURS), pod_from(cluster, "head", f"held-{number}"))
        await rig.client.patch(
            f"{PODS.path(OURS, pod['metadata']['name'])}/status", {"status": RUNNING}
        )
    await rig.create(OURS, pool("nowhere", "held", selector={"matchLabels": {"is": "held"}}))


async def _after_a_restart(rig: Rig) -> tuple[float, float]:
    await rig.restart_as_leader(OURS)
    return mebibytes(rig, "VmRSS"), mebibytes(rig, "VmHWM")


async def _heartbeats(rig: Rig) -> None:
    """A new label follows them, and has each held workload assessed once."""

    def assessments() -> float:
        return metric(rig.replica, "podoverlay_assessments_total")

    async def beat(number: int) -> None:
        ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": timestamp()}
        path = NODES.path(name=_node(number)["metadata"]["name"])
        await rig.client.patch(f"{path}/status", {"status": {"conditions": [ready]}})

    async def has_followed() -> bool:
        return assessments() >= before + HELD

    before = assessments()
    await at_once(8, range(COUNT), beat)
    await rig.client.patch(NODES.path(name="cpu-1"), {"metadata": {"labels": {"seen": "all"}}})
    await until(has_followed)
    rig.judge("Assessments for 5,000 heartbeats", assessments() - before - HELD, 0, "runs")


async def _admission(rig: Rig) -> None:
    """Straight to two standbys, of which one is shown only the first four nodes."""
    folder = rig.installation.plane.folder / "few-nodes"
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(_SEES_FEW_NODES)
    start = partial(rig.installation.start_replica, "--drain-seconds=0")
    with mock.patch.dict(os.environ, PYTHONPATH=str(folder)):
        replicas = {"4": start(port=free_port())}
    replicas["5,004"] = start(port=free_port())
    for replica in replicas.values():
        replica.wait_ready()
    async with aiohttp.ClientSession() as session:

        async def timed(name: str, number: int) -> float:
            cluster = work.cluster_of(number, team=number, tag=number, size=number % 7)
            for group in cluster["spec"]["workerGroupSpecs"]:
                resources = group["template"]["spec"]["containers"][0]["resources"]
                resources["requests"] = resources["limits"] = {"cpu": f"{1000 + number % 50_000}m"}
            request = {"uid": "1", "operation": "CREATE", "namespace": OURS, "object": cluster}
            url, body = f"https://127.0.0.1:{replicas[name].port}/mutate", {"request": request}
            started = time.perf_counter()
            async with session.post(url, data=orjson.dumps(body), ssl=False) as response:
                assert b'"patch"' in await response.read()
            return time.perf_counter() - started

        times = await race(list(replicas), islice(work.NUMBERS, ROUNDS), timed)
    for replica in replicas.values():
        replica.kill()
    print_table(
        ("Nodes", "Median admission"),
        *((k, f"{1e6 * it.median:.0f} µs") for k, it in times.items()),
    )
    rig.judge(
        "Admission among 5,000 nodes, over 4", times["5,004"].median / times["4"].median, 1.03
    )
