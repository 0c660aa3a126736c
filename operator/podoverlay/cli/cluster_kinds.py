"""The kinds that are on in the cluster of the current kubeconfig."""

import contextlib
from collections.abc import Iterable

from podoverlay.errors import InvalidObject
from podoverlay.kinds.declaring import clash, name_of, read_workload_kind
from podoverlay.kinds.kind import Kind
from podoverlay.kinds.registry import KindRegistry, builtin_kinds
from podoverlay.kube.client import Client
from podoverlay.kube.errors import ApiError, NotAllowed, NotFound
from podoverlay.kube.kind_schemas import look_up
from podoverlay.kube.resources import WORKLOAD_KINDS
from podoverlay.spec.status import stall_of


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


async def add_schemas(client: Client, kinds: KindRegistry, wanted: Iterable[Kind]) -> list[str]:
    """For those that have none from the files. Gives warnings."""
    warnings = []
    for kind in (it for it in wanted if it.name not in kinds.schemas):
        try:
            kinds.use_schema(kind.name, (await look_up(client, kind.resource)).schema)
        except ApiError as error:
            warnings.append(f"the fields of a {kind.name} are not checked: {error}")
    return warnings
