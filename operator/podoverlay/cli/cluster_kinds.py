"""The install that a command talks to: the operator's namespace, and the kinds that are on."""

import contextlib
from collections.abc import Iterable
from typing import NamedTuple

from podoverlay.engine import has_recorded_fields
from podoverlay.errors import InvalidObject
from podoverlay.files.manifests import Manifest
from podoverlay.kinds.declaring import clash, name_of, read_workload_kind
from podoverlay.kinds.kind import Kind, read_kind
from podoverlay.kinds.registry import KindRegistry, builtin_kinds, offline_kinds
from podoverlay.kube.client import Client
from podoverlay.kube.errors import ApiError, NotAllowed, NotFound
from podoverlay.kube.probe import ask_about_the_install, namespace_of_the_service
from podoverlay.kube.resources import WORKLOAD_KINDS
from podoverlay.kube.schemas import look_up
from podoverlay.names import BATCH_JOB, BUILT_IN_KINDS, DEFAULT_KINDS, OPERATOR_NAMESPACE
from podoverlay.plan.inputs import Inputs
from podoverlay.plan.kinds import kinds_named_by
from podoverlay.spec.field_checks import sets_fields
from podoverlay.spec.reading import is_overlay
from podoverlay.spec.status import stall_of
from podoverlay.tree import Json, dig

KINDS_ARE_GUESSED = (
    "you may not list WorkloadKinds, or ask the operator for them with a dry-run create, so "
    "podoverlay assumes that all the kinds it ships with are enabled, and no others"
)


class FoundInstall(NamedTuple):
    """What a command needs to know of the operator."""

    namespace: str
    kinds: KindRegistry
    kinds_are_guessed: bool = False


async def find_install(client: Client, namespace: str) -> FoundInstall:
    """Returns the operator's namespace and kinds. What the caller may not read, the webhook is
    asked for in the caller's `namespace`."""
    home, kinds = await namespace_of_the_service(client), await _stored_kinds(client)
    if home and kinds:
        return FoundInstall(home, kinds)
    if facts := await ask_about_the_install(client, namespace):
        if not kinds:
            kinds = KindRegistry((*builtin_kinds(), *map(read_kind, facts.declared_kinds)))
            kinds.broken = facts.broken_kinds
        return FoundInstall(facts.namespace, kinds)
    return FoundInstall(home or OPERATOR_NAMESPACE, kinds or offline_kinds(), not kinds)


async def _stored_kinds(client: Client) -> KindRegistry | None:
    kinds, stored = builtin_kinds(), []
    try:
        with contextlib.suppress(NotFound):  # podoverlay is yet to be installed
            stored = [obj async for page in client.pages(WORKLOAD_KINDS) for obj in page["items"]]
    except NotAllowed:
        return None
    for obj in sorted(stored, key=lambda obj: obj["metadata"]["creationTimestamp"]):
        try:
            kind = read_workload_kind(obj)
            if not (why := stall_of(obj) or str(clash(kind, kinds) or "")):
                kinds.put(kind)
        except InvalidObject as error:
            why = str(error)
        if not kinds.get(name := name_of(obj)):
            kinds.broken[name] = why
    return kinds


def kinds_whose_fields_matter(
    inputs: Inputs, manifests: list[Manifest], checks_stored_overlays: bool
) -> list[Kind]:
    """Returns the kinds whose CRDs are needed. A CRD can be megabytes, so a command reads only
    those of its workloads and overlays."""
    proposed = [it.obj for it in manifests if is_overlay(it.obj) and _needs_a_crd(it.obj)]
    stored = list(filter(_needs_a_crd, inputs.cluster_overlays.values()))
    if not (proposed or stored or any(map(has_recorded_fields, inputs.existing.values()))):
        return []
    in_files = filter(None, (inputs.kinds.kind_of(it.obj) for it in manifests))
    names = {kind.name for kind in (*in_files, *(it.kind for it in inputs.existing.values()))}
    for overlay in (*proposed, *stored * checks_stored_overlays):
        names.update(inputs.kinds.spelt_out(kinds_named_by(overlay)) or BUILT_IN_KINDS)
        names.update([BATCH_JOB] * bool(dig(overlay, "spec", "auxiliary")))
    # These have parents, children and tasks among each other.
    names.update(() if names.isdisjoint(DEFAULT_KINDS) else BUILT_IN_KINDS)
    return [kind for kind in inputs.kinds if kind.name in names]


def _needs_a_crd(overlay: Json) -> bool:
    """Returns whether it sets a field, or claims, which not every CRD keys alike."""
    return sets_fields(overlay) or "claims" in str(overlay.get("spec"))


async def add_schemas(client: Client, kinds: KindRegistry, wanted: Iterable[Kind]) -> list[str]:
    """For those that have none from the files. Gives warnings."""
    warnings = []
    for kind in (it for it in wanted if it.name not in kinds.schemas):
        try:
            kinds.use_schema(kind.name, (await look_up(client, kind.resource)).schema)
        except ApiError as error:
            warnings.append(f"the fields of a {kind.name} are not checked: {error}")
    return warnings
