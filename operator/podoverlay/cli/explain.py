"""`explain`: which overlay set each field of one workload, and why the others did not apply."""

import json

from podoverlay.cli.explanation import NOT_MATCHED, explanation
from podoverlay.cli.folding import roles_title
from podoverlay.cli.output import show, warn, write
from podoverlay.cli.sources import Sources, load
from podoverlay.errors import UserError, suggest
from podoverlay.kinds.registry import ADAPTERS
from podoverlay.kinds.workload import Workload
from podoverlay.offline.files.writer import to_json
from podoverlay.tree import Json

_SHORT_NAMES = {"VolcanoJob": ("vcjob", "vj")}
_LONGEST_VALUE = 100


def explain(target: str, sources: Sources, form: str) -> None:
    kinds, name = _parse_target(target)
    inputs = load(sources, kinds, name)
    inputs.raise_errors()
    from_files = [w for w in inputs.workloads() if type(w) in kinds]
    found = [w for w in from_files if w.name == name] or inputs.existing
    if len(found) > 1 and sources.namespace:
        found = [w for w in found if inputs.namespace_of(w) == sources.namespace]
    if not found and from_files:
        raise UserError(
            f"the files hold no {target}; {suggest(name, [w.name for w in from_files])}"
        )
    if not found:
        where = (
            "any namespace" if sources.all_namespaces else f"namespace {inputs.default_namespace}"
        )
        raise UserError(f"there is no {target} in {'the files' if inputs.objects else where}")
    if len(found) > 1:
        choices = ", ".join(map(inputs.title, found))
        raise UserError(f"{target} could be any of {choices}; give the exact kind, and -n")
    explained = explanation(found[0], found[0] in inputs.existing, inputs)
    if form == "json":
        write(to_json(explained))
    else:
        show_explanation(explained)


def _parse_target(target: str) -> tuple[list[type[Workload]], str]:
    word, _, name = target.partition("/")
    if not name:
        raise UserError(f"expected KIND/NAME, such as raycluster/{word or 'train'}")
    kinds = [adapter for adapter in ADAPTERS if word.lower() in _spellings(adapter)]
    if not kinds:
        raise UserError(f"unknown kind {word}; {suggest(word, [a.kind for a in ADAPTERS])}")
    return kinds, name


def _spellings(adapter: type[Workload]) -> set[str]:
    api_names = (adapter.api_kind.lower(), adapter.plural)
    qualified = (f"{name}.{adapter.group}" for name in api_names)
    return {adapter.kind.lower(), *api_names, *qualified, *_SHORT_NAMES.get(adapter.kind, ())}


def show_explanation(explained: Json) -> None:
    show(f"{explained['kind']} {explained['namespace']}/{explained['name']}", bold=True)
    if not explained["overlays"]:
        show("  there is no overlay in its namespace, and no cluster overlay")
    for entry in explained["overlays"]:
        state = "does not match" if entry["state"] == NOT_MATCHED else f"is {entry['state']}"
        reason = f" ({entry['reason']})" if entry["reason"] else ""
        message = f": {entry['message']}" if entry["message"] else ""
        show(
            f"  overlay {entry['overlay']} {state}{reason}{message}", "yellow" if message else None
        )
    for group in explained["roles"]:
        show(f"  {roles_title(group['roles'])}", "cyan")
        for field in group["fields"]:
            notes = [f"by {field['overlay']}"]
            notes += [f"was {_brief(field['replaced'])}"] if "replaced" in field else []
            notes += [f"beats {', '.join(field['losers'])}"] if field["losers"] else []
            value = f"= {_brief(field['value'])}" if "value" in field else "is removed"
            show(f"    {field['path']} {value}  ({'; '.join(notes)})")
    warn(explained["warnings"])


def _brief(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 3]}..."
