"""What the catalogue costs those who only run Ray."""

from itertools import islice
from statistics import median

from benchmarks import work
from benchmarks.contenders import OURS
from benchmarks.rig import Rig, mebibytes, ms, p99, print_table, until
from podoverlay.kube.resources import MUTATING, WORKLOAD_KINDS
from podoverlay.names import KINDS_NAME
from podoverlay.sandbox.installation import Installation, install_crds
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


def wait_until_served(rig: Rig) -> None:
    for declaration in _DECLARED:
        kind_says(Api(rig.installation.plane.kubeconfig), declaration)


async def run_idle(rig: Rig) -> None:
    for is_on, what, limit in ((False, "", 120), (True, ", with the catalogue on", 130)):
        await _turn(rig, is_on)
        await rig.restart_as_leader(OURS)
        rig.judge(f"Peak memory, idle{what}", mebibytes(rig, "VmHWM"), limit, "MiB")


async def run(rig: Rig) -> None:
    times: dict[bool, list[float]] = {False: [], True: []}
    serve_pods(rig, OURS)
    for is_on in TURNS:
        await _turn(rig, is_on)
        numbers = islice(work.NUMBERS, WARM_UP + ROUNDS)
        turn = [await rig.timed(OURS, work.ray_cluster(number)) for number in numbers]
        times[is_on] += turn[WARM_UP:]
    await _turn(rig, True)
    print_table(
        ("The catalogue", "Median", "p99"),
        *(("on" if is_on else "off", ms(median(it)), ms(p99(it))) for is_on, it in times.items()),
    )
    ratio = median(times[True]) / median(times[False])
    rig.judge("Median with the catalogue and Pod on, over off", ratio, 1.02)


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


async def _turn(rig: Rig, is_on: bool) -> None:
    plane = rig.installation.plane
    if not is_on:
        plane.kubectl("delete", "--raw", WORKLOAD_KINDS.path())
    elif not (await rig.client.get(WORKLOAD_KINDS.path()))["items"]:
        plane.create(_DECLARED)
        wait_until_served(rig)

    async def has_followed() -> bool:
        configuration = await rig.client.get(MUTATING.path("", KINDS_NAME))
        return bool(configuration.get("webhooks")) == is_on

    await until(has_followed, 30)
