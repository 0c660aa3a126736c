"""Which overlays reach a workload, and which patches a role."""

from collections.abc import Collection, Iterator, Mapping
from hashlib import sha256

from podoverlay.errors import abridge
from podoverlay.kinds.workload import SelectorInput, Workload
from podoverlay.merge.target import Target, containers_of
from podoverlay.names import BUILT_IN_KINDS, EVERY_KIND, OPT_IN_LABELS, PATCH, SKIP, USE
from podoverlay.schema.quantity import parse_quantity
from podoverlay.spec.content import digest_of
from podoverlay.spec.overlay import Overlay
from podoverlay.spec.patch import Patch
from podoverlay.spec.version import CLUSTER_PREFIX, OverlayVersion
from podoverlay.tree import annotations_of, dig


def overlay_miss(
    overlay: Overlay, selected: SelectorInput, namespace: str, namespace_labels: Mapping[str, str]
) -> str | None:
    """Returns why an overlay is not for this workload, in words: by its selectors, or by what
    narrows them."""
    version = overlay.version
    if miss := selector_miss(overlay, selected, namespace, namespace_labels):
        return miss
    if stall := overlay.stall(namespace_labels):
        return str(stall[1][0])
    if version.replaces and not overlay.replaced:
        return f"it replaces {version.slot}, and there is no valid overlay of that name"
    if overlay.replaced and (
        miss := overlay_miss(overlay.replaced, selected, namespace, namespace_labels)
    ):
        return f"it replaces {version.slot}, which does not match: {miss}"
    if overlay.opt_in and not is_named(version.id, presets_named(selected)):
        return f"it is a preset, and the annotation {USE} does not name it"
    if overlay.percent is not None:
        bucket = bucket_of(version.name, namespace, selected.name)
        if bucket >= overlay.percent:
            return f"its percent is {overlay.percent}, and this workload needs {bucket + 1} or more"
    return None


def selector_miss(
    overlay: Overlay, selected: SelectorInput, namespace: str, namespace_labels: Mapping[str, str]
) -> str | None:
    """Returns the first condition that fails, in words."""
    if overlay.namespace and overlay.namespace != namespace:
        return f"it is in namespace {overlay.namespace}, and the workload is in {namespace}"
    if miss := overlay.namespaces.miss(namespace_labels):
        return f"namespaceSelector {miss}"
    # A star has every auxiliary task, also one that is selected as a batch Job.
    is_starred = EVERY_KIND in (overlay.kinds or ()) and not selected.opt_in
    if overlay.kinds and selected.kind not in overlay.kinds and not is_starred:
        return f"selector.kinds wants {' or '.join(overlay.kinds)}, found {selected.kind}"
    if not overlay.kinds and selected.kind not in BUILT_IN_KINDS:
        return f"a {selected.kind} is reached only if selector.kinds names it"
    if selected.controller_kind and overlay.names_kind(selected.controller_kind):
        return f"it reaches this workload through its {selected.controller_kind}"
    if selected.opt_in:
        if not overlay.kinds:
            return "a plain batch Job is reached only if selector.kinds names BatchJob"
        if namespace_labels.get(label := OPT_IN_LABELS[selected.kind]) != "enabled":
            return f"namespace {namespace} lacks the label {label}=enabled"
    if overlay.names and not overlay.names.match(selected.name):
        return f"selector.names wants {overlay.names}, found {selected.name}"
    if miss := overlay.labels.miss(selected.labels):
        return f"selector {miss}"
    return None


def patches_for(
    version: OverlayVersion, target: Target, owner: Workload | None
) -> tuple[Patch, ...]:
    """Returns the patches that reach a target, weakest first. `owner` is that of an auxiliary
    task's Job."""
    if target.fields:
        return next((patches for _, patches in patches_for_fields(version, target)), ())
    if version.only_roles is not None and target.key not in version.only_roles:
        return ()
    patches = _selecting(version, target, owner)
    return tuple(it for it in patches if it.is_for_pods) if version.content.field_names else patches


def patches_for_fields(
    version: OverlayVersion, target: Target
) -> Iterator[tuple[Target, tuple[Patch, ...]]]:
    """Yields each template through which the overlay may reach these fields, with its patches for
    them."""
    rules, content = target.fields, version.content
    is_confined = version.only_roles is not None and target.key not in version.only_roles
    if not rules or not content.field_names or is_confined:
        return
    if meant := [patch for patch in content.patches if rules.parts_of(patch)]:
        for pod in rules.pods:
            if patches := tuple(it for it in _selecting(version, pod) if it in meant):
                yield pod, patches


def _selecting(
    version: OverlayVersion, target: Target, owner: Workload | None = None
) -> tuple[Patch, ...]:
    content = version.content
    if content.pod_selector.requirements and content.pod_selector.miss(target.pod_labels):
        return ()
    if version.inputs and (presets := version.presets):
        named = names_in(annotations_of(target.value), USE)
        if not all(is_named(it, named) for it in presets):
            return ()
    if target.task:
        fields = target.rules.from_top_level(target.value, owner.obj if owner else None)
        entries = [p for p in content.patches if target.runs and target.task in p.tasks]
        patches = (*filter(None, map(content.inherited, fields)), *entries)
    elif content.tells_roles_apart:
        patches = tuple([p for p in content.role_patches if not role_miss(p, target)])
    else:
        patches = content.role_patches
    if content.by_template and (text := annotations_of(target.value).get(PATCH)):
        own = content.by_template.get(digest_of(str(text).encode()))
        return (*patches, own) if own else patches
    return patches


def reach_miss(version: OverlayVersion, roles: Mapping[str, Target]) -> str:
    """Returns why no patch reaches any role, for an overlay whose selector matches."""
    pods = [target for target in roles.values() if target.runs and not target.fields]
    misses = [version.content.pod_selector.miss(target.pod_labels) for target in pods]
    if not pods:
        return "the workload has no pod template"
    if all(misses):
        return f"selector.podSelector {misses[0]} on {pods[0].key}"
    ordinary = [
        target for target, miss in zip(pods, misses, strict=True) if not miss and not target.task
    ]
    patches = version.content.role_patches
    if not ordinary:
        return f"it has no auxiliary entry for the task {pods[0].task}"
    if not patches:
        return "it patches only auxiliary tasks, and this workload holds none of them"
    if any(not role_miss(p, target) for p in patches for target in ordinary):
        return "it has a roleSpec only for roles that have no entry of their own"
    names = abridge(dict.fromkeys(name for target in ordinary for name in target.names), 8)
    wants = abridge(
        dict.fromkeys(str(role_miss(p, target)) for p in patches for target in ordinary), 4
    )
    return f"no role meets {wants}; the roles answer to {names}"


def role_miss(patch: Patch, target: Target) -> str | None:
    if patch.names and not any(map(patch.names.match, target.names)):
        return f"`names: {patch.names}`"
    if patch.with_resources or patch.without_resources:
        asked = resources_asked(target)
        if patch.with_resources and not any(map(patch.with_resources.match, asked)):
            return f"`withResources: {patch.with_resources}`"
        if patch.without_resources and any(map(patch.without_resources.match, asked)):
            return f"`withoutResources: {patch.without_resources}`"
    return None


def resources_asked(target: Target) -> set[str]:
    return {
        name
        for container in containers_of(target.value)
        for side in ("requests", "limits")
        for name, amount in (dig(container, "resources", side) or {}).items()
        if parse_quantity(amount)
    }


def can_be_skipped(version: OverlayVersion, required: bool) -> bool:
    return not required and not (version.cluster_wide and version.content.overrides)


def is_opted_out(version: OverlayVersion, selected: SelectorInput, required: bool) -> bool:
    """Returns whether the workload opts out. Who skips an overlay skips its canaries too."""
    names = names_in(selected.annotations, SKIP) if can_be_skipped(version, required) else ()
    return bool(names) and any(
        name in names for name in ("*", version.name, version.id, version.replaces, version.slot)
    )


def names_in(annotations: Mapping[str, str], key: str) -> Collection[str]:
    """Returns the names in one of our annotations, in order."""
    if not (listed := annotations.get(key)):
        return ()
    return dict.fromkeys(filter(None, map(str.strip, str(listed).split(","))))


def presets_named(selected: SelectorInput) -> list[str]:
    """Returns those that a workload names, or any of its templates."""
    return [*names_in(selected.annotations, USE), *names_in({USE: selected.role_presets}, USE)]


def is_named(overlay: str, names: Collection[str]) -> bool:
    return overlay in names or overlay.removeprefix(CLUSTER_PREFIX) in names


def bucket_of(overlay_name: str, namespace: str, workload_name: str) -> int:
    """Returns a workload's number from 0 to 99. It is within any percent above that.

    This must never change, or an upgrade would move workloads between a canary and its original.
    """
    digest = sha256(f"{overlay_name}/{namespace}/{workload_name}".encode()).digest()
    return int.from_bytes(digest[:8], "big") % 100
