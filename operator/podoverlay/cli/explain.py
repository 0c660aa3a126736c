"""`explain`: which overlay set each field of one workload, and why the others did not apply."""

import json

from podoverlay.cli.loading import load
from podoverlay.cli.output import show, warn, write
from podoverlay.kinds.registry import builtin_kinds
from podoverlay.offline.explanation import NOT_MATCHED, explanation
from podoverlay.offline.files.writer import to_json
from podoverlay.offline.folding import roles_title
from podoverlay.offline.lookup import find_workload, parse_reference
from podoverlay.offline.sources import Sources
from podoverlay.tree import Json

_LONGEST_VALUE = 100


def explain(reference: str, sources: Sources, form: str) -> None:
    kinds = builtin_kinds()
    inputs = load(sources, kinds, *parse_reference(reference, kinds))
    inputs.raise_errors()
    workload = find_workload(reference, inputs, sources)
    explained = explanation(workload, workload in inputs.existing, inputs)
    if form == "json":
        write(to_json(explained))
    else:
        show_explanation(explained)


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
