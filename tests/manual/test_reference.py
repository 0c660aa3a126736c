"""The reference leaves out no field and no reason."""

import ast
import re

import pytest
import yaml

from podoverlay.kinds.declaring import is_workload_kind
from podoverlay.spec.model import LabelSelector, PatchSpec
from tests.manual.fragments import fragments_of
from tests.manual.pages import blocks_of, documents_of, table_rows
from tests.manual.transcripts import steps_of
from tests.support.builders import ROOT

OVERLAYS, KINDS, STATUS = (ROOT / f"docs/{name}.md" for name in ("overlays", "kinds", "status"))
UPDATES = ROOT / "docs/updates.md"
PACKAGE = ROOT / "operator/podoverlay"
CURES = "| Reason | Meaning | Cure |"
# Parts that are the same wherever they stand, so that one example serves for each place.
SHARED = {
    it.alias: model.__name__
    for model in (PatchSpec, LabelSelector)
    for it in model.model_fields.values()
}
# The other words in CamelCase where reasons are made. A new one fails until it is listed or has a row.
EVENTS = {"Degraded", "Applied", "Undone", "Held", "ReplacedPods"}
NO_REASONS = {
    *("Ready", "Stalled", "True", "Normal", "Warning", "All", "Pending", "Succeeded", "Failed"),
    *("False", "PodScheduled", "ContainerCreating", "PodInitializing"),
    *("Override", "Default", "Always", "Replace", "Key", "Apply", "Update"),
    *("Selector", "Reference", "FailedCreate", "Job", "NoExecute", "PreemptLowerPriority"),
    *("Container", "PodSpec", "AppWrapper", "TrainJob", "JobSet", "MPIJob"),
}


def schema_of(plural, part):
    [version] = yaml.safe_load((ROOT / f"crds/{plural}.yaml").read_text())["spec"]["versions"]
    return version["schema"]["openAPIV3Schema"]["properties"][part]


def fields_in_schema(schema, above=()):
    for key, inner in schema.get("items", schema).get("properties", {}).items():
        yield (*above, key)
        yield from fields_in_schema(inner, (*above, key))


def fields_in_value(value, above=()):
    for item in value if isinstance(value, list) else [value]:
        for key, inner in item.items() if isinstance(item, dict) else ():
            yield (*above, key)
            yield from fields_in_value(inner, (*above, key))


def from_shared_part(path):
    start = next((n for n, key in enumerate(path) if key in SHARED), None)
    return path if start is None else (SHARED[path[start]], *path[start:])


def unnamed(fields, page):
    """Those that the page's own text, outside its examples, never names."""
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    named = {word for code in re.findall(r"`(.*?)`", prose) for word in re.findall(r"\w+", code)}
    return {path[-1] for path in fields} - named


@pytest.mark.parametrize("plural", ["podtemplateoverlays", "clusterpodtemplateoverlays"])
def test_every_field_of_an_overlay_is_explained_with_an_example(plural):
    examples = [it for block in blocks_of(OVERLAYS) for it in fragments_of(block)]
    shown = fields_in_value([overlay["spec"] for it in examples for overlay in it.overlays])
    fields = set(fields_in_schema(schema_of(plural, "spec")))
    assert len(fields) > 60
    assert set(map(from_shared_part, fields)) - set(map(from_shared_part, shown)) == set()
    assert unnamed(fields, OVERLAYS) == set()


def test_every_field_of_a_workload_kind_is_explained_with_an_example():
    shown = fields_in_value([it["spec"] for it in documents_of(KINDS) if is_workload_kind(it)])
    fields = set(fields_in_schema(schema_of("workloadkinds", "spec")))
    assert fields - set(shown) == set()
    status = schema_of("workloadkinds", "status")["properties"]
    assert unnamed([*fields, *([key] for key in status)], KINDS) == set()


def test_every_field_of_the_status_is_explained_with_an_example():
    outputs = [out for it in blocks_of(STATUS) if it.is_transcript for _, out in steps_of(it)]
    [shown] = [yaml.safe_load(out)["status"] for out in outputs if out.startswith("status:")]
    schema = schema_of("podtemplateoverlays", "status")
    assert set(fields_in_schema(schema)) - set(fields_in_value(shown)) == set()
    rows = {row[0].strip("`") for row in table_rows(STATUS, "| Field | Meaning |")}
    assert rows == schema["properties"].keys()


def nodes_of(*patterns):
    files = [file for pattern in patterns for file in PACKAGE.glob(pattern)]
    return [node for file in files for node in ast.walk(ast.parse(file.read_text()))]


def words_in(nodes):
    texts = (it.value for it in nodes if isinstance(it, ast.Constant) and isinstance(it.value, str))
    return {text for text in texts if re.fullmatch(r"([A-Z]+[a-z]+)+", text)}


def first_arguments(nodes, function):
    calls = (it for it in nodes if isinstance(it, ast.Call) and it.args)
    return [it.args[0] for it in calls if getattr(it.func, "id", "") == function]


def cured_in(page):
    rows = table_rows(page, CURES)
    assert all(meaning and cure for _, meaning, cure in rows)
    return {row[0].strip("`") for row in rows}


def test_every_reason_of_a_kind_has_a_cure():
    nodes = nodes_of("kube/kind_*.py", "reconciler/kinds/*.py")
    assert cured_in(KINDS) == words_in(first_arguments(nodes, "Trouble"))


def test_every_reason_of_an_overlay_or_a_workload_has_a_cure():
    nodes = nodes_of(
        "engine/[!_]*.py",
        "engine/*/*.py",
        "status/[!w]*.py",
        "status/workload.py",
        "reconciler/**/*.py",
        "spec/overlay.py",
    )
    in_kinds = nodes_of("kinds/**/*.py")
    assigned = [it.value for it in nodes_of("kinds/hooks.py") if isinstance(it, ast.Assign)]
    types = [getattr(it, key, None) for it in nodes for key in ("annotation", "returns")]
    others = {*first_arguments(nodes, "Trouble"), *types}
    words = words_in(it for it in nodes if it not in others)
    words |= words_in([*first_arguments(in_kinds, "Reason"), *assigned])
    assert cured_in(STATUS) | cured_in(UPDATES) == words - NO_REASONS - EVENTS
    assert [it for it in EVENTS if f"`{it}`" not in STATUS.read_text()] == []
