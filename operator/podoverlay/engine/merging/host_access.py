"""The overlays that may not reach the host: those of a namespace without the host-access label."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from podoverlay.engine.context import Context
from podoverlay.merge.added import MatchedPatches, added_containers
from podoverlay.merge.side_doors import added_host_paths
from podoverlay.merge.target import Target, containers_of
from podoverlay.spec.host_access import host_grants
from podoverlay.spec.patch import Patch
from podoverlay.spec.version import OverlayVersion
from podoverlay.tree import Json, dig

# The reason of an overlay that is left out for a side door.
SIDE_DOOR = "HostAccess"


def grants_host_access(version: OverlayVersion, patches: Iterable[Patch]) -> bool:
    """Returns whether an overlay gives access to the host. `patches` are its own, with their values
    in place."""
    if version.content.grants_host_access or not version.content.variables:
        return version.content.grants_host_access
    parts = [[it.template, it.workload, it.role_spec, *it.container_fragments()] for it in patches]
    return any(host_grants(parts))


def suspects(
    matches: Mapping[str, Sequence[MatchedPatches]], context: Context
) -> list[MatchedPatches]:
    """Returns a tenant's overlays that could open a side door, by the parts that they have."""
    if context.allows_host_access:
        return []
    return [
        each
        for some in matches.values()
        for each in some
        if each.version.content.may_open_a_side_door and not each.version.cluster_wide
    ]


def untrusted(
    matches: Mapping[str, Sequence[MatchedPatches]], context: Context
) -> set[OverlayVersion]:
    """Returns the suspects that may not reach the host. One that grants host access itself is from
    a record, and was allowed to when it came."""
    return {it.version for it in suspects(matches, context) if not grants_host_access(*it)}


def sparing_tenants_containers(
    matches: Mapping[str, Sequence[MatchedPatches]],
    tenants: Collection[OverlayVersion],
    target: Target,
    merged: Json,
) -> dict[str, list[MatchedPatches]] | None:
    """Returns the matches, with the `allContainers` of other overlays kept from the containers that
    tenants add. What any container would get is no side door, as long as its host paths are
    mounted just as those overlays wrote. None if there is nothing to spare."""
    some = matches.get(target.key, ())
    added = added_containers(target, some)
    names = {name for name, it in added.items() if set(it.adders).issubset(tenants)}
    names -= {it.get("name") for it in containers_of(target.value)}
    patches = [patch for it in some if it.version not in tenants for patch in it.patches]
    host_paths = added_host_paths(target.value, merged)
    for container in (it for it in containers_of(merged) if it.get("name") in names):
        parts = (it.for_container(container["name"]) or {} for it in patches)
        written = [mount for it in parts for mount in it.get("volumeMounts", ())]
        mounts = container.get("volumeMounts") or ()
        if any(it.get("name") in host_paths and it not in written for it in mounts):
            names.remove(container["name"])
    if not names:
        return None
    return {
        key: [
            it
            if it.version in tenants
            else it._replace(patches=tuple(p.sparing(names) for p in it.patches))
            for it in some
        ]
        for key, some in matches.items()
    }


def loosens(matched: MatchedPatches) -> bool:
    return matched.version.content.loosens or any(patch.loosens for patch in matched.patches)


def whole_pod(targets: Sequence[Target], values: Mapping[str, Json] | None) -> Json:
    """Returns a role's template, or a sidecar beside the volumes of the pod that it joins, which
    comes second. With no `values`, as the author wrote them."""
    own, *host = (it.as_pod(values[it.key] if values else it.value) for it in targets)
    if not host:
        return own
    volumes = dig(host[0], "spec", "volumes")
    return {"spec": {"containers": list(containers_of(own)), "volumes": volumes}}
