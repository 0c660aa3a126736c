"""Why the pods of one role don't run."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from podoverlay.diagnosis.evidence import Evidence
from podoverlay.diagnosis.findings import AUTHOR, Cure, Finding
from podoverlay.diagnosis.kubelet import (
    failed,
    in_the_kubelets_words,
    with_help_to_pull,
    with_no_obstacle,
)
from podoverlay.diagnosis.name_cures import name_cures
from podoverlay.diagnosis.node_cures import node_cures
from podoverlay.diagnosis.scheduler import unplaced
from podoverlay.engine import Blame, Context, MergedWorkload, pod_spec, read_changes
from podoverlay.errors import abridge, format_location
from podoverlay.kinds.pods import has_ended
from podoverlay.kinds.workload import Workload
from podoverlay.merge.target import Target
from podoverlay.names import CHANGED, INLINE
from podoverlay.scheduling.misfit import NODE_LABELS, SIZE, TAINT
from podoverlay.scheduling.needs import EVERY_TAINT, PASSING_TAINTS, TOLERATIONS, Needs, Toleration
from podoverlay.scheduling.obstacles import MISSING, Obstacle
from podoverlay.scheduling.references import admission_references, data_references, named
from podoverlay.schema.pod_security import enforced_level
from podoverlay.spec.paths import MAIN_CONTAINER, format_path
from podoverlay.status.failures import culprits_of
from podoverlay.status.pods import is_gated, why_it_waits
from podoverlay.status.waits import (
    IMAGE,
    VOLUME,
    Wait,
    is_scaling_up,
    mount_failure,
    obstacles_behind,
    wait_of,
)
from podoverlay.tree import Json

_WITH_NO_CURE = {
    TAINT: "Wait for those nodes, or ask an admin.",
    NODE_LABELS: "Correct the template, or have an admin add a node that matches.",
    SIZE: "Lower the request, or have an admin add a node that can meet it.",
    MISSING: "Create it, or correct the name.",
}


@dataclass
class Role:
    """One role of a workload, or one auxiliary task, with its pods."""

    # The workload that has its template, and the overlays on that.
    holder: Workload
    merged: MergedWorkload
    target: Target
    context: Context
    evidence: Evidence
    # How many pods it should have now, or once it is let in.
    wanted: int
    pods: list[Json]
    # By the UID of each pod that was made before an overlay changed the template, what to do.
    behind: Mapping[str, str]

    @cached_property
    def _spec(self) -> Json:
        return pod_spec(self.holder, self.target)

    @cached_property
    def _blame(self) -> Blame:
        return Blame(self.merged, self.target.key, self.context)

    @property
    def is_due(self) -> bool:
        """Returns whether its controller should have made its pods by now."""
        family = self.evidence.family
        is_between_runs = self.holder.kind.runs_separately and all(map(has_ended, family[1:]))
        return self.holder in family and not is_between_runs

    def findings(self) -> Iterator[Finding]:
        alike: dict[object, list[Json]] = {}
        for pod in self.pods:
            if pod["status"]["phase"] == "Pending" or why_it_waits(pod):
                cause = wait_of(pod) or why_it_waits(pod).get("reason")
                alike.setdefault((cause, self._is_behind(pod)), []).append(pod)
        for pods in alike.values():
            names = tuple(it["metadata"]["name"] for it in pods)
            yield from (replace(it, pods=names) for it in self._of_pods(pods))
        if len(self.pods) < self.wanted:
            yield from self._of_the_template(is_all=not alike)
        elif self.wanted and all(it["status"]["phase"] == "Failed" for it in self.pods):
            yield failed(self.pods)

    def outlook(self) -> Iterator[str]:
        """Yields what its next pod would meet, though all of today's run."""
        site, spec = self.context.site, self._spec
        if not self.wanted or {it["status"]["phase"] for it in self.pods} != {"Running"}:
            return
        missing = site.missing([*admission_references(spec), *data_references(spec)])
        unfit = site.no_node(
            spec, site.surroundings.needs(spec).tolerating(self._added_tolerations())
        )
        for obstacle in (*missing, *unfit):
            culprits = abridge(self._blame.culprits(obstacle))
            yield f"{obstacle.message}{f', which overlay {culprits} asks for' * bool(culprits)}"

    def _added_tolerations(self) -> frozenset[Toleration]:
        """Returns those that a pod gets beyond its template's, as far as today's pods show that.
        One from before a change to the tolerations may have an overlay's earlier ones."""
        changes = read_changes(self.holder.annotations.get(CHANGED))
        own = (it for it in changes if self.target.key in it.roles)
        has_changed = any(it.may_include(format_path(TOLERATIONS)) for it in own)
        pods = (it for it in self.pods if not (has_changed and self._is_behind(it)))
        needs = self.context.surroundings.needs
        return PASSING_TAINTS.union(*(needs(it["spec"]).tolerations for it in pods))

    def _is_behind(self, pod: Json) -> bool:
        return pod["metadata"]["uid"] in self.behind

    def _of_the_template(self, is_all: bool) -> Iterator[Finding]:
        """Yields why pods that do not exist yet would be refused, and if `is_all`, would wait."""
        site, spec = self.context.site, self._spec
        obstacles = [*site.missing(admission_references(spec)), *self._breaches()]
        yield from map(self._explained, obstacles)
        if is_all:
            yield from self._unfit(site.surroundings.needs(spec))

    def _unfit(self, needs: Needs) -> Iterator[Finding]:
        # Kueue adds a flavor's tolerations only when it lets a workload in.
        if self.holder.has_a_queue and (self.holder.suspended or any(map(is_gated, self.pods))):
            needs = needs.tolerating(EVERY_TAINT)
        for obstacle in self.context.site.no_node(self._blame.spec, needs):
            yield self._explained(obstacle, needs)

    def _breaches(self) -> Iterator[Obstacle]:
        level = enforced_level(self.context.namespace_labels, self.context.schema)
        if level and (found := list(level.breaches({"spec": self.target.value["spec"]}))):
            places = (
                f"{'a missing ' * (it.value is None)}{format_location(it.location)}" for it in found
            )
            message = f"Pod Security's {level.name} level refuses its pods for {abridge(places, 8)}"
            yield Obstacle("PodSecurity", (), message, lambda it: any(level.breaches({"spec": it})))

    def _of_pods(self, pods: list[Json]) -> Iterator[Finding]:
        pod, wait, events = pods[0], wait_of(pods[0]), self.evidence.events_on(pods)
        if not wait:
            yield with_no_obstacle(pod, events)
            if is_gated(pod):
                yield from self._unfit(self.context.surroundings.needs(pod["spec"]))
        elif wait.needs and is_scaling_up(events):
            yield Finding("ScalingUp", "an autoscaler is adding a node for it")
        elif found := [*self._of_nodes(pod, wait), *self._of_objects(pod, wait, events)]:
            yield from found
        else:
            yield unplaced(pod, self.context.site) if wait.needs else with_no_obstacle(pod, events)

    def _of_nodes(self, pod: Json, wait: Wait) -> Iterator[Finding]:
        site = self.context.site
        if not (wait.needs and (obstacles := site.no_node(pod["spec"]))):
            return
        if not site.no_node(self._spec):
            yield self._with_another_template(pod, obstacles[0])
        else:
            # A pod that is behind is judged by the template, which is what a cure would change.
            yield from self._unfit(
                site.surroundings.needs(self._spec) if self._is_behind(pod) else wait.needs
            )

    def _of_objects(self, pod: Json, wait: Wait, events: list[Json]) -> Iterator[Finding]:
        """Yields what is wrong with its images, volumes, Secrets, ConfigMaps and claims."""
        site = self.context.site
        wait = mount_failure(events) if wait.reason == VOLUME else wait._replace(needs=None)
        obstacles = obstacles_behind(wait, self._blame.spec, site)
        if wait == Wait(VOLUME):
            obstacles = list(site.missing(data_references(pod["spec"])))
        for obstacle in obstacles:
            may_have_changed = obstacle.reason == VOLUME and self._is_behind(pod)
            if may_have_changed or not obstacle.is_in(self._spec):
                yield self._with_another_template(pod, obstacle)
            elif obstacle.reference:
                yield self._explained(next(site.missing([obstacle.reference]), obstacle))
            else:
                finding = self._explained(in_the_kubelets_words(obstacle, pod, events))
                if obstacle.reason == IMAGE and not finding.advice:
                    finding = with_help_to_pull(finding, pod, self.evidence.pull_secrets, site)
                yield finding

    def _with_another_template(self, pod: Json, obstacle: Obstacle) -> Finding:
        if self._is_behind(pod):
            message = f"its pods still have the earlier template: {obstacle.message}"
            return Finding("OldTemplate", message, advice=self.behind[pod["metadata"]["uid"]])
        advice = (
            "The current template does not cause this. If the template changed after these pods "
            "were created, delete them. Otherwise something added the cause when the pods were "
            "admitted, such as a webhook."
        )
        return Finding(obstacle.reason, obstacle.message, advice=advice)

    def _explained(self, obstacle: Obstacle, needs: Needs | None = None) -> Finding:
        """Returns the finding, with who set the field, and the cures if that was the author."""
        culprits = culprits_of(obstacle, self._blame, self.context)
        if not culprits and obstacle.is_of_nodes:
            culprits = dict.fromkeys(self._setters(obstacle), obstacle)
        field = next(iter(culprits.values()), obstacle).field
        if field[:3] == ("spec", "containers", named(self.target.main)):
            field = (MAIN_CONTAINER, *field[3:])
        finding = Finding(
            obstacle.reason,
            obstacle.message,
            field=format_path(field),
            set_by=tuple(culprits) or (AUTHOR,),
        )
        if overlays := [it for it in culprits if it != INLINE]:
            return replace(finding, advice=f"Correct or delete overlay {' or '.join(overlays)}.")
        cures = tuple(self._cures(obstacle, needs))
        return replace(
            finding, cures=cures, advice="" if cures else _WITH_NO_CURE.get(finding.cause, "")
        )

    def _setters(self, obstacle: Obstacle) -> Iterator[str]:
        """Yields the overlays that set its field, where no node would fit without them either."""
        needs = self.context.surroundings.needs
        for overlay, without in self._blame.without_each().items():
            if obstacle.field in needs(self._blame.spec).stricter_than(needs(without)):
                yield overlay

    def _cures(self, obstacle: Obstacle, needs: Needs | None) -> list[Cure]:
        site = self.context.site
        if needs and (nodes := site.surroundings.nodes()):
            return node_cures(needs, self.target, nodes)
        if not (reference := obstacle.reference):
            return []
        return name_cures(reference, site.names(reference.kind) or (), self.target)
