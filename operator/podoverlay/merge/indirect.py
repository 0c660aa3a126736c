"""What the author set without writing the field, which a Default therefore leaves alone."""

from collections.abc import Iterator

from podoverlay.merge.target import Target
from podoverlay.spec.paths import Path, Where
from podoverlay.tree import Json, dig

# The field within the fragment, and what of the author's sets it.
Implied = tuple[Path, str]


def set_on_pod(fragment: Json, own: Json, target: Target) -> Iterator[Implied]:
    """Yields the pod fields that the author set indirectly. Both are pod specs."""
    yield from _requests(fragment, own)
    for key in target.rules.inherited_fields:
        if key in fragment and not own.get(key):
            yield (key,), f"the Job's {key}"


def set_on_container(
    fragment: Json, own: Json | None, container_list: str, pod: Json, target: Target
) -> Iterator[Implied]:
    """Yields the container fields that the author set indirectly. `own` is the author's container,
    if it is theirs, and `pod` their pod spec."""
    for mount in fragment.get("volumeMounts", ()) if target.rules.mounted_paths else ():
        if (container_list, path := mount.get("mountPath")) in target.rules.mounted_paths:
            yield ("volumeMounts", Where((("mountPath", path),))), "the Job's volumes or plugins"
    if own is None:
        return
    yield from _requests(fragment, own)
    context = own.get("securityContext") or {}
    for key, value in fragment.get("securityContext", {}).items():
        if context.get(key) is not None:
            continue
        if dig(pod, "securityContext", key) is not None or key in target.rules.host_security_fields:
            yield ("securityContext", key), "the pod's securityContext"
        elif key == "allowPrivilegeEscalation" and value is False:
            added = dig(context, "capabilities", "add") or ()
            if context.get("privileged") or "SYS_ADMIN" in added or "CAP_SYS_ADMIN" in added:
                yield ("securityContext", key), "privileged or SYS_ADMIN"


def _requests(fragment: Json, own: Json) -> Iterator[Implied]:
    if "resources" in fragment and (limits := dig(own, "resources", "limits")):
        for name in fragment["resources"].get("requests", ()):
            if limits.get(name) is not None and dig(own, "resources", "requests", name) is None:
                yield ("resources", "requests", name), "its limit"
