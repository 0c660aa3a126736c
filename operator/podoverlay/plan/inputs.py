"""What a command works on: overlays, workloads and namespaces, from files or from a cluster."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from podoverlay.engine import (
    ANY_ROLE,
    CANNOT_START,
    IMMUTABLE,
    Assessment,
    Context,
    OverlayIndex,
    Refusal,
    Result,
    State,
    UpdateChecks,
    admit_create,
    assess,
    found_above,
    is_child_of,
    lost_conflicts,
)
from podoverlay.errors import InvalidObject, UserError, suggest
from podoverlay.files.manifests import BadInput, Manifest
from podoverlay.kinds.kind import Kind
from podoverlay.kinds.lineage import MOST_OWNERS, api_kind_of
from podoverlay.kinds.registry import KindRegistry
from podoverlay.kinds.workload import Workload
from podoverlay.names import (
    INLINE_LABEL,
    NAME_LABEL,
    OPERATOR_NAMESPACE,
    PATCH,
    RECORD,
    REFRESH,
    SYSTEM_NAMESPACE,
)
from podoverlay.plan.applying import applied_keys
from podoverlay.plan.operator_word import OperatorWord
from podoverlay.scheduling.obstacles import UNKNOWN_SURROUNDINGS, Surroundings
from podoverlay.schema.node import PodSchema
from podoverlay.spec.overlay import OverlayKey, overlay_key
from podoverlay.spec.reading import read_overlay
from podoverlay.status.workload import Entry, entry_of
from podoverlay.tree import Json, dig

OFFLINE_HINT = "; add the Namespace object to the input files, or name a cluster with --context"


def patch_warnings(result: Result) -> list[str]:
    """Returns the warnings about a job's own patch, which its launcher may have hidden."""
    return [it for it in result.warnings if it.startswith(PATCH)]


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
    # Those of them that the cluster does not have as they are, and those that are taken as deleted.
    edited: set[OverlayKey] = field(default_factory=set)
    deleted: set[OverlayKey] = field(default_factory=set)
    # The cluster's overlays, and its namespaces' labels and annotations, before the files.
    live_index: OverlayIndex = field(default_factory=OverlayIndex)
    live_namespaces: tuple[dict[str, Json], dict[str, Json]] = field(default=({}, {}))
    # Every object from files but the overlays, in order.
    objects: list[Manifest] = field(default_factory=list)
    # From the cluster.
    existing: dict[tuple[str, str, str], Workload] = field(default_factory=dict)
    cluster_overlays: dict[OverlayKey, Json] = field(default_factory=dict)
    operator: OperatorWord = field(default_factory=OperatorWord)
    namespaces: dict[str, Json] = field(default_factory=dict)
    namespace_annotations: dict[str, Json] = field(default_factory=dict)
    # By a namespace's name and `labels` or `annotations`, the keys that its last manifest held.
    applied_keys: dict[tuple[str, str], set[str]] = field(default_factory=dict)
    owners: dict[tuple[str, str, str], Workload] = field(default_factory=dict)
    # Whatever may be above a pod, by API group and kind, namespace and name.
    above_pods: dict[tuple[tuple[str, str], str, str], Json] = field(default_factory=dict)
    # The titles of the workloads whose owner the caller may not read.
    unreadable_owners: set[str] = field(default_factory=set)
    # By the UID of their controller, where one of its pods is Pending. Few commands read them.
    pods: dict[str, list[Json]] = field(default_factory=dict)
    # By the UID of their owner: the children among `existing`, and tasks' Jobs that are Pending.
    dependents: dict[str, list[Workload]] = field(default_factory=dict)
    # By the UID of a pod, the latest.
    kubelet_warnings: dict[str, str] = field(default_factory=dict)
    started_roles: Callable[[Workload], frozenset[str]] = lambda _: ANY_ROLE
    surroundings: Surroundings = UNKNOWN_SURROUNDINGS
    # Whether the cluster's were read.
    has_overlays: bool = False
    has_cluster_overlays: bool = False
    has_namespaces: bool = False
    # The warnings about kinds of workload that the caller may not list.
    unseen_workloads: list[str] = field(default_factory=list)
    # The API server's time when the pods were read.
    now: int | None = None
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Those that have been taken.
    warned: list[str] = field(default_factory=list)
    # The kinds that any overlay names.
    named_kinds: set[str] = field(default_factory=set)
    # The ids of the bystanders that are misshapen, as a Deployment with a placeholder may be.
    unread: set[int] = field(default_factory=set)

    def add_namespace(self, obj: Json) -> None:
        """A file's takes the place of the manifest that the live one was applied from."""
        name = str(dig(obj, "metadata", "name"))
        for part, maps in (
            ("labels", self.namespaces),
            ("annotations", self.namespace_annotations),
        ):
            dropped = self.applied_keys.pop((name, part), ())
            maps[name] = {key: it for key, it in maps.get(name, {}).items() if key not in dropped}
            if isinstance(found := dig(obj, "metadata", part), dict):
                maps[name] |= {key: str(value) for key, value in found.items()}

    def add_live_namespace(self, obj: Json) -> None:
        self.add_namespace(obj)
        for part in ("labels", "annotations"):
            self.applied_keys[obj["metadata"]["name"], part] = applied_keys(obj, part)

    def without_the_files(self) -> "Inputs":
        """Returns the cluster as it is today."""
        labels, annotations = self.live_namespaces
        return replace(
            self,
            index=self.live_index,
            namespaces=labels,
            namespace_annotations=annotations,
            proposed={},
            edited=set(),
            deleted=set(),
        )

    def add_existing(self, workload: Workload) -> None:
        self.existing[self.key_of(workload)] = workload
        if workload.parent:
            self.add_dependent(workload)
        self.add_owner(workload)

    def add_dependent(self, workload: Workload) -> None:
        """For a child, or for the Job of a task."""
        if uid := (workload.parent or workload.selected_through or {}).get("uid"):
            others = self.dependents.get(uid, ())
            self.dependents[uid] = [it for it in others if self.key_of(it) != self.key_of(workload)]
            self.dependents[uid].append(workload)

    def delete(self, key: OverlayKey) -> None:
        if key not in self.cluster_overlays:
            raise self.no_such_overlay(key)
        if key in self.proposed:
            raise UserError(f"overlay {key[1]} is both in the files and given to --delete")
        self.deleted.add(key)
        self.index.drop(key)

    def manifest_of(self, key: OverlayKey) -> Manifest:
        """Returns an overlay from the files, or else from the cluster."""
        source = key[0] and f"namespace {key[0]}"
        return self.proposed.get(key) or Manifest(self.cluster_overlays[key], source)

    def no_such_overlay(self, key: OverlayKey) -> UserError:
        known = dict.fromkeys([*self.proposed, *self.cluster_overlays])
        names = [name for namespace, name in known if namespace == key[0]]
        where = f" in namespace {key[0]}" if key[0] else ""
        hint = f"; {suggest(key[1], names)}" if names else ""
        return UserError(f"there is no overlay {key[1]}{where}{hint}")

    def all_workloads(self) -> list[Workload]:
        """Returns those from the files and the cluster. One from the files stands for the live one
        of its name."""
        from_files = list(self.workloads())
        replaced = set(map(self.live_of, from_files))
        return [*from_files, *(it for it in self.existing.values() if it not in replaced)]

    def live_of(self, workload: Workload) -> Workload | None:
        """Returns the one of its name in the cluster. With only a generateName, it is always
        new."""
        return self.existing.get(self.key_of(workload)) if "name" in workload.metadata else None

    def children_of(self, parent: Workload) -> list[Workload]:
        """Returns the children that it names as its own, and whose pods count as its pods."""
        dependents = self.dependents.get(parent.metadata.get("uid", ""), ())
        children = (it for it in dependents if it.parent and is_child_of(it, parent))
        return list(children) if parent.kind.pods_through_child else []

    def family_of(self, workload: Workload) -> list[Workload]:
        """Returns the workload, its children, and the tasks' Jobs of either."""
        family = [workload]
        for member in family:
            family += (
                it for it in self.dependents.get(member.metadata["uid"], ()) if it not in family
            )
        return family

    def pods_of(self, workload: Workload) -> list[tuple[Workload, Json]]:
        """Returns the pods of its family that have been read, each with its controller."""
        family = self.family_of(workload)
        return [(it, pod) for it in family for pod in self.pods.get(it.metadata["uid"], ())]

    def stands_alone(self, workload: Workload) -> bool:
        """Returns whether it has no parent, or has outlived it, as a cluster does that waits for
        its clean-up."""
        if not (parent := workload.parent):
            return True
        owner = self.context(workload).owner
        is_there = owner and parent.get("uid") in (None, owner.metadata.get("uid"))
        return not is_there and self.title(workload) not in self.unreadable_owners

    def add_owner(self, workload: Workload) -> None:
        self.owners[self.key_of(workload)] = workload

    def add_cluster_overlay(self, obj: Json) -> None:
        self.cluster_overlays[overlay_key(obj)] = obj
        self.index.note_status(obj)
        self.operator.add_status(obj)
        try:
            self.index.put(read_overlay(obj, self.schema, stored=True))
        except InvalidObject:
            self.index.put_invalid(overlay_key(obj))

    def raise_errors(self) -> None:
        if self.errors:
            raise BadInput(self.errors)

    def take_warnings(self) -> list[str]:
        warnings, self.warnings = self.warnings, []
        self.warned += warnings
        return warnings

    def no_overlay_warning(self) -> list[str]:
        """Returns a warning if there is none. A wrong path must not pass for a clean check."""
        patched = (it.has_a_patch for it in self.all_workloads())
        if self.proposed or self.cluster_overlays or any(patched):
            return []
        return ["found no overlay; check -n and the paths, and note that subfolders need -R"]

    def workloads(self) -> Iterable[Workload]:
        """Returns the workloads from files."""
        return filter(None, (self.workload_in(manifest) for manifest in self.objects))

    def workload_in(self, manifest: Manifest) -> Workload | None:
        return None if id(manifest.obj) in self.unread else self.kinds.workload(manifest.obj)

    def is_a_bystander(self, workload: Workload) -> bool:
        """Returns whether no overlay can concern it. Files hold many Deployments and the like that
        have nothing to do with any overlay."""
        kind, annotations = workload.kind, dig(workload.obj, "metadata", "annotations")
        if not kind.is_declared or kind.name in self.named_kinds or dig(annotations, RECORD):
            return False
        # It may be misshapen, so its templates are not looked for.
        return PATCH not in str(workload.obj)

    def namespace_of(self, workload: Workload) -> str:
        return str(workload.metadata.get("namespace") or self.default_namespace)

    def labels_of(self, namespace: str) -> Json:
        return self.namespaces.get(namespace, {}) | {NAME_LABEL: namespace}

    def watched_namespaces(self) -> dict[str, Json]:
        names = sorted(self.namespaces.keys() - {SYSTEM_NAMESPACE, self.operator_namespace})
        return {name: self.labels_of(name) for name in names}

    def is_watched(self, workload: Workload) -> bool:
        return self.namespace_of(workload) not in (SYSTEM_NAMESPACE, self.operator_namespace)

    def context(self, workload: Workload) -> Context:
        namespace = self.namespace_of(workload)
        reference = workload.selected_through or workload.parent or {}
        owner = self.owners.get((reference.get("kind", ""), namespace, str(reference.get("name"))))
        context = self.namespace_context(namespace, owner)
        if workload.kind.is_pod and (owners := self._owners_of(workload)):
            return replace(context, above=found_above(owners, context))
        return context

    def add_above_pods(self, obj: Json) -> None:
        namespace = dig(obj, "metadata", "namespace") or self.default_namespace
        self.above_pods[api_kind_of(obj), str(namespace), str(dig(obj, "metadata", "name"))] = obj

    def _owners_of(self, pod: Workload) -> list[Workload]:
        found, namespace = [pod.obj], self.namespace_of(pod)
        while len(found) <= MOST_OWNERS and (owner := pod.kind.lineage.owner(found[-1])):
            api = owner.resource.group, owner.resource.kind
            if not (obj := self.above_pods.get((api, namespace, owner.name))) or not owner.is_this(
                obj
            ):
                break
            found.append(obj)
        return list(filter(None, map(self.kinds.workload, found[1:])))

    def namespace_context(self, namespace: str, owner: Workload | None = None) -> Context:
        known = self.operator.update_checks.get(namespace, {})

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
            started_roles=self.started_roles,
            surroundings=self.surroundings,
            field_schemas=self.kinds.schemas,
            workload_of=self.kinds.workload,
        )

    def create(self, workload: Workload) -> Result:
        if not self.is_watched(workload):
            return Result(workload.obj)
        result = admit_create(workload, self.context(workload))
        if self.is_offline and self.namespace_of(workload) not in self.namespaces:
            hinted = [it + OFFLINE_HINT * (INLINE_LABEL in it) for it in result.refusals]
            return replace(result, refusals=hinted)
        return result

    def assess(self, workload: Workload, exists: bool) -> Assessment:
        """Returns what the reconciler would do with one that exists, or the webhook with a new
        one."""
        context = self.context(workload)
        if workload.parent and self.title(workload) in self.unreadable_owners:
            return Assessment(Result(workload.obj), {})
        if exists and self.is_watched(workload):
            return self._assess_stored(workload, context)
        result = self.create(workload)
        conflicts = lost_conflicts(result.merged, context) if result.merged else {}
        return Assessment(result, result.outcomes, conflicts)

    def entries(self, workload: Workload, found: Assessment) -> dict[str, Entry]:
        """Returns by overlay how an assessed workload stands, as the overlay's status has it."""
        is_stored = workload is self.live_of(workload) and not self.proposed
        children = [self.assess(it, exists=True) for it in self.children_of(workload) if is_stored]
        return {overlay: entry_of(overlay, found, children) for overlay in sorted(found.outcomes)}

    def is_taken_for_immutable(self, workload: Workload) -> bool:
        """Returns whether its templates are taken to be fixed, for want of the operator's word."""
        asked = self.namespace_of(workload) in self.operator.update_checks
        return bool(workload.kind.update_webhook) and not asked

    def title(self, workload: Workload) -> str:
        return "{} {}/{}".format(*self.key_of(workload))

    def key_of(self, workload: Workload) -> tuple[str, str, str]:
        return workload.kind.name, self.namespace_of(workload), workload.name

    def _assess_stored(self, workload: Workload, context: Context) -> Assessment:
        key = kind, namespace, _ = self.key_of(workload)
        is_immutable = workload.kind.update_webhook and self.operator.is_immutable(kind, namespace)
        found = assess(
            workload, replace(context, refusal=Refusal(IMMUTABLE) if is_immutable else None)
        )
        pending = [overlay for overlay, it in found.outcomes.items() if it.state is State.PENDING]
        reason = (
            self.operator.refusal(key, pending, found.result.refused_by_cluster)
            if pending or found.lags
            else None
        )
        is_released = reason and reason.name == CANNOT_START and REFRESH in workload.annotations
        if reason and not is_released and not self._changes_an_overlay():
            return assess(workload, replace(context, refusal=Refusal(reason)))
        return found

    def _changes_an_overlay(self) -> bool:
        pairs = ((self.live_index.get(key), self.index.get(key)) for key in self.proposed)
        same = all(
            old and new and old.dry_run == new.dry_run and old.version.merges_like(new.version)
            for old, new in pairs
        )
        return bool(self.deleted) or not same
