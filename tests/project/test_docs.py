"""The manual's links, tables and code. tests/manual runs its examples."""

import re
import subprocess
from dataclasses import fields

import pytest

from podoverlay.cli.options import flag_of
from podoverlay.metrics import Metrics
from podoverlay.settings import Settings
from tests.manual.pages import PAGES, anchors_of, documents_of, name_of
from tests.support.builders import (
    HOST_ACCESS,
    ROOT,
    computed,
    main_of,
    one_task,
    overlay,
    pool,
    ray_cluster,
    y,
)
from tests.support.commands import podoverlay, rendered
from tests.support.pods import make_pod, unschedulable_for
from tools.programs import program

OPERATIONS = (ROOT / "docs/operations.md").read_text()


def test_every_path_shown_can_be_removed():
    table = (
        (ROOT / "docs/overlays.md")
        .read_text()
        .partition("| Path | Removes |")[2]
        .partition("\n\n")[0]
    )
    paths = re.findall(r"^\| `(.*?)`", table, re.MULTILINE)
    assert len(paths) > 5
    podoverlay("validate", "-f", "-", stdin=[overlay(remove=paths)])


def test_the_expressions_shown_give_what_they_say():
    page = (ROOT / "docs/expressions.md").read_text()
    table = page.partition("| To get | Write |")[2].partition("\n\n")[0]
    fields = ["limits: {x.io/memory: %s}", "requests: {cpu: %sm}"]
    places = [
        *(f"mainContainer: {{resources: {{{it}}}}}" for it in fields),
        *("template: {metadata: {labels: %s}}", "mainContainer: {envFrom: %s}"),
        *("template: {spec: {runtimeClassName: %s}}", "allContainers: {image: %s}"),
    ]
    *values, authors_only = re.findall(r"\| `([^`]*)` \|$", table, re.MULTILINE)
    shown = zip(places, values, strict=True)
    overlays = [computed(at % "$(variables.x)", f"o{n}", x=text) for n, (at, text) in enumerate(shown)]  # fmt: skip
    overlays += [
        computed("template: {spec: {containers: [{name: logs, image: 'logs:1'}]}}", "logs"),
        overlay(containerSelector={"when": authors_only}, allContainers={"workingDir": "/app"}),
    ]
    job = one_task(main="resources: {limits: {cpu: 500m, memory: 10, nvidia.com/gpu: 1}}")
    job["metadata"] |= {"labels": {"team": "rl"}, "annotations": {"secrets": "a, b"}}
    [task] = rendered("-f", "-", stdin=[*overlays, job])[0]["spec"]["tasks"]
    assert task["template"] == y(
        "metadata: {labels: {team: rl}}, spec: {runtimeClassName: nvidia, containers: [{name: main,"
        " image: 'hub.acme.io/library/app:1', envFrom: [{secretRef: {name: a}}, {secretRef: {name: b}}],"
        " resources: {requests: {cpu: 250m}, limits: {cpu: 500m, memory: 10, nvidia.com/gpu: 1, x.io/memory: 8}},"
        " workingDir: /app}, {name: logs, image: 'hub.acme.io/library/logs:1'}]}"
    )


def test_the_python_example_runs():
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    exec(code, names := {})
    assert main_of(names["patched"])["env"] == [{"name": "NCCL_DEBUG", "value": "INFO"}]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        assert not anchor or anchor in anchors_of(file.resolve()), f"{target}#{anchor}"


def test_the_readme_lists_every_page():
    table = (ROOT / "README.md").read_text().partition("## Docs")[2]
    assert [it.name for it in ROOT.glob("docs/*.md") if f"(docs/{it.name})" not in table] == []


def test_every_setting_and_metric_is_documented():
    for setting in fields(Settings):
        default = str(setting.default).lower()
        assert f"| `{flag_of(setting)}` | {default} | {setting.metadata['help']} |" in OPERATIONS
    for family in Metrics().registry.collect():
        assert family.name in OPERATIONS or family.name.startswith("process_")


def as_lua(value):
    if isinstance(value, dict):
        return (
            "{" + ", ".join(f"[ [[{key}]] ] = {as_lua(item)}" for key, item in value.items()) + "}"
        )
    if isinstance(value, list):
        return "{" + ", ".join(map(as_lua, value)) + "}"
    return f"[==[{value}]==]" if isinstance(value, str) else str(value).lower()


def test_the_argo_health_check_reads_real_statuses(api):
    [script] = set(documents_of(ROOT / "docs/gitops.md")[-1]["data"].values())

    def health(obj):
        code = f"obj = {as_lua(obj)}\nprint((function() {script} end)().status)"
        return subprocess.run(
            [program("lua"), "-"], input=code, capture_output=True, text=True, check=True
        ).stdout.strip()

    api.label_namespace(HOST_ACCESS)
    new = api.create(overlay(template={"spec": {"hostPID": True}}))
    api.settled(new)
    ready = api.get(pool())
    api.label_namespace(dict.fromkeys(HOST_ACCESS))
    api.kubectl("wait", "--for=condition=Stalled", "pto/patch")
    assert [health(new), health(ready), health(api.get(new))] == [
        "Progressing",
        "Healthy",
        "Degraded",
    ]
    failing = api.create(pool("gpuu", "failing"))
    make_pod(api, api.create(ray_cluster()), "head", "head", unschedulable_for(1000))
    api.kubectl("wait", "--for=condition=Degraded", "pto/failing")
    assert health(api.get(failing)) == "Degraded"


def test_the_functions_on_the_way_of_an_update_exist():
    page = (ROOT / "docs/architecture.md").read_text()
    way = page.partition("## One UPDATE")[2].partition("\n## ")[0]
    source = "".join(path.read_text() for path in (ROOT / "operator").rglob("*.py"))
    names = [part for name in re.findall(r"(?<!\[)`([\w.]+)`", way) for part in name.split(".")]
    defined = {*re.findall(r"(?:def|class) (\w+)", source), "rollout"}
    assert len(names) > 30
    assert [name for name in names if name not in defined] == []
