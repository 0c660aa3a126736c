"""From KIND/NAME to the one workload or overlay that it means."""

from collections.abc import Sequence

from podoverlay.errors import UserError, abridge, suggest
from podoverlay.kinds.kind import Kind
from podoverlay.kinds.registry import KindRegistry, catalogue
from podoverlay.kinds.workload import Workload
from podoverlay.names import CLUSTER_KIND, GROUP, NAMESPACED_KIND
from podoverlay.plan.inputs import Inputs
from podoverlay.plan.sources import Sources
from podoverlay.spec.overlay import OverlayKey, key_of
from podoverlay.spec.version import CLUSTER_PREFIX

_SUFFIXES = (".yaml", ".yml", ".json")
_OVERLAY_KINDS = {NAMESPACED_KIND: "pto", CLUSTER_KIND: "cpto"}


def join_reference(words: Sequence[str]) -> str:
    """Returns KIND/NAME. kubectl takes both KIND/NAME and KIND NAME."""
    if len(words) == 1 or (len(words) == 2 and "/" not in words[0]):
        return "/".join(words)
    extra = words[-1]
    hint = (
        f"to read a file, write -f {extra}" if extra.endswith(_SUFFIXES) else "give one KIND/NAME"
    )
    raise UserError(f"unexpected argument {extra}; {hint}")


def reference_to(workload: Workload) -> str:
    return f"{workload.kind.name.lower()}/{workload.name}"


def refers_to_a_pod(reference: str) -> bool:
    return reference.partition("/")[0].lower() in ("pod", "pods", "po")


def overlay_id(reference: str) -> str | None:
    """Returns the id of the overlay that it refers to, or None."""
    word, _, name = reference.partition("/")
    if name and reference.startswith(CLUSTER_PREFIX):
        return reference  # as messages name a cluster overlay
    for kind, short in _OVERLAY_KINDS.items():
        if name and word.lower().removesuffix(f".{GROUP}") in (
            short,
            kind.lower(),
            f"{kind.lower()}s",
        ):
            return name if kind == NAMESPACED_KIND else CLUSTER_PREFIX + name
    return None


def key_to_delete(reference: str, namespace: str) -> OverlayKey:
    if not (overlay := overlay_id(reference)):
        raise UserError(f"--delete: expected pto/NAME or cpto/NAME, got {reference}")
    return key_of(overlay, namespace)


def split_reference(reference: str) -> tuple[str, str]:
    word, _, name = reference.partition("/")
    if not name:
        raise UserError(f"expected KIND/NAME, such as raycluster/{word or 'train'}")
    if overlay_id(reference):
        raise UserError(f"{reference} is an overlay; name a workload, such as raycluster/train")
    return word, name


def parse_reference(reference: str, kinds: KindRegistry) -> tuple[list[Kind], str]:
    """Returns the kinds that it may mean, and the name."""
    word, name = split_reference(reference)
    if not (meant := [kind for kind in kinds if word.lower() in _spellings(kind)]):
        for kind in (it for it in catalogue().values() if word.lower() in _spellings(it)):
            raise UserError(
                f"{kind.name} is not enabled in this cluster; see `kubectl get workloadkinds`"
            )
        names = [*(kind.name for kind in kinds), *_OVERLAY_KINDS.values()]
        raise UserError(f"unknown kind {word}; {suggest(word, names)}")
    return meant, name


def find_workload(reference: str, inputs: Inputs, sources: Sources) -> Workload:
    """Returns the one workload that is meant. One from the files goes before one from the
    cluster."""
    meant, name = parse_reference(reference, inputs.kinds)
    from_files = [each for each in inputs.workloads() if each.kind in meant]
    live = [each for each in inputs.existing.values() if each.kind in meant and each.name == name]
    found = [each for each in from_files if each.name == name] or live
    if len(found) > 1 and sources.namespace:
        found = [each for each in found if inputs.namespace_of(each) == sources.namespace]
    if not found and from_files:
        names = [each.name for each in from_files]
        raise UserError(f"the files hold no {reference}; {suggest(name, names)}")
    if not found:
        where = (
            "any namespace" if sources.all_namespaces else f"namespace {inputs.default_namespace}"
        )
        raise UserError(f"there is no {reference} in {'the files' if inputs.objects else where}")
    if len(found) > 1:
        choices = ", ".join(map(inputs.title, found))
        raise UserError(f"{reference} could be any of {choices}; give the exact kind, and -n")
    return found[0]


def find_overlay(overlay: str, inputs: Inputs, sources: Sources) -> OverlayKey:
    """Returns the key of the overlay that is meant. With -A, or among files, it may be in any one
    namespace."""
    keys = [
        key
        for key in dict.fromkeys([*inputs.proposed, *inputs.cluster_overlays])
        if key[1] == overlay
    ]
    if len(keys) > 1 and sources.all_namespaces:
        raise UserError(
            f"overlay {overlay} is in {abridge(key[0] for key in keys)}; choose with -n"
        )
    return keys[0] if len(keys) == 1 else key_of(overlay, inputs.default_namespace)


def _spellings(kind: Kind) -> set[str]:
    api_names = (kind.resource.kind.lower(), kind.resource.plural)
    qualified = (f"{name}.{kind.resource.group}" for name in api_names)
    return {kind.name.lower(), *api_names, *qualified, *kind.short_names}
