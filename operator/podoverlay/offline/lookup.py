"""From KIND/NAME to the one workload that it means."""

from podoverlay.errors import UserError, suggest
from podoverlay.kinds.kind import Kind
from podoverlay.kinds.registry import KindRegistry
from podoverlay.kinds.workload import Workload
from podoverlay.offline.inputs import Inputs
from podoverlay.offline.sources import Sources


def parse_reference(reference: str, kinds: KindRegistry) -> tuple[list[Kind], str]:
    """The kinds that it may mean, and the name."""
    word, _, name = reference.partition("/")
    if not name:
        raise UserError(f"expected KIND/NAME, such as raycluster/{word or 'train'}")
    if not (meant := [kind for kind in kinds if word.lower() in _spellings(kind)]):
        raise UserError(f"unknown kind {word}; {suggest(word, [kind.name for kind in kinds])}")
    return meant, name


def find_workload(reference: str, inputs: Inputs, sources: Sources) -> Workload:
    """One from the files goes before one from the cluster."""
    meant, name = parse_reference(reference, inputs.kinds)
    from_files = [each for each in inputs.workloads() if each.kind in meant]
    found = [each for each in from_files if each.name == name] or inputs.existing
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


def _spellings(kind: Kind) -> set[str]:
    api_names = (kind.resource.kind.lower(), kind.resource.plural)
    qualified = (f"{name}.{kind.resource.group}" for name in api_names)
    return {kind.name.lower(), *api_names, *qualified, *kind.short_names}
