import re
import subprocess
from dataclasses import fields

import pytest
import yaml

from podoverlay.cli.options import flag_of
from podoverlay.kinds.declaring import is_workload_kind
from podoverlay.metrics import Metrics
from podoverlay.settings import Settings
from podoverlay.spec.reading import is_overlay
from tests.builders import HOST_ACCESS, ROOT, computed, main_of, one_task, overlay, pool, pool_of, y
from tests.commands import podoverlay, rendered
from tools.programs import program

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.md")]
OPERATIONS = (ROOT / "docs/operations.md").read_text()


def yaml_in(page):
    blocks = re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)
    return [obj for block in blocks for obj in yaml.safe_load_all(block)]


def test_every_overlay_shown_is_valid():
    shown = [obj for page in PAGES for obj in yaml_in(page) if is_overlay(obj) or is_workload_kind(obj)]  # fmt: skip
    done = podoverlay("validate", "-f", "-", stdin=shown)
    assert (done.stdout, done.stderr) == ("19 overlays checked: no problems\n", "")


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


def test_the_readmes_overlay_reaches_the_readmes_workload():
    [cluster] = rendered(
        "-f", "-", "-f", ROOT / "examples/workload.yaml", stdin=yaml_in(ROOT / "README.md")
    )
    assert pool_of(cluster) == "gpu"


def test_the_overlay_for_a_stuck_job_is_the_example():
    example = yaml.safe_load((ROOT / "examples/stuck-job/overlay.yaml").read_text())
    assert yaml_in(ROOT / "docs/stuck-jobs.md") == [example]


def test_the_computed_examples_and_their_results_are_shown_as_they_are(monkeypatch):
    monkeypatch.chdir(ROOT)
    page = ROOT / "docs/computed-values.md"
    runs = re.findall(r"```console\n\$ podoverlay (.*?)\n(.*?)```", page.read_text(), re.DOTALL)
    for command, shown in runs:
        assert podoverlay(*command.split(), expect=None).stdout.strip() == shown.strip()
    files = [ROOT / command.split()[-1] / "overlay.yaml" for command, _ in runs[:6]]
    assert yaml_in(page) == [yaml.safe_load(file.read_text()) for file in files]


def test_the_expressions_shown_give_what_they_say():
    page = (ROOT / "docs/computed-values.md").read_text()
    table = page.partition("| To get | Write |")[2].partition("\n\n")[0]
    fields = ["limits: {x.io/memory: %s}", "requests: {cpu: %s}"]
    places = [
        *(f"mainContainer: {{resources: {{{it}}}}}" for it in fields),
        *("template: {metadata: {labels: %s}}", "mainContainer: {envFrom: %s}"),
        *("template: {spec: {runtimeClassName: %s}}", "allContainers: {image: %s}"),
    ]
    shown = zip(places, re.findall(r"\| `([^`]*)` \|$", table, re.MULTILINE), strict=True)
    overlays = [computed(at % "$(variables.x)", f"o{n}", x=text) for n, (at, text) in enumerate(shown)]  # fmt: skip
    job = one_task(main="resources: {limits: {cpu: 500m, memory: 10, nvidia.com/gpu: 1}}")
    job["metadata"] |= {"labels": {"team": "rl"}, "annotations": {"secrets": "a, b"}}
    [task] = rendered("-f", "-", stdin=[*overlays, job])[0]["spec"]["tasks"]
    assert task["template"] == y(
        "metadata: {labels: {team: rl}}, spec: {runtimeClassName: nvidia, containers: [{name: main,"
        " image: 'hub.acme.io/library/app:1', envFrom: [{secretRef: {name: a}}, {secretRef: {name: b}}],"
        " resources: {requests: {cpu: 500m}, limits: {cpu: 500m, memory: 10, nvidia.com/gpu: 1, x.io/memory: 8}}}]}"
    )


def test_the_python_example_runs():
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    exec(code, names := {})
    assert main_of(names["patched"])["env"] == [{"name": "NCCL_DEBUG", "value": "INFO"}]


def test_the_presets_are_listed_as_shown():
    page = ROOT / "docs/presets.md"
    listed = podoverlay("presets", "-f", "-", stdin=list(filter(is_overlay, yaml_in(page)))).stdout
    assert f"$ podoverlay presets -n default\n{listed}```" in page.read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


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
    [script] = set(yaml_in(ROOT / "docs/gitops.md")[-1]["data"].values())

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


def test_the_functions_on_the_way_of_an_update_exist():
    page = (ROOT / "docs/architecture.md").read_text()
    way = page.partition("## One UPDATE")[2].partition("\n## ")[0]
    source = "".join(path.read_text() for path in (ROOT / "operator").rglob("*.py"))
    names = [part for name in re.findall(r"(?<!\[)`([\w.]+)`", way) for part in name.split(".")]
    defined = {*re.findall(r"(?:def|class) (\w+)", source), "rollout"}
    assert len(names) > 30
    assert [name for name in names if name not in defined] == []
