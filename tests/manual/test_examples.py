"""The manual's examples give what they show. pages.py says how they are marked."""

import os
import re
import shlex
import signal
import subprocess
from types import SimpleNamespace

import click
import pytest
import yaml

from podoverlay.cli.main import commands
from podoverlay.kinds.declaring import is_workload_kind
from podoverlay.spec.model import ClusterOverlaySpec
from podoverlay.spec.reading import is_overlay
from tests.manual.fragments import Fragment, fragments_of
from tests.manual.pages import (
    IN_THE_SANDBOX,
    PAGES,
    STARTS_THE_SANDBOX,
    all_blocks,
    blocks_of,
    documents_of,
    name_of,
)
from tests.manual.transcripts import REWRITE_AFTER, Masks, Reader, steps_of
from tests.support.api import Api, eventually
from tests.support.builders import ROOT
from tests.support.commands import SCRIPTS, in_this_process

# The commands of steps that the manual gives only in words.
PROCEDURES = sorted(ROOT.glob("tests/manual/procedures/*.md"))
WITH_COMMANDS = [page for page in (*PAGES, *PROCEDURES) if any(it.is_transcript for it in blocks_of(page))]  # fmt: skip
SANDBOX_PAGES = [page for page in WITH_COMMANDS if IN_THE_SANDBOX in page.read_text()]
OFFLINE_PAGES = [page for page in WITH_COMMANDS if page not in SANDBOX_PAGES]
WITH_OUR_KINDS = [page for page in PAGES if any(is_overlay(it) or is_workload_kind(it) for it in documents_of(page))]  # fmt: skip
OVERLAYS = [f"/apis/podoverlay.dev/v1alpha1/{it}podtemplateoverlays" for it in ("", "cluster")]
WORKLOADS = ["/apis/ray.io/v1/rayclusters", "/apis/ray.io/v1/rayjobs", "/apis/batch.volcano.sh/v1alpha1/jobs"]  # fmt: skip
RULES = (ROOT / "tests/manual/rules.txt").read_text().split("\n\n")[1:]
# They show stored formats and measurements, which are no command's output.
NOT_TRANSCRIBED = ("docs/architecture.md", "docs/performance.md")


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    """Started by the tutorial's own command, and reached by the lines that this prints."""
    [[(command, shown)]] = [steps_of(it) for it in all_blocks() if it.mark == STARTS_THE_SANDBOX]
    folder = tmp_path_factory.mktemp("sandbox")
    log, arguments = folder / "log", shlex.split(command)
    with (
        log.open("w") as output,
        subprocess.Popen(
            [SCRIPTS / arguments[0], *arguments[1:]],
            cwd=folder,
            env=os.environ | {"TMPDIR": str(folder)},
            stdout=output,
            stderr=output,
        ) as process,
    ):
        try:
            eventually(lambda: "Ctrl-C" in log.read_text() or process.poll() is not None, 240)
            printed = log.read_text()
            assert process.poll() is None, printed
            kubeconfig, programs = re.findall(r"export \w+=([^\s:]+)", printed)
            api = Api(kubeconfig)
            yield SimpleNamespace(
                shown=shown,
                printed=printed,
                api=api,
                settle=lambda: eventually(lambda: is_settled(api)),
                environment={
                    "KUBECONFIG": kubeconfig,
                    "PATH": f"{SCRIPTS}:{programs}:{os.defpath}",
                    "HOME": str(folder),
                },
            )
        finally:
            process.send_signal(signal.SIGTERM)


def stored(api, paths):
    return [obj for path in paths for obj in api.send("GET", path)["items"]]


def is_settled(api):
    """So that a page which says that nothing has changed can't pass by asking too early."""
    return all(
        (it["status"]["observedGeneration"], it["status"]["pending"]) == (it["metadata"]["generation"], 0)
        for it in stored(api, OVERLAYS)
    )  # fmt: skip


def test_the_sandbox_prints_what_the_tutorial_shows(sandbox):
    # The first run on a machine says before this that it downloads.
    printed = sandbox.printed[sandbox.printed.index("Starting") :]
    assert re.sub(r"/\S+", "PATH", printed) == re.sub(r"/\S+", "PATH", sandbox.shown)


@pytest.mark.parametrize("page", SANDBOX_PAGES, ids=name_of)
def test_a_page_can_be_followed_in_the_sandbox_and_cleans_up(page, sandbox, tmp_path):
    api = sandbox.api
    try:
        Reader(page, tmp_path, sandbox).follow()
    finally:
        left = stored(api, [*WORKLOADS, *OVERLAYS])
        for obj in left:
            api.delete(obj)
        eventually(lambda: not stored(api, ["/api/v1/pods"]))
    assert [obj["metadata"]["name"] for obj in left] == []


@pytest.mark.parametrize("page", OFFLINE_PAGES, ids=name_of)
def test_a_page_can_be_followed_with_no_cluster(page, tmp_path):
    Reader(page, tmp_path).follow()


@pytest.mark.parametrize("block", [it for it in all_blocks() if it.is_fragment], ids=str)
def test_a_fragment_gives_the_result_shown(block):
    for fragment in fragments_of(block):
        fragment.check()


@pytest.mark.parametrize("text", RULES, ids=lambda text: text.partition("\n")[0][3:])
def test_a_rule_that_the_manual_gives_in_words_holds(text):
    Fragment(text.partition("\n")[2]).check()


@pytest.mark.parametrize("page", WITH_OUR_KINDS, ids=name_of)
def test_each_whole_overlay_and_kind_is_valid_beside_those_before_it(page):
    shown = {}
    for block in blocks_of(page):
        if ours := [it for it in block.documents() if is_overlay(it) or is_workload_kind(it)]:
            shown |= {(it["kind"], it["metadata"]["name"]): it for it in ours}
            done = in_this_process("validate", "-f", "-", stdin=list(shown.values()), expect=None)
            assert (done.returncode, done.stderr) == (0, ""), str(block)


def test_a_file_of_the_examples_is_shown_as_it_is():
    for block in all_blocks():
        if (block.file_name or "").startswith("examples/"):
            file = list(yaml.safe_load_all((ROOT / block.file_name).read_text()))
            assert block.documents() == file, block


def test_commands_that_are_not_run_have_real_flags():
    for block in (it for it in all_blocks() if it.language == "sh" or it.is_exempt):
        for name, rest in re.findall(r"^(?:\$ )?podoverlay (\w+)([^#|>\n]*)", block.text, re.M):
            command = commands.get_command(click.Context(commands), name)
            assert command, f"{block}: podoverlay {name}"
            flags = {"--help", *(flag for it in command.params for flag in it.opts)}
            assert set(re.findall(r" (--?[\w-]+)", rest)) <= flags, block


def test_no_example_escapes_unmarked():
    fields = {it.alias for it in ClusterOverlaySpec.model_fields.values()}
    for block in (it for it in all_blocks() if not it.is_exempt):
        if block.language == "yaml" and not block.is_fragment:
            assert not re.search(r"^# (After|Reaches|Refused|Warning)", block.text, re.M), block
            for obj in block.documents():
                assert not fields & obj.keys() or "kind" in obj, f"{block} needs `# Overlay`"
        elif block.language == "sh":
            assert not re.search(r"^\$ ", block.text, re.M), f"{block} should be `console`"
        elif block.language in ("", "text", "json", "diff", "shell", "bash", "yml"):
            assert name_of(block.page) in NOT_TRANSCRIBED, f"{block} is checked by nothing"
    assert len([it for it in all_blocks() if it.is_exempt]) <= 8


@pytest.mark.skipif(bool(REWRITE_AFTER), reason="it would be mended")
def test_a_wrong_output_is_noticed(tmp_path):
    page = tmp_path / "kinds.md"
    page.write_text((ROOT / "docs/kinds.md").read_text().replace("+       pool: gpu", "+       pool: cpu"))  # fmt: skip
    with pytest.raises(AssertionError, match="and not"):
        Reader(page, tmp_path).follow()
    example = "# Before\n# Overlay\nmainContainer: {workingDir: /a}\n# After%s"
    for wrong in (": unchanged", "\nmainContainer: {workingDir: /a}\n# Warning: none"):
        with pytest.raises(AssertionError):
            Fragment(example % wrong).check()
    masks = Masks()
    masks.remember("train-gpu-0-bbbbb")
    assert masks.apply("train-gpu-0-bbbbb") != masks.apply("train-gpu-0-ccccc")
