"""The pods that can't start for a value that an overlay set."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from podoverlay.engine import Blame, Context, MergedWorkload
from podoverlay.scheduling.obstacles import Obstacle
from podoverlay.scheduling.references import pull_secrets
from podoverlay.status.waits import IMAGE
from podoverlay.tree import Json

FAILING_PODS, DEGRADED = "FailingPods", "Degraded"
# How long pods fail before their overlay is Degraded. A pool may take a while to grow from zero.
PATIENCE_SECONDS, NODE_PATIENCE_SECONDS = 120, 900


class Blamed(NamedTuple):
    """One overlay's part in an obstacle."""

    overlay: str
    # Of the version that the workload has.
    digest: str
    # With the field that the overlay set.
    obstacle: Obstacle


def blamed(
    merged: MergedWorkload, role: str, context: Context, find: Callable[[Json], Iterable[Obstacle]]
) -> Iterator[Blamed]:
    """Yields the overlays behind the obstacles that `find` sees in a role's spec."""
    blame = Blame(merged, role, context)
    for obstacle in find(blame.spec):
        for overlay, own in culprits_of(obstacle, blame, context).items():
            yield Blamed(overlay, merged.versions[overlay].digest, own)


def culprits_of(obstacle: Obstacle, blame: Blame, context: Context) -> dict[str, Obstacle]:
    """Returns by overlay the obstacle, with the field that this one set."""
    found = blame.culprits(obstacle).items()
    return {k: _with_its_field(obstacle, blame.spec, without, context) for k, without in found}


def _with_its_field(obstacle: Obstacle, spec: Json, without: Json, context: Context) -> Obstacle:
    if obstacle.is_of_nodes:
        needs = context.surroundings.needs
        return obstacle.coming_from(needs(spec), needs(without))
    if obstacle.reason == IMAGE and obstacle.is_in(without | _only_pull_secrets(spec)):
        return obstacle._replace(field=("spec", "imagePullSecrets"))
    return obstacle


def _only_pull_secrets(spec: Json) -> Json:
    return {"imagePullSecrets": [{"name": it.name} for it in pull_secrets(spec)]}
