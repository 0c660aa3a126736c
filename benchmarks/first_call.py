"""What it costs to be called before another webhook too, as beside Kueue."""

from benchmarks import work
from benchmarks.contenders import AHEAD, NONE, NOTHING, OURS, TITLES
from benchmarks.policies import only
from benchmarks.racing import race_creates
from benchmarks.rig import Rig, print_table, until
from podoverlay.kube.resources import MUTATING, OVERLAYS
from podoverlay.names import FIRST_NAME

ROUNDS = 500


async def run(rig: Rig) -> None:
    async def is_called_first() -> bool:
        return "webhooks" in await rig.client.get(MUTATING.path(name=FIRST_NAME))

    idle = await rig.client.get(MUTATING.path(name=f"rival-{NOTHING}"))
    hooks = [hook | {"namespaceSelector": only(AHEAD)} for hook in idle["webhooks"]]
    await rig.client.create(MUTATING.path(), {"metadata": {"name": AHEAD}, "webhooks": hooks})
    await rig.create(AHEAD, work.overlay("main"))
    await until(is_called_first, 30)
    names = [NONE, NOTHING, OURS, AHEAD]
    columns = [await race_creates(rig, names, ROUNDS, work.ray_cluster)]
    labelling = work.overlay("main")
    labelling["spec"]["workload"] = {"metadata": {"labels": {"queue": "research"}}}
    for namespace in (OURS, AHEAD):
        await rig.client.patch(OVERLAYS.path(namespace, "main"), labelling)
    columns.append(await race_creates(rig, names, ROUNDS, work.ray_cluster))
    await rig.client.patch(OVERLAYS.path(OURS, "main"), {"spec": {"workload": None}})
    await rig.client.delete(MUTATING.path(name=AHEAD), {})
    print_table(
        ("Median", "An overlay for templates", "One that sets a label too"),
        *((TITLES[name], *(it[name].over(it[NONE]) for it in columns)) for name in names),
    )
