"""Reads a command's inputs from the cluster of the current kubeconfig."""

import contextlib
from collections.abc import Callable, Sequence
from functools import cache, partial

from podoverlay.cli.cluster_kinds import (
    KINDS_ARE_GUESSED,
    add_schemas,
    find_install,
    kinds_whose_fields_matter,
)
from podoverlay.cli.connection import read_on_demand, with_client
from podoverlay.cli.pods import add_pending_pods
from podoverlay.cli.selection import Needed
from podoverlay.cli.surroundings import SurroundingsOnDemand
from podoverlay.engine import ANY_ROLE, depends_on_its_owners, names_in, with_fewer_managed_fields
from podoverlay.errors import Problem, UserError, abridge
from podoverlay.files.manifests import Manifest
from podoverlay.kinds.declaring import is_workload_kind, name_of
from podoverlay.kinds.kind import Kind
from podoverlay.kinds.lineage import controller_of
from podoverlay.kinds.registry import workload_of
from podoverlay.kinds.workload import Workload
from podoverlay.kube.client import JSON_PATCH, Client
from podoverlay.kube.errors import ApiError, Denied, NotAllowed, NotFound, WebhookDown, safe_to_log
from podoverlay.kube.owners import read_owners
from podoverlay.kube.pods import find_started_roles
from podoverlay.kube.probe import InstallFacts, ask_about_the_install, probe
from podoverlay.kube.resources import (
    CLUSTER_OVERLAYS,
    NAMESPACES,
    OVERLAYS,
    overlay_path,
    overlay_resource,
)
from podoverlay.kube.schemas import fetch_schema
from podoverlay.names import APPLIED, CHANGED, INLINE, INLINE_LABEL
from podoverlay.plan.inputs import Inputs
from podoverlay.plan.intake import add_files
from podoverlay.plan.kinds import add_kinds_from
from podoverlay.plan.lookup import key_to_delete
from podoverlay.plan.scopes import namespaces_in, pruned
from podoverlay.plan.sources import Sources
from podoverlay.resource import Resource
from podoverlay.spec.overlay import OverlayKey, key_of, overlay_key
from podoverlay.spec.reading import is_overlay
from podoverlay.tree import Json, dig

_WEBHOOK_DOWN = (
    "podoverlay's webhook does not answer, so the cluster can't check an overlay or update a "
    "workload; run `podoverlay doctor`"
)


def load_with_cluster(
    sources: Sources,
    manifests: list[Manifest],
    local: Inputs,
    needed: Needed | None,
    with_pods: bool,
) -> Inputs:
    """Returns the inputs from the files and the cluster. `local` is what the files give by
    themselves."""
    try:
        return with_client(
            sources, lambda it: Loader(it, sources, manifests).load(needed, with_pods)
        )
    except UserError:
        # What is wrong with the files is the more useful thing to hear.
        if local.errors and not sources.names_a_cluster and not local.proposed:
            return local
        raise


def _applied(workload: Workload) -> set[str]:
    return set(names_in(workload.annotations, APPLIED))


class Loader:
    """Reads only the namespaces and kinds that one command needs. What the caller may not read is
    left out with a warning, as long as an answer is still possible."""

    def __init__(self, client: Client, sources: Sources, manifests: list[Manifest]) -> None:
        self._client, self._sources, self._manifests = client, sources, manifests
        self._default = sources.namespace or client.login.credentials.namespace
        self._deleted = [key_to_delete(each, self._default) for each in sources.deleted]
        self._lacks_overlays = False

    async def _start(self) -> Inputs:
        """Returns inputs with only the schema and the kinds. A WorkloadKind among the files is
        taken as applied."""
        schema, install = (
            await fetch_schema(self._client),
            await find_install(self._client, self._default),
        )
        self._kinds = kinds = install.kinds
        self._kinds_are_guessed = install.kinds_are_guessed
        errors = add_kinds_from(self._manifests, kinds, [kind.name for kind in kinds.declared])
        operator = self._sources.operator_namespace or install.namespace
        inputs = Inputs(schema, kinds, self._default, operator_namespace=operator, errors=errors)
        inputs.started_roles = partial(self._started_roles, inputs, cache(self._started))
        inputs.surroundings = SurroundingsOnDemand(
            self._sources, (it.obj for it in self._manifests), self._default
        )
        return inputs

    @property
    def scope(self) -> str:
        """Returns the namespace of a command with no files, or nothing for all."""
        return "" if self._sources.all_namespaces else self._default

    def _started_roles(
        self,
        inputs: Inputs,
        started: Callable[[Kind, str], dict[tuple[str, str], frozenset[str]] | None],
        workload: Workload,
    ) -> frozenset[str]:
        kind, names = self._kinds.pod_owners(workload.kind, workload.name, workload.children)
        namespace = inputs.namespace_of(workload)
        if not kind.pod_label or (by_owner := started(kind, self.scope and namespace)) is None:
            return ANY_ROLE
        return frozenset().union(*(by_owner.get((namespace, name), ()) for name in names))

    def _started(self, kind: Kind, scope: str) -> dict[tuple[str, str], frozenset[str]] | None:
        return read_on_demand(self._sources, lambda it: find_started_roles(it, kind, scope))

    async def load(self, wanted: Needed | None, with_pods: bool = False) -> Inputs:
        inputs = await self._start()
        needed, name = wanted(self._kinds) if wanted else ((), "")
        inputs.has_namespaces = True
        for scope in self._scopes(inputs, by_name=bool(name)):
            await self._add_workloads(inputs, needed, scope, name)
            if with_pods:
                with contextlib.suppress(NotAllowed):
                    await add_pending_pods(self._client, inputs, scope)
            if needed or not self._manifests:
                await self._add_overlays(inputs, scope)
            await self._add_namespaces(inputs, scope)
        if needed or not self._manifests:
            inputs.has_overlays = True
            await self._add_cluster_overlays(inputs)
        wanted_schemas = kinds_whose_fields_matter(inputs, self._manifests, not needed)
        inputs.warnings += await add_schemas(self._client, self._kinds, wanted_schemas)
        add_files(inputs, self._manifests)
        if self._kinds_are_guessed and not name:
            self._drop_bystanders(inputs)
        for key in (*self._deleted, *(pruned(inputs) if self._sources.prune else ())):
            inputs.delete(key)
        if not inputs.errors:
            for workload in (*inputs.existing.values(), *inputs.workloads()):
                await self._add_owner(inputs, workload)
                with contextlib.suppress(NotAllowed):
                    await self._add_child(inputs, workload)
            try:
                await self._ask_the_operator(inputs)
                await self._try_out_overlays(inputs)
            except WebhookDown:
                # Each further request could wait for the webhook's whole timeout.
                inputs.warnings.append(_WEBHOOK_DOWN)
        return inputs

    async def load_workloads(self, wanted: Needed) -> Inputs:
        """Returns the inputs for a command that needs no overlay, and so no right to read one."""
        inputs = await self._start()
        needed, name = wanted(self._kinds)
        await self._add_workloads(inputs, needed, self.scope, name)
        for workload in list(inputs.existing.values()) if name else ():
            await self._add_owner(inputs, workload)
            await self._add_child(inputs, workload)
            if workload.kind.pods_through_child:
                with contextlib.suppress(NotAllowed):
                    await self._add_all_that_it_owns(inputs, workload)
        return inputs

    def _drop_bystanders(self, inputs: Inputs) -> None:
        inputs.existing = {
            k: it for k, it in inputs.existing.items() if not inputs.is_a_bystander(it)
        }
        if any(it.kind.is_declared for it in inputs.existing.values()):
            inputs.warnings.append(KINDS_ARE_GUESSED)

    @property
    def _names_a_cluster_overlay(self) -> bool:
        in_files = (overlay_key(it.obj) for it in self._manifests if is_overlay(it.obj))
        return any(not namespace for namespace, _ in (*self._deleted, *in_files))

    def _scopes(self, inputs: Inputs, by_name: bool) -> list[str]:
        """Returns the namespaces to read, where an empty one means all."""
        if self._sources.all_namespaces or (
            self._names_a_cluster_overlay and not (self._sources.namespace or by_name)
        ):
            return [""]
        concerned = (
            it
            for it in self._manifests
            if self._sources.prune or is_overlay(it.obj) or self._kinds.workload(it.obj)
        )
        named = namespaces_in(concerned, inputs)
        is_implied = self._deleted or self._names_a_cluster_overlay or not named
        with_default = self._sources.namespace or is_implied
        return sorted(named | {self._default} if with_default else named)

    async def _list(self, resource: Resource, namespace: str = "", **params: str) -> list[Json]:
        objects: list[Json] = []
        # A kind that is not installed has no objects.
        with contextlib.suppress(NotFound):
            async for page in self._client.pages(resource, namespace, False, **params):
                objects += map(with_fewer_managed_fields, page["items"])
        return objects

    async def _add_workloads(
        self, inputs: Inputs, needed: Sequence[Kind], scope: str, name: str
    ) -> None:
        selector, refused = {"fieldSelector": f"metadata.name={name}"} if name else {}, {}
        for kind in needed:
            try:
                for obj in await self._list(kind.resource, scope, **selector):
                    inputs.add_existing(workload_of(kind, obj))
            except NotAllowed as error:
                refused[kind] = error
        if refused and len(refused) == len(needed):
            raise next(iter(refused.values()))
        # RBAC is checked first, so a kind that is not installed is refused too.
        surely_on = (it for it in refused if not (it.is_declared and self._kinds_are_guessed))
        if hidden := [f"{it.name}s" for it in surely_on if await self._client.serves(it.resource)]:
            where = f"namespace {scope}" if scope else "all namespaces"
            warning = f"you may not list {' or '.join(hidden)} in {where}, so they are left out"
            inputs.warnings.append(warning)
            inputs.unseen_workloads.append(warning)

    async def _add_namespaces(self, inputs: Inputs, scope: str) -> None:
        try:
            if not scope:
                async for page in self._client.pages(NAMESPACES, "", False):
                    for namespace in page["items"]:
                        inputs.add_live_namespace(namespace)
            elif found := await self._client.find(NAMESPACES.path(name=scope)):
                inputs.add_live_namespace(found)
        except NotAllowed:
            inputs.has_namespaces = False
            which = f"namespace {scope}" if scope else "namespaces"
            if scope and (facts := await ask_about_the_install(self._client, scope)):
                inputs.namespaces[scope] = facts.our_labels
            elif scope and any(INLINE in _applied(it) for it in inputs.existing.values()):
                inputs.namespaces[scope] = {INLINE_LABEL: "enabled"}
            # With no overlay at hand, no other label counts.
            if not (self._lacks_overlays and scope in inputs.namespaces):
                inputs.warnings.append(
                    f"you may not read {which}, so podoverlay assumes there are no namespace labels"
                )

    async def _add_overlays(self, inputs: Inputs, scope: str) -> None:
        try:
            for overlay in await self._list(OVERLAYS, scope):
                inputs.add_cluster_overlay(overlay)
        except NotAllowed:
            if not self._sources.needs_no_overlays:
                raise
            self._lacks_overlays = True

    async def _add_cluster_overlays(self, inputs: Inputs) -> None:
        """What the caller may not list is taken to be as the workloads' records have it."""
        try:
            for overlay in await self._list(CLUSTER_OVERLAYS):
                inputs.add_cluster_overlay(overlay)
            inputs.has_cluster_overlays = True
        except NotAllowed:
            may_prune_one = self._sources.prune and self._names_a_cluster_overlay
            if may_prune_one or any(not namespace for namespace, _ in self._deleted):
                raise
        if inputs.has_cluster_overlays and not self._lacks_overlays:
            return
        which = "overlays" if self._lacks_overlays else "cluster overlays"
        inputs.warnings.append(
            f"you may not list {which}, so only those that a workload already has are shown"
        )
        for workload in inputs.existing.values():
            for name in _applied(workload) - {INLINE}:
                key = key_of(name, inputs.namespace_of(workload))
                if self._lacks_overlays if key[0] else not inputs.has_cluster_overlays:
                    inputs.index.put_invalid(key)

    async def _add_owner(self, inputs: Inputs, workload: Workload) -> None:
        namespace, reference = (
            inputs.namespace_of(workload),
            workload.selected_through or workload.parent,
        )
        try:
            if workload.kind.is_pod and depends_on_its_owners(workload, inputs.context(workload)):
                for obj in await read_owners(self._client, workload, namespace):
                    inputs.add_above_pods(obj)
            if reference and not inputs.context(workload).owner:
                kind, name = self._kinds[reference["kind"]], str(reference.get("name"))
                if owner := await self._client.find(kind.resource.path(namespace, name)):
                    inputs.add_owner(workload_of(kind, owner))
        except NotAllowed:
            inputs.unreadable_owners.add(inputs.title(workload))

    async def _add_child(self, inputs: Inputs, workload: Workload) -> None:
        if not (workload.kind.pods_through_child and CHANGED in workload.annotations):
            return
        kind, names = self._kinds.pod_owners(workload.kind, workload.name, workload.children)
        await self._add_by_name(inputs, kind, inputs.namespace_of(workload), names)

    async def _add_all_that_it_owns(self, inputs: Inputs, workload: Workload) -> None:
        """A cluster that waits for its clean-up is no longer named in its parent's status."""
        kind, _ = self._kinds.pod_owners(workload.kind, workload.name, ())
        namespace, uid = inputs.namespace_of(workload), workload.metadata["uid"]
        async for page in self._client.pages(kind.resource, namespace, metadata_only=True):
            owned = (it for it in page["items"] if controller_of(it).get("uid") == uid)
            await self._add_by_name(
                inputs, kind, namespace, [it["metadata"]["name"] for it in owned]
            )

    async def _add_by_name(
        self, inputs: Inputs, kind: Kind, namespace: str, names: Sequence[str]
    ) -> None:
        for name in (it for it in names if (kind.name, namespace, it) not in inputs.existing):
            if found := await self._client.find(kind.resource.path(namespace, name)):
                inputs.add_existing(workload_of(kind, found))

    async def _ask_the_operator(self, inputs: Inputs) -> None:
        concerned = (
            it
            for it in inputs.existing.values()
            if it.kind.update_webhook or it.metadata["uid"] in inputs.pods
        )
        for namespace in sorted(set(map(inputs.namespace_of, concerned))):
            try:
                facts = await probe(self._client, namespace)
            except WebhookDown:
                raise
            except ApiError:
                continue
            if isinstance(facts, InstallFacts):
                inputs.operator.update_checks[namespace] = facts.update_checks
                inputs.operator.may_replace_pods = facts.replaces_pods

    async def _try_out_overlays(self, inputs: Inputs) -> None:
        """The cluster may refuse what our own rules let through, so each gets a dry run."""
        in_files = {
            dig(m.obj, "metadata", "name") for m in inputs.objects if m.obj["kind"] == "Namespace"
        }
        declared = {name_of(m.obj) for m in inputs.objects if is_workload_kind(m.obj)}
        unchecked: dict[str, list[str]] = {}
        for key, manifest in (it for it in inputs.proposed.items() if it[0] in inputs.edited):
            # Its verdict may hang on labels that the namespace is yet to get, or on a new kind.
            overlay = inputs.index.get(key)
            if overlay and overlay.needs_host_access and key[0] in in_files:
                continue
            if overlay and declared.intersection(overlay.kinds or ()):
                continue
            try:
                await self._dry_run(key, manifest.obj)
            except Denied as refusal:
                inputs.errors.append(manifest.describe(Problem((), str(refusal))))
            except NotFound:
                pass  # its namespace, or podoverlay, is yet to come
            except WebhookDown:
                raise
            except ApiError as error:
                why = (
                    "you may not create or update it"
                    if isinstance(error, NotAllowed)
                    else safe_to_log(error)
                )
                unchecked.setdefault(why, []).append("/".join(filter(None, key)))
        inputs.warnings += (
            f"the cluster has not checked overlay {abridge(names)}: {why}"
            for why, names in unchecked.items()
        )

    async def _dry_run(self, key: OverlayKey, overlay: Json) -> None:
        """The whole spec is replaced. An apply by us would keep the fields that the file drops."""
        resource, name = overlay_resource(key)
        replacing = [{"op": "add", "path": "/spec", "value": overlay["spec"]}]
        try:
            await self._client.patch(overlay_path(key), replacing, JSON_PATCH, dryRun="All")
        except NotFound:
            body = {field: overlay[field] for field in ("apiVersion", "kind", "spec")}
            body["metadata"] = {"name": name}
            await self._client.create(resource.path(key[0]), body, dryRun="All")
