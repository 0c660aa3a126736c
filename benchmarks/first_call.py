"""What it costs to be called before another webhook too, as beside Kueue."""

from benchmarks import work
from benchmarks.contenders import AHEAD, NONE, NOTHING, OURS, TITLES
from benchmarks.policies import only
from benchmarks.racing import race_creates
from benchmarks.rig import Rig, ms, print_table, until
from podoverlay.kube.resources import MUTATING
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
    times = await race_creates(rig, [NONE, NOTHING, OURS, AHEAD], ROUNDS, work.ray_cluster)
    await rig.client.delete(MUTATING.path(name=AHEAD), {})
    print_table(
        ("A create, with", "Median", "Over no mutation"),
        *(
            (TITLES[k], ms(it.median), f"{it.median / times[NONE].median:.2f}×")
            for k, it in times.items()
        ),
    )
