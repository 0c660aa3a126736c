"""The files of a release. test_dist_installs.py installs them."""

import json
import re
import subprocess
import sys
import tarfile
import zipfile

import pytest
import yaml
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from podoverlay import __version__
from podoverlay.errors import UserError
from tests.manual.pages import table_rows
from tests.support.builders import ROOT
from tools import dist
from tools.generate import render_chart

REPOSITORY = "registry.example.com:5000/ml/podoverlay"
STEM = f"podoverlay-{__version__}"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    (folder / "podoverlay-0.0.1.tgz").touch()
    dist.build_release(folder, REPOSITORY)
    return folder


def unpacked(file):
    if file.suffix == ".whl":
        with zipfile.ZipFile(file) as archive:
            return b"".join(map(archive.read, archive.namelist()))
    if file.suffix in (".gz", ".tgz"):
        with tarfile.open(file) as archive:
            return b"".join(archive.extractfile(it).read() for it in archive if it.isfile())
    return file.read_bytes()


def test_it_has_just_the_files_that_the_install_page_lists(release):
    rows = table_rows(ROOT / "docs/install.md", "| File | What it is |")
    listed = "".join(row[0] for row in rows).replace("VERSION", __version__)
    assert {file.name for file in release.iterdir()} == set(re.findall("`(.*?)`", listed))


def test_every_file_has_its_checksum(release):
    command = ["sha256sum"] if sys.platform == "linux" else ["shasum", "-a", "256"]
    report = subprocess.check_output([*command, "-c", "SHA256SUMS"], cwd=release, text=True)
    others = [file.name for file in release.iterdir() if file.name != "SHA256SUMS"]
    assert sorted(report.splitlines()) == sorted(f"{name}: OK" for name in others)


def test_the_manifests_differ_from_the_checkouts_only_in_the_image(release):
    ours, released = f'"podoverlay:{__version__}"', f'"{REPOSITORY}:{__version__}"'
    expected = (ROOT / "manifests/install.yaml").read_text().replace(ours, released)
    assert released in expected
    assert (release / "install.yaml").read_text() == expected
    assert expected.endswith(render_chart(chart=release / f"{STEM}.tgz"))
    crds = yaml.safe_load_all((release / "crds.yaml").read_text())
    assert [crd["kind"] for crd in crds] == ["CustomResourceDefinition"] * 3


def test_the_sbom_is_valid_and_lists_what_the_image_installs(release):
    text = (release / f"{STEM}.cdx.json").read_text()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    bom = json.loads(text)
    pins = [line.split()[0] for line in (ROOT / "requirements.lock").read_text().splitlines()]
    assert {f"{it['name']}=={it['version']}" for it in bom["components"]} == set(pins)
    assert bom["metadata"]["component"]["version"] == __version__
    assert re.findall(r"\w+://[^/]*", text) == ["http://cyclonedx.org"]


def test_no_file_names_a_path_of_the_machine_or_a_package_index(release):
    for file in release.iterdir():
        content = unpacked(file)
        for leak in (f"{ROOT}/operator", sys.prefix + "/lib", str(release), "/simple/", "pypi.org"):
            assert leak.encode() not in content, file.name


@pytest.mark.parametrize("repository", ["", "Acme/podoverlay", "podoverlay:1", "a/b@sha256:0", "a b", "a/"])  # fmt: skip
def test_a_bad_image_repository_is_refused(tmp_path, repository):
    with pytest.raises(UserError, match="is no image repository"):
        dist.build_release(tmp_path, repository)


def test_a_stale_file_stops_it_and_leaves_the_last_build(release, monkeypatch):
    chart = ROOT / "manifests/chart/Chart.yaml"
    monkeypatch.setattr(dist, "generated_files", lambda: [(chart, "version: 9.9.9")])
    with pytest.raises(UserError, match=r"Chart\.yaml is stale; run make generate"):
        dist.build_release(release, REPOSITORY)
    assert (release / "SHA256SUMS").exists()
