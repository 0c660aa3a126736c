"""The kinds that are on in the cluster of the current kubeconfig."""

import contextlib
from collections.abc import Iterable

from podoverlay.engine.record_text import has_recorded_fields
from podoverlay.errors import InvalidObject
from podoverlay.kinds.declaring import clash, name_of, read_workload_kind
from podoverlay.kinds.kind import Kind
from podoverlay.kinds.registry import KindRegistry, builtin_kinds
from podoverlay.kube.client import Client
from podoverlay.kube.errors import ApiError, NotAllowed, NotFound
from podoverlay.kube.kind_schemas import look_up
from podoverlay.kube.resources import WORKLOAD_KINDS
from podoverlay.names import BATCH_JOB, BUILT_IN_KINDS, DEFAULT_KINDS
from podoverlay.offline.files.manifests import Manifest
from podoverlay.offline.inputs import Inputs
from podoverlay.offline.kinds import kinds_named_by
from podoverlay.spec.fields import sets_fields
from podoverlay.spec.reading import is_overlay
from podoverlay.spec.status import stall_of
from podoverlay.tree import dig


async def cluster_kinds(client: Client) -> KindRegistry:
    """The manifests let everyone read WorkloadKinds. Under an earlier release there are none."""
    kinds, stored = builtin_kinds(), []
    with contextlib.suppress(NotFound, NotAllowed):
        stored = [obj async for page in client.pages(WORKLOAD_KINDS) for obj in page["items"]]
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
    """A CRD can be megabytes, so a command reads only those of its workloads and overlays."""
    proposed = [it.obj for it in manifests if is_overlay(it.obj) and sets_fields(it.obj)]
    stored = list(filter(sets_fields, inputs.cluster_overlays.values()))
    if not (proposed or stored or any(map(has_recorded_fields, inputs.existing.values()))):
        return []
    in_files = filter(None, (inputs.kinds.kind_of(it.obj) for it in manifests))
    names = {kind.name for kind in (*in_files, *(it.kind for it in inputs.existing.values()))}
    for overlay in (*proposed, *stored * checks_stored_overlays):
        names.update(kinds_named_by(overlay) or BUILT_IN_KINDS)
        names.update([BATCH_JOB] * bool(dig(overlay, "spec", "auxiliary")))
    # These have parents, children and tasks among each other.
    names.update(() if names.isdisjoint(DEFAULT_KINDS) else BUILT_IN_KINDS)
    return [kind for kind in inputs.kinds if kind.name in names]


async def add_schemas(client: Client, kinds: KindRegistry, wanted: Iterable[Kind]) -> list[str]:
    """For those that have none from the files. Gives warnings."""
    warnings = []
    for kind in (it for it in wanted if it.name not in kinds.schemas):
        try:
            kinds.use_schema(kind.name, (await look_up(client, kind.resource)).schema)
        except ApiError as error:
            warnings.append(f"the fields of a {kind.name} are not checked: {error}")
    return warnings
