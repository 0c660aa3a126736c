"""An overlay with computed values and a condition, beside the same overlay with constants."""

from benchmarks import work
from benchmarks.contenders import COMPUTED, CONSTANT
from benchmarks.policies import GROUPS
from benchmarks.racing import time_creates
from benchmarks.rig import Rig, mebibytes, ms, print_table
from podoverlay.tree import Json

ROUNDS = 1500
_TITLES = {CONSTANT: "constants", COMPUTED: "three variables and a condition"}
_VARIABLES = {
    "team": "object.metadata.labels['team']",
    "cpus": "container.limit('cpu')",
    "mirrored": "'mirror.example.com/' + image(container.image).path",
}


def overlay(computed: bool) -> Json:
    """Both give `work.ray_cluster` the same templates. Constants take an entry for each group."""
    manifest = work.overlay("main")
    if computed:
        manifest["spec"]["variables"] = [
            {"name": k, "expression": v} for k, v in _VARIABLES.items()
        ]
        patch = _patch(*(f"$(variables.{name})" for name in _VARIABLES))
        manifest["spec"]["roles"] = [patch | {"when": "container.limit('cpu') > 1"}]
    else:
        manifest["spec"]["roles"] = [
            _patch("rl", str(n + 2), "mirror.example.com/rayproject/ray:2.52.0")
            | {"names": [f"group-{n}"]}
            for n in range(GROUPS)
        ]
    return manifest


def _patch(team: str, cpus: str, image: str) -> Json:
    [patch] = work.overlay("main")["spec"]["roles"]
    patch["template"]["spec"]["nodeSelector"]["team"] = team
    patch["mainContainer"]["env"].append({"name": "OMP_NUM_THREADS", "value": cpus})
    patch["mainContainer"]["image"] = image
    return patch


async def run(rig: Rig) -> None:
    # An earlier benchmark may have loaded the library.
    await rig.restart_as_leader(CONSTANT)
    before = mebibytes(rig, "VmRSS")
    for namespace in _TITLES:
        await rig.create(namespace, overlay(namespace == COMPUTED))
        await rig.settled(namespace, "main", applied=0)
    await _check_same_templates(rig)
    library = mebibytes(rig, "VmRSS") - before

    rows = []
    for inputs, build in (("that recur", work.ray_cluster), ("never seen", work.unseen_cluster)):
        times = await time_creates(rig, list(_TITLES), ROUNDS, build)
        ratios = {name: it.median / times[CONSTANT].median for name, it in times.items()}
        for name, it in times.items():
            rows.append((_TITLES[name], inputs, ms(it.median), f"{ratios[name]:.2f}×", ms(it.p99)))
        # Constants can give the same templates only where the inputs recur.
        if build is work.ray_cluster:
            rig.judge("Computed values, over constants", ratios[COMPUTED], 1.1)
    print_table(("Overlay", "Inputs", "Median", "Over constants", "p99"), *rows)
    print(f"The first computed overlay added {library:.0f} MiB.\n", flush=True)


async def _check_same_templates(rig: Rig) -> None:
    cluster = work.ray_cluster(0)
    constant, computed = [await rig.create(name, cluster, dryRun="All") for name in _TITLES]
    assert constant["spec"] == computed["spec"], "the two overlays differ"
    assert "mirror.example.com" in str(computed["spec"]), "the overlays did nothing"
