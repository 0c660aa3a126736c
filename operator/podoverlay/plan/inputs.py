"""What a command works on: overlays, workloads and namespaces, from files or from a cluster."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import orjson

from podoverlay.engine import (
    IMMUTABLE,
    REFUSED,
    Assessment,
    Context,
    OverlayIndex,
    Refusal,
    Result,
    State,
    UpdateChecks,
    admit_create,
    assess,
    is_child_of,
    lost_conflicts,
    three_way,
)
from podoverlay.errors import InvalidObject, Problem, UserError, abridge, suggest
from podoverlay.expressions.reads import NAMESPACE
from podoverlay.files.manifests import BadInput, Manifest
from podoverlay.kinds.hooks import Reason
from podoverlay.kinds.kind import Kind
from podoverlay.kinds.overlay_checks import check_against_kinds
from podoverlay.kinds.registry import KindRegistry
from podoverlay.kinds.workload import Workload
from podoverlay.lint.canaries import replacing_warnings
from podoverlay.names import LAST_APPLIED, OPERATOR_NAMESPACE, RECORD, SYSTEM_NAMESPACE
from podoverlay.plan.kinds import kinds_named_by, why_it_is_no_workload
from podoverlay.schema.node import PodSchema
from podoverlay.spec.overlay import DRY_RUN_TURNED_ON, Overlay, OverlayKey, overlay_key
from podoverlay.spec.reading import is_overlay, read_overlay
from podoverlay.spec.status import may_have_been_left_out
from podoverlay.status.pods import WAS_REFUSED
from podoverlay.tree import Json, annotations_of, dig

_NAME_LABEL = "kubernetes.io/metadata.name"
_OFFLINE_HINT = "; on files, the Namespace object must be in the input"


@dataclass
class Inputs:
    """Collects them and their problems, and runs the engine on a workload among them."""

    schema: PodSchema
    kinds: KindRegistry
    default_namespace: str
    is_offline: bool = False
    operator_namespace: str = OPERATOR_NAMESPACE
    index: OverlayIndex = field(default_factory=OverlayIndex)
    # The overlays that came from files.
    proposed: dict[OverlayKey, Manifest] = field(default_factory=dict)
    # The cluster's overlays before those, and the ones that are taken as deleted.
    live_index: OverlayIndex = field(default_factory=OverlayIndex)
    deleted: set[OverlayKey] = field(default_factory=set)
    # Every object from files but the overlays, in order.
    objects: list[Manifest] = field(default_factory=list)
    # From the cluster.
    existing: dict[tuple[str, str, str], Workload] = field(default_factory=dict)
    cluster_overlays: dict[OverlayKey, Json] = field(default_factory=dict)
    # The workloads that the operator's status lists as refused, by kind, namespace and name.
    refused: dict[tuple[str, str, str], Reason] = field(default_factory=dict)
    # Likewise, its message for those whose pods it has tried in vain to replace.
    pods_refused: dict[tuple[str, str, str], str] = field(default_factory=dict)
    # By namespace and kind, where the operator could be asked.
    update_checks: dict[str, Mapping[str, UpdateChecks]] = field(default_factory=dict)
    namespaces: dict[str, Json] = field(default_factory=dict)
    namespace_annotations: dict[str, Json] = field(default_factory=dict)
    owners: dict[tuple[str, str, str], Workload] = field(default_factory=dict)
    # The titles of the workloads whose owner the caller may not read.
    unreadable_owners: set[str] = field(default_factory=set)
    # By the UID of their controller, where one of its pods is Pending. Few commands read them.
    pods: dict[str, list[Json]] = field(default_factory=dict)
    # By the UID of their owner: the children among `existing`, and tasks' Jobs that are Pending.
    dependents: dict[str, list[Workload]] = field(default_factory=dict)
    # By the UID of a pod, the latest.
    kubelet_warnings: dict[str, str] = field(default_factory=dict)
    has_started_pods: Callable[[Workload], bool] = lambda _: True
    # Whether the cluster's were read.
    has_overlays: bool = False
    has_cluster_overlays: bool = False
    # The API server's time when the pods were read.
    now: int | None = None
    # False only if the operator has said so.
    may_replace_pods: bool = True
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    _named_kinds: set[str] = field(default_factory=set)
    # The ids of the bystanders that are misshapen, as a Deployment with a placeholder may be.
    _unread: set[int] = field(default_factory=set)

    def add_files(self, manifests: list[Manifest]) -> None:
        self.live_index = self.index.copy()
        named = {it for m in manifests if is_overlay(m.obj) for it in kinds_named_by(m.obj)}
        self._named_kinds = named.union(*(overlay.kinds or () for overlay in self.index))
        for manifest in manifests:
            if is_overlay(manifest.obj):
                continue
            self.objects.append(manifest)
            if workload := self.kinds.workload(manifest.obj):
                if not (problems := workload.shape_problems(self.schema)):
                    self.add_owner(workload)
                elif self.is_a_bystander(workload):
                    self._unread.add(id(manifest.obj))
                else:
                    self.errors += map(manifest.describe, problems)
            elif problem := why_it_is_no_workload(manifest.obj, self.kinds):
                self.warnings.append(manifest.describe(problem))
            elif (manifest.obj["apiVersion"], manifest.obj["kind"]) == ("v1", "Namespace"):
                self.add_namespace(manifest.obj)
        for manifest in manifests:
            if is_overlay(manifest.obj):
                self._propose(self._as_applied(manifest))
        if not self.errors:
            self._warn_of_unknown_namespaces()
            self._warn_of_canaries()

    def _as_applied(self, manifest: Manifest) -> Manifest:
        """Where `kubectl apply` manages an overlay, it keeps fields that were patched in."""
        live = self.cluster_overlays.get(overlay_key(manifest.obj, self.default_namespace))
        if not live or LAST_APPLIED not in annotations_of(live):
            return manifest
        spec = applied_over(live, manifest.obj).get("spec")
        return replace(manifest, obj=manifest.obj | {"spec": spec})

    def _warn_of_canaries(self) -> None:
        hint = "; on files, it must be in the input" if self.is_offline else ""
        for overlay in self.index:
            own, labels = self.proposed.get(overlay.key), self.labels_of(overlay.namespace)
            if own or overlay.place_key in self.proposed:
                manifest = own or Manifest(self.cluster_overlays[overlay.key])
                self.warnings += map(
                    manifest.describe, replacing_warnings(overlay, self.index, labels, hint)
                )

    def _warn_of_unknown_namespaces(self) -> None:
        """An expression with a default would hide that it was given nothing to read."""
        unknown = sorted(set(map(self.namespace_of, self.workloads())) - self.namespaces.keys())
        for overlay in self.index if unknown else ():
            reads = (
                it for each in overlay.version.content.expressions for it in each.program.reads
            )
            reached = [name for name in unknown if overlay.namespace in ("", name)]
            if reached and any(it[0] == NAMESPACE and it[2:] != ("name",) for it in reads):
                self.warnings.append(
                    f"overlay {overlay.id} reads the labels or annotations of namespace "
                    f"{abridge(reached)}, which are taken to be none{_OFFLINE_HINT}"
                )

    def add_namespace(self, obj: Json) -> None:
        for key, maps in (("labels", self.namespaces), ("annotations", self.namespace_annotations)):
            known = maps.setdefault(str(dig(obj, "metadata", "name")), {})
            if isinstance(found := dig(obj, "metadata", key), dict):
                known |= {name: str(value) for name, value in found.items()}

    def add_existing(self, workload: Workload) -> None:
        self.existing[self._key_of(workload)] = workload
        if uid := (workload.parent or {}).get("uid"):
            self.dependents.setdefault(uid, []).append(workload)
        self.add_owner(workload)

    def delete(self, key: OverlayKey) -> None:
        if key not in self.cluster_overlays:
            raise self.no_such_overlay(key)
        if key in self.proposed:
            raise UserError(f"overlay {key[1]} is both in the files and given to --delete")
        self.deleted.add(key)
        self.index.drop(key)

    def no_such_overlay(self, key: OverlayKey) -> UserError:
        known = dict.fromkeys([*self.proposed, *self.cluster_overlays])
        names = [name for namespace, name in known if namespace == key[0]]
        where = f" in namespace {key[0]}" if key[0] else ""
        hint = f"; {suggest(key[1], names)}" if names else ""
        return UserError(f"there is no overlay {key[1]}{where}{hint}")

    def all_workloads(self) -> list[Workload]:
        """One from the files stands for the live one of its name."""
        from_files = list(self.workloads())
        replaced = set(map(self.live_of, from_files))
        return [*from_files, *(it for it in self.existing.values() if it not in replaced)]

    def live_of(self, workload: Workload) -> Workload | None:
        """The one of its name in the cluster. With only a generateName, it is always new."""
        return self.existing.get(self._key_of(workload)) if "name" in workload.metadata else None

    def children_of(self, parent: Workload) -> list[Workload]:
        """Those that it names as its own, and whose pods count as its pods."""
        dependents = self.dependents.get(parent.metadata.get("uid", ""), ())
        children = (it for it in dependents if it.parent and is_child_of(it, parent))
        return list(children) if parent.kind.pods_through_child else []

    def family_of(self, workload: Workload) -> list[Workload]:
        """Itself, its children, and the tasks' Jobs of either."""
        family = [workload]
        for member in family:
            family += (
                it for it in self.dependents.get(member.metadata["uid"], ()) if it not in family
            )
        return family

    def pods_of(self, workload: Workload) -> list[tuple[Workload, Json]]:
        """Those of its family that have been read, each with its controller."""
        family = self.family_of(workload)
        return [(it, pod) for it in family for pod in self.pods.get(it.metadata["uid"], ())]

    def stands_alone(self, workload: Workload) -> bool:
        """It has no parent, or has outlived it, as a cluster does that waits for its clean-up."""
        if not (parent := workload.parent):
            return True
        owner = self.context(workload).owner
        is_there = owner and parent.get("uid") in (None, owner.metadata.get("uid"))
        return not is_there and self.title(workload) not in self.unreadable_owners

    def add_owner(self, workload: Workload) -> None:
        self.owners[self._key_of(workload)] = workload

    def add_cluster_overlay(self, obj: Json) -> None:
        self.cluster_overlays[overlay_key(obj)] = obj
        if may_have_been_left_out(obj):
            self.index.left_out_earlier.add(overlay_key(obj))
        for listed in dig(obj, "status", "workloads") or ():
            key = listed["kind"], listed["namespace"], listed["name"]
            if listed.get("reason") in (IMMUTABLE.name, REFUSED):
                self.refused[key] = Reason(listed["reason"], listed["message"])
            if WAS_REFUSED in listed.get("message", ""):
                self.pods_refused.setdefault(key, listed["message"])
        try:
            self.index.put(read_overlay(obj, self.schema, stored=True))
        except InvalidObject:
            self.index.put_invalid(overlay_key(obj))

    def checked(self, manifest: Manifest) -> Overlay | None:
        """Notes its problems in `errors`."""
        try:
            overlay = read_overlay(manifest.obj, self.schema, self.default_namespace)
        except InvalidObject as error:
            self.errors += map(manifest.describe, error.problems)
            return None
        hint = "" if overlay.namespace in self.namespaces else _OFFLINE_HINT
        forbidden = overlay.forbidden(self.labels_of(overlay.namespace))
        self.errors += (manifest.describe(problem) + hint for problem in forbidden)
        named_before = dig(self.cluster_overlays.get(overlay.key), "spec", "selector", "kinds")
        problems, warnings = check_against_kinds(overlay, self.kinds, named_before or ())
        self.errors += map(manifest.describe, problems)
        self.warnings += map(manifest.describe, (*overlay.warnings, *warnings))
        return overlay

    def _propose(self, manifest: Manifest) -> None:
        if overlay := self.checked(manifest):
            twin = self.proposed.setdefault(overlay.key, manifest)
            if twin.obj["spec"] != manifest.obj["spec"]:
                message = f"{twin.source} has another overlay with this name"
                self.errors.append(manifest.describe(Problem(("metadata", "name"), message)))
            live = self.index.get(overlay.key)
            if not live or not live.version.merges_like(overlay.version):
                self.index.left_out_earlier.discard(overlay.key)
            if live and overlay.dry_run and not live.as_written.dry_run:
                self.warnings.append(manifest.describe(DRY_RUN_TURNED_ON))
            self.index.put(overlay)

    def raise_errors(self) -> None:
        if self.errors:
            raise BadInput(self.errors)

    def take_warnings(self) -> list[str]:
        warnings, self.warnings = self.warnings, []
        return warnings

    def no_overlay_warning(self) -> list[str]:
        """A wrong path must not pass for a clean check."""
        if self.proposed or self.cluster_overlays:
            return []
        return ["found no overlay; check -n and the paths, and note that subfolders need -R"]

    def workloads(self) -> Iterable[Workload]:
        """Those from files."""
        return filter(None, (self.workload_in(manifest) for manifest in self.objects))

    def workload_in(self, manifest: Manifest) -> Workload | None:
        return None if id(manifest.obj) in self._unread else self.kinds.workload(manifest.obj)

    def is_a_bystander(self, workload: Workload) -> bool:
        """Files hold many Deployments and the like that have nothing to do with any overlay."""
        kind, annotations = workload.kind, dig(workload.obj, "metadata", "annotations")
        return (
            kind.is_declared and kind.name not in self._named_kinds and not dig(annotations, RECORD)
        )

    def namespace_of(self, workload: Workload) -> str:
        return str(workload.metadata.get("namespace") or self.default_namespace)

    def labels_of(self, namespace: str) -> Json:
        return self.namespaces.get(namespace, {}) | {_NAME_LABEL: namespace}

    def is_watched(self, workload: Workload) -> bool:
        return self.namespace_of(workload) not in (SYSTEM_NAMESPACE, self.operator_namespace)

    def context(self, workload: Workload) -> Context:
        namespace = self.namespace_of(workload)
        reference = workload.selected_through or workload.parent or {}
        owner = self.owners.get((reference.get("kind", ""), namespace, str(reference.get("name"))))
        return self.namespace_context(namespace, owner)

    def namespace_context(self, namespace: str, owner: Workload | None = None) -> Context:
        known = self.update_checks.get(namespace, {})

        def checks(kind: Kind, _: object) -> UpdateChecks:
            return known.get(kind.name, UpdateChecks())

        return Context(
            index=self.index,
            schema=self.schema,
            namespace=namespace,
            namespace_labels=self.labels_of(namespace),
            namespace_annotations=self.namespace_annotations.get(namespace, {}),
            owner=owner,
            update_checks=checks,
            now=self.now,
            has_started_pods=self.has_started_pods,
            field_schemas=self.kinds.schemas,
        )

    def create(self, workload: Workload) -> Result:
        if not self.is_watched(workload):
            return Result(workload.obj)
        return admit_create(workload, self.context(workload))

    def assess(self, workload: Workload, exists: bool) -> Assessment:
        """What the reconciler would do with one that exists, or the webhook with a new one."""
        context = self.context(workload)
        if workload.parent and self.title(workload) in self.unreadable_owners:
            return Assessment(Result(workload.obj), {})
        if exists and self.is_watched(workload):
            return assess(workload, replace(context, refusal=self._refusal(workload)))
        result = self.create(workload)
        conflicts = lost_conflicts(result.merged, context) if result.merged else {}
        return Assessment(result, result.outcomes, conflicts)

    def standing(self, workload: Workload) -> Assessment:
        """How one that exists stands right now, as status has it."""
        found = self.assess(workload, exists=True)
        lags = (self.assess(child, exists=True).lags for child in self.children_of(workload))
        for overlay, outcome in (each for some in lags for each in some.items()):
            if overlay in found.outcomes and found.outcomes[overlay].state is State.APPLIED:
                found.outcomes[overlay] = outcome
        return found

    def is_taken_for_immutable(self, workload: Workload) -> bool:
        """For want of the operator's word."""
        asked = self.namespace_of(workload) in self.update_checks
        return bool(workload.kind.update_webhook) and not asked

    def title(self, workload: Workload) -> str:
        return "{} {}/{}".format(*self._key_of(workload))

    def _key_of(self, workload: Workload) -> tuple[str, str, str]:
        return workload.kind.name, self.namespace_of(workload), workload.name

    def _refusal(self, workload: Workload) -> Refusal | None:
        """Where a kind's own webhook refuses new templates for one workload, it does for all."""
        kind, namespace, _ = key = self._key_of(workload)
        own = self.refused.get(key)
        if own and own.name == REFUSED and not self._changes_an_overlay():
            return Refusal(own)
        if not workload.kind.update_webhook:
            return None
        seen = (it.name for other, it in self.refused.items() if other[:2] == (kind, namespace))
        checks = self.update_checks.get(namespace, {}).get(kind)
        return (
            Refusal(IMMUTABLE)
            if not checks or checks.in_the_way or IMMUTABLE.name in seen
            else None
        )

    def _changes_an_overlay(self) -> bool:
        pairs = ((self.live_index.get(key), self.index.get(key)) for key in self.proposed)
        same = all(old and new and old.version.merges_like(new.version) for old, new in pairs)
        return bool(self.deleted) or not same


def applied_over(live: Json, file: Json) -> Json:
    """Returns a custom resource as `kubectl apply` leaves it."""
    applied_before: Any = {}
    with contextlib.suppress(orjson.JSONDecodeError):
        applied_before = orjson.loads(annotations_of(live).get(LAST_APPLIED, "{}"))
    return three_way(applied_before, live, file)
