"""The findings about an overlay that concern no one workload."""

from collections.abc import Iterator, Sequence

from podoverlay.errors import nearest
from podoverlay.kinds.workload import Workload
from podoverlay.lint.obstacles import written_obstacles
from podoverlay.plan.findings import Effect, Finding
from podoverlay.plan.inputs import Inputs
from podoverlay.plan.reach import idle_warnings
from podoverlay.spec.overlay import Overlay


def own_findings(
    overlay: Overlay, workloads: Sequence[Workload], reaches_one: bool, inputs: Inputs
) -> Iterator[Finding]:
    name, home = overlay.id, overlay.namespace
    if stall := overlay.stall(inputs.labels_of(home)):
        yield Finding(Effect.LEFT_OUT, name, f"overlay {name} is stalled: {stall[1][0]}")
    idle = idle_warnings(overlay, workloads, inputs, reaches_one)
    if home and inputs.has_namespaces and home not in inputs.namespaces:
        hint = f'; did you mean "{close}"?' if (close := nearest(home, inputs.namespaces)) else ""
        idle = [f"overlay {name} is in namespace {home}, which does not exist{hint}"]
    yield from (Finding(Effect.IDLE, name, text, text) for text in idle)
    for it in written_obstacles(
        overlay, inputs.namespace_context(home), inputs.watched_namespaces()
    ):
        yield Finding(Effect.OBSTACLE, name, f"overlay {name}: {it}", str(it))


def in_new_namespaces(
    overlay: Overlay, live: Overlay, inputs: Inputs, today: Inputs
) -> Iterator[Finding]:
    """Yields the obstacles that a cluster overlay brings to each namespace that it comes to reach,
    such as a claim which a new team lacks. That team has no workload yet to show them."""
    for name, labels in () if overlay.namespace else inputs.watched_namespaces().items():
        reached = name in today.namespaces and live.reaches_namespace(name, today.labels_of(name))
        if overlay.reaches_namespace(name, labels) and not reached:
            context = inputs.namespace_context(name)
            standing = {*written_obstacles(live, context, today.watched_namespaces())}
            brought = written_obstacles(overlay, context, {name: labels})
            for it in (it for it in brought if it not in standing):
                text = f"overlay {overlay.id} would now apply in namespace {name}: {it}"
                yield Finding(Effect.OBSTACLE, overlay.id, text, text)
