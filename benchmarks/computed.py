"""An overlay with computed values and a condition, beside the same overlay with constants."""

import random
from statistics import median

from benchmarks import work
from benchmarks.contenders import COMPUTED, CONSTANT
from benchmarks.rig import Rig, mebibytes, ms, p99, print_table
from podoverlay.tree import Json

ROUNDS, WARM_UP = 1500, 50
_TITLES = {CONSTANT: "constants", COMPUTED: "three variables and a condition"}


def overlay(computed: bool) -> Json:
    """On `work.ray_cluster(0)` with one group, both give the same templates."""
    values = {"team": "rl", "cpus": "2", "mirrored": "mirror.example.com/rayproject/ray:2.52.0"}
    manifest = work.overlay("main")
    [patch] = manifest["spec"]["roles"]
    if computed:
        values = {name: f"$(variables.{name})" for name in values}
        patch["when"] = "container.limit('cpu') > 1"
        manifest["spec"]["variables"] = [
            {"name": "team", "expression": "object.metadata.labels['team']"},
            {"name": "cpus", "expression": "container.limit('cpu')"},
            {
                "name": "mirrored",
                "expression": "'mirror.example.com/' + image(container.image).path",
            },
        ]
    patch["template"]["spec"]["nodeSelector"]["team"] = values["team"]
    patch["mainContainer"]["env"].append({"name": "OMP_NUM_THREADS", "value": values["cpus"]})
    patch["mainContainer"]["image"] = values["mirrored"]
    return manifest


def unseen_cluster(number: int) -> Json:
    """Every input of every expression is new: the label, the image and each group's CPUs."""
    cluster = work.ray_cluster(number, {"team": f"t{number}"})
    for position, group in enumerate(cluster["spec"]["workerGroupSpecs"]):
        container = group["template"]["spec"]["containers"][0]
        container["image"] += f"-{number}"
        container["resources"]["limits"]["cpu"] = str(2 + work.GROUPS * number + position)
    return cluster


async def run(rig: Rig) -> None:
    before = mebibytes(rig, "VmRSS")
    for namespace in _TITLES:
        await rig.create(namespace, overlay(namespace == COMPUTED))
        await rig.settled(namespace, "main", applied=0)
    await _check_same_templates(rig)
    library = mebibytes(rig, "VmRSS") - before

    shuffle, rows = random.Random(0).sample, []
    for inputs, build in (("as before", work.ray_cluster), ("all new", unseen_cluster)):
        times: dict[str, list[float]] = {name: [] for name in _TITLES}
        for number in range(WARM_UP + ROUNDS):
            for name in shuffle(list(_TITLES), len(_TITLES)):
                times[name].append(await rig.timed(name, build(number)))
        middle = {name: median(values[WARM_UP:]) for name, values in times.items()}
        for name, title in _TITLES.items():
            ratio = f"{middle[name] / middle[CONSTANT]:.2f}×"
            rows.append((title, inputs, ms(middle[name]), ratio, ms(p99(times[name][WARM_UP:]))))
        what = f"Computed values over constants, inputs {inputs}"
        rig.judge(what, middle[COMPUTED] / middle[CONSTANT], 1.1)
    print_table(("Overlay", "Inputs", "Median", "Over constants", "p99"), *rows)
    print(f"The first computed overlay added {library:.0f} MiB.\n", flush=True)


async def _check_same_templates(rig: Rig) -> None:
    cluster = work.ray_cluster(0)
    del cluster["spec"]["workerGroupSpecs"][1:]
    constant, computed = [await rig.create(name, cluster, dryRun="All") for name in _TITLES]
    assert constant["spec"] == computed["spec"], "the two overlays differ"
    assert "mirror.example.com" in str(computed["spec"]), "the overlays did nothing"
