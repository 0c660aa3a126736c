"""Keeps `runAsNonRoot: true` away from user 0. Such a pod is valid, and the kubelet refuses it."""

from typing import Any

from podoverlay.merge.draft import POD, Draft, map_containers
from podoverlay.merge.target import POD_TEMPLATE, container_path, containers_of
from podoverlay.spec.paths import Path
from podoverlay.tree import ABSENT, Json, dig, with_value

_CONTEXT, _NON_ROOT = "securityContext", "runAsNonRoot"
_REFUSED = "runAsNonRoot is set for a container that runs as user 0, which the kubelet won't start"


def settle_non_root(draft: Draft, template: Json) -> Json:
    """Returns the merged template without such a value that was only filled in. One that an
    Override set stays, with a warning."""
    pod_user = dig(template, "spec", _CONTEXT, "runAsUser")

    def is_root(container: Json) -> bool:
        user = dig(container, _CONTEXT, "runAsUser")
        return bool((pod_user if user is None else user) == 0)

    def change(container: Json, container_list: str) -> Json:
        if not is_root(container):
            return container
        name, target = container.get("name"), draft.target
        own = draft.own_containers.get(name) if target.shape is POD_TEMPLATE else draft.own
        return _settled(draft, name, container, own, container_path(target, container_list, name))

    template = map_containers(template, change)
    heirs = (it for it in containers_of(template) if dig(it, _CONTEXT, _NON_ROOT) is None)
    if any(map(is_root, heirs)):
        spec = _settled(draft, POD, template["spec"], draft.own.get("spec"), ("spec",))
        return with_value(template, "spec", spec)
    return template


def _settled(draft: Draft, owner: Any, holder: Json, own: Json | None, place: Path) -> Json:
    if owner not in draft.non_root or not dig(holder, _CONTEXT, _NON_ROOT):
        return holder
    overlay, only_filled_in = draft.non_root[owner]
    if not only_filled_in:
        draft.warn(overlay, _REFUSED)
        return holder
    draft.notes.implied.append((overlay, (*place, _CONTEXT, _NON_ROOT), "runAsUser: 0"))
    rest = with_value(holder[_CONTEXT], _NON_ROOT, ABSENT)
    return with_value(holder, _CONTEXT, rest or (own or {}).get(_CONTEXT, ABSENT))
