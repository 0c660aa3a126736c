"""What the catalogue costs those who only run Ray."""

from itertools import islice
from statistics import median

from benchmarks import work
from benchmarks.contenders import OURS
from benchmarks.rig import Rig, mebibytes, ms, p99, print_table, until
from podoverlay.kube.resources import MUTATING, WORKLOAD_KINDS
from podoverlay.names import KINDS_NAME
from podoverlay.sandbox.installation import Installation, install_crds
from podoverlay.tree import Json
from tests.support.api import Api, eventually
from tests.support.kinds import CATALOGUE, PODS_ENABLED, catalogue_crds, catalogue_files, kind_says

# In this order a drift of the machine falls on both sides alike.
TURNS = (False, True, True, False) * 5
ROUNDS, WARM_UP = 150, 20
_DECLARED = [obj for obj in catalogue_files() if obj["kind"] == WORKLOAD_KINDS.kind]


def install(installation: Installation) -> None:
    """It needs kube-controller-manager, which gathers the rights."""
    plane = installation.plane
    install_crds(plane, catalogue_crds())
    plane.create(catalogue_files())
    rules = ("get", "clusterrole/podoverlay-kinds", "--output=jsonpath={.rules[*].verbs[0]}")
    eventually(lambda: len(plane.run_kubectl(*rules).stdout.split()) > len(CATALOGUE))


def wait_until_served(rig: Rig, declared: list[Json] = _DECLARED) -> None:
    for declaration in declared:
        kind_says(Api(rig.installation.plane.kubeconfig), declaration)


async def run_idle(rig: Rig) -> None:
    for is_on, what, limit in ((False, "", 120), (True, ", with the catalogue on", 130)):
        await _turn(rig, is_on)
        await rig.restart_as_leader(OURS)
        rig.judge(f"Peak memory, idle{what}", mebibytes(rig, "VmHWM"), limit, "MiB")


async def run(rig: Rig) -> None:
    serve_pods(rig, OURS)
    pods = [it for it in _DECLARED if it["metadata"]["name"] == "pod"]
    for what, declared in (("the kind Pod", pods), ("the catalogue", _DECLARED)):
        times: dict[bool, list[float]] = {False: [], True: []}
        for is_on in TURNS:
            await _turn(rig, is_on, declared)
            numbers = islice(work.NUMBERS, WARM_UP + ROUNDS)
            turn = [await rig.timed(OURS, work.ray_cluster(number)) for number in numbers]
            times[is_on] += turn[WARM_UP:]
        print_table(
            (f"With {what}", "Median", "p99"),
            *(("on" if on else "off", ms(median(it)), ms(p99(it))) for on, it in times.items()),
        )
        ratio = median(times[True]) / median(times[False])
        rig.judge(f"A RayCluster's median with {what} on, over off", ratio, 1.02)
    await _turn(rig, True)


def serve_pods(rig: Rig, namespace: str) -> None:
    declaration, _ = catalogue_files("Pod")
    (api := Api(rig.installation.plane.kubeconfig, namespace)).apply(declaration)
    api.label_namespace(PODS_ENABLED)
    kind_says(api, declaration)


async def turn_off(rig: Rig) -> None:
    """With a new replica, whose peak of memory has no part of it."""
    if (await rig.client.get(WORKLOAD_KINDS.path()))["items"]:
        await _turn(rig, False)
        rig.restart()


async def _turn(rig: Rig, is_on: bool, declared: list[Json] = _DECLARED) -> None:
    plane = rig.installation.plane
    if not is_on:
        plane.kubectl("delete", "--raw", WORKLOAD_KINDS.path())
    elif not (await rig.client.get(WORKLOAD_KINDS.path()))["items"]:
        plane.create(declared)
        wait_until_served(rig, declared)

    async def has_followed() -> bool:
        configuration = await rig.client.get(MUTATING.path("", KINDS_NAME))
        return bool(configuration.get("webhooks")) == is_on

    await until(has_followed, 30)
