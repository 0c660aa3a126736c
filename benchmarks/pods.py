"""What running pods add to the leader's memory: those of other owners, and those of RayClusters."""

from collections.abc import Callable
from functools import partial

from benchmarks import work
from benchmarks.contenders import OURS
from benchmarks.rig import Rig, add_default_account, at_once, mebibytes, print_table, until
from podoverlay.kube.resources import PODS
from podoverlay.tree import Json
from tests.support.builders import overlay, owned_by
from tests.support.clusters import metric
from tests.support.pods import RUNNING, pod_from

COUNT, PER_OWNER, ROLE = 20_000, 10, "worker/group-0"


def _of_a_raycluster(number: int) -> Json:
    cluster = work.ray_cluster(number // PER_OWNER)
    return pod_from(cluster, ROLE, f"{cluster['metadata']['name']}-group-0-worker-{number:05}")


def _of_another_owner(number: int) -> Json:
    pod, name = _of_a_raycluster(number), f"web-{number // PER_OWNER}"
    pod["metadata"] = {"name": f"{name}-{number}", "labels": {"app": name}}
    return owned_by(
        pod, {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": name}}
    )


async def run(rig: Rig) -> None:
    await _leave_one_pod_stuck(rig)
    readings = {"none": await _after_a_restart(rig)}
    for title, build in (("other owners", _of_another_owner), ("RayClusters", _of_a_raycluster)):
        await at_once(8, range(COUNT), partial(_add_running, rig, build))
        readings[f"and {COUNT:,} of {title}"] = await _after_a_restart(rig)
    print_table(
        ("Running pods", "Resident MiB", "Peak MiB"),
        *((title, *(f"{it:.1f}" for it in both)) for title, both in readings.items()),
    )
    none, others, _ = readings.values()
    added = max(after - before for before, after in zip(none, others, strict=True))
    rig.judge("Memory for 20,000 running pods of other owners", max(added, 0), 10, "MiB")


async def _leave_one_pod_stuck(rig: Rig) -> None:
    await add_default_account(rig, OURS)
    cluster = await rig.create(OURS, work.ray_cluster(COUNT))
    await rig.client.create(PODS.path(OURS), pod_from(cluster, ROLE, "stuck"))
    selector = {"names": [cluster["metadata"]["name"]]}
    await rig.create(OURS, overlay("late", selector=selector, template={"spec": {"hostname": "a"}}))
    await rig.settled(OURS, "late", applied=1)


async def _after_a_restart(rig: Rig) -> tuple[float, float]:
    """The leader finds the stuck pod only once it has listed all that it watches."""

    async def has_listed() -> bool:
        return bool(metric(rig.replica, "podoverlay_stuck_pods"))

    rig.restart()
    await until(has_listed)
    return mebibytes(rig, "VmRSS"), mebibytes(rig, "VmHWM")


async def _add_running(rig: Rig, build: Callable[[int], Json], number: int) -> None:
    pod = await rig.client.create(PODS.path(OURS), build(number))
    await rig.client.patch(
        f"{PODS.path(OURS, pod['metadata']['name'])}/status", {"status": RUNNING}
    )
