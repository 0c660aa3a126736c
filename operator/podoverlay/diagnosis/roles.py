"""Why the pods of one role don't run."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from podoverlay.diagnosis.evidence import Evidence
from podoverlay.diagnosis.findings import AUTHOR, Cure, Finding
from podoverlay.diagnosis.name_cures import name_cures, pull_secret_cures
from podoverlay.diagnosis.node_cures import node_cures
from podoverlay.diagnosis.scheduler import unplaced
from podoverlay.engine import Blame, Context, MergedWorkload, pod_spec
from podoverlay.errors import format_location
from podoverlay.kinds.workload import Workload
from podoverlay.merge.target import Target
from podoverlay.names import INLINE
from podoverlay.scheduling.needs import Needs
from podoverlay.scheduling.obstacles import Obstacle
from podoverlay.scheduling.references import (
    admission_references,
    data_references,
    named,
    pull_secrets,
)
from podoverlay.schema.pod_security import enforced_level
from podoverlay.spec.paths import MAIN_CONTAINER, format_path
from podoverlay.status.failures import culprits_of
from podoverlay.status.pods import is_gated, why_it_waits
from podoverlay.status.waits import (
    IMAGE,
    VOLUME,
    Wait,
    is_scaling_up,
    obstacles_behind,
    wait_of,
    with_mount_failure,
)
from podoverlay.tree import Json

OLD_TEMPLATE, STARTING = "OldTemplate", "Starting"
_NO_SUCH_IMAGE = ("not found", "manifest unknown", "InvalidImageName", "invalid reference")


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
    # The UIDs of the pods that were made before an overlay changed the template.
    behind: Collection[str] = ()

    @cached_property
    def _spec(self) -> Json:
        return pod_spec(self.holder, self.target)

    @cached_property
    def _blame(self) -> Blame:
        return Blame(self.merged, self.target.key, self.context)

    def findings(self) -> Iterator[Finding]:
        alike: dict[object, list[Json]] = {}
        for pod in self.pods:
            if pod["status"]["phase"] == "Pending" or why_it_waits(pod):
                cause = wait_of(pod), why_it_waits(pod).get("reason") if not wait_of(pod) else ""
                alike.setdefault((cause, pod["metadata"]["uid"] in self.behind), []).append(pod)
        for pods in alike.values():
            names = tuple(it["metadata"]["name"] for it in pods)
            yield from (replace(it, pods=names) for it in self._of_pods(pods))
        if len(self.pods) < self.wanted:
            yield from self._of_the_template(is_all=not alike)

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
            needs = needs.but_for_taints()
        for obstacle in self.context.site.no_node(self._blame.spec, needs):
            yield self._explained(obstacle, needs)

    def _breaches(self) -> Iterator[Obstacle]:
        level = enforced_level(self.context.namespace_labels, self.context.schema)
        if level and (found := list(level.breaches({"spec": self.target.value["spec"]}))):
            place = format_location(found[0].location)
            message = f"its pods are refused for {place}: {level.objection_to(found[0])}"
            message += f", and {len(found) - 1} more" * (len(found) > 1)
            yield Obstacle("PodSecurity", (), message, lambda it: any(level.breaches({"spec": it})))

    def _of_pods(self, pods: list[Json]) -> Iterator[Finding]:
        pod, site = pods[0], self.context.site
        if not (wait := wait_of(pod)):
            yield from self._with_no_wait(pod)
            return
        events = self.evidence.events_on(pods)
        if wait.reason == VOLUME:
            wait = with_mount_failure(wait, events)
        if wait.needs and is_scaling_up(events):
            yield Finding("ScalingUp", "an autoscaler is adding a node for it")
            return
        obstacles = obstacles_behind(wait, self._blame.spec, site)
        if wait == Wait(VOLUME):
            obstacles = list(site.missing(data_references(pod["spec"])))
        for obstacle in obstacles:
            if obstacle.is_of_nodes:
                yield from self._with_no_node(pod, wait)
            elif not obstacle.is_in(self._spec):
                yield self._with_another_template(pod, obstacle)
            else:
                yield self._with_kubelets_words(obstacle, pod, events)
        if not obstacles and wait.needs:
            yield unplaced(pod, site)
        elif not obstacles:
            said = [it["message"] for it in events if it.get("type") == "Warning"]
            own = why_it_waits(pod).get("message") or (said[-1] if said else "")
            message = f"the kubelet says: {own}" if own else "its containers are being made"
            yield Finding("Kubelet" if own else STARTING, message)

    def _with_no_wait(self, pod: Json) -> Iterator[Finding]:
        cause, spec, metadata = why_it_waits(pod), pod["spec"], pod["metadata"]
        if is_gated(pod):
            gates = ", ".join(it["name"] for it in spec["schedulingGates"])
            yield Finding("Gated", f"it waits for the scheduling gate {gates} to be taken off")
            yield from self._unfit(self.context.surroundings.needs(spec))
        elif not spec.get("nodeName") and pod["status"]["phase"] == "Pending":
            message = f"the scheduler {spec['schedulerName']} has not looked at it yet"
            yield Finding("NoScheduler", message, advice="If this lasts, check that it runs.")
        elif cause.get("reason") == "CrashLoopBackOff":
            logs = f"kubectl logs {metadata['name']} -n {metadata['namespace']} --all-containers"
            yield Finding(
                "Crashing", "a container starts, and keeps exiting", advice=f"See `{logs}`."
            )
        else:
            yield Finding(STARTING, cause.get("message") or f"it is starting on {spec['nodeName']}")

    def _with_no_node(self, pod: Json, wait: Wait) -> Iterator[Finding]:
        """A pod that is behind is judged by the template, which is what a cure would change."""
        site = self.context.site
        own = site.surroundings.needs(self._spec)
        if not site.no_node(self._spec):
            yield from (self._with_another_template(pod, it) for it in site.no_node(pod["spec"]))
        else:
            yield from self._unfit(
                own if pod["metadata"]["uid"] in self.behind else wait.needs or own
            )

    def _with_another_template(self, pod: Json, obstacle: Obstacle) -> Finding:
        if pod["metadata"]["uid"] in self.behind:
            message = f"it was made from an earlier template, with which {obstacle.message}"
            return Finding(OLD_TEMPLATE, message)
        advice = (
            "The present template does not cause this. If that has changed since, delete these "
            "pods; otherwise the cause was added as they were admitted."
        )
        return Finding(obstacle.reason, obstacle.message, advice=advice)

    def _with_kubelets_words(self, obstacle: Obstacle, pod: Json, events: list[Json]) -> Finding:
        site, said = (
            self.context.site,
            [it["message"] for it in events if it.get("type") == "Warning"],
        )
        if obstacle.reference:
            return self._explained(next(site.missing([obstacle.reference]), obstacle))
        if obstacle.reason == IMAGE:
            # Between tries, its status says only that it backs off.
            said = [
                why_it_waits(pod).get("message", ""),
                *(it for it in said if "Failed to pull" in it),
            ]
        elif not pod["spec"].get("nodeName") or obstacle.reason != VOLUME:
            said = []
        words = said[-1] if said else ""
        finding = self._explained(
            obstacle._replace(message=f"{obstacle.message}: {words}".removesuffix(": "))
        )
        if obstacle.reason != IMAGE or finding.advice:
            return finding
        if any(it in words for it in _NO_SUCH_IMAGE) or "imagePullPolicy" in obstacle.message:
            return replace(finding, advice="Check the image's name and tag.")
        used = pull_secrets(pod["spec"])
        lacking = [f"Among its pull secrets, {it.message}." for it in site.missing(used)]
        unused = sorted({*(self.evidence.pull_secrets or ())} - {it.name for it in used})
        advice = " ".join(lacking) or "If the registry is private, it needs a pull secret for that."
        return replace(finding, advice=advice, cures=tuple(pull_secret_cures(unused)))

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
            return replace(finding, advice=f"Mend or delete overlay {' or '.join(overlays)}.")
        return replace(finding, cures=tuple(self._cures(obstacle, needs)))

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
