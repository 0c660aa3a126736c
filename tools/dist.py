"""Builds the files of a release. Once Helm has been fetched, it needs no network."""

import argparse
import hashlib
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from podoverlay.errors import UserError
from podoverlay.version import __version__
from tools.generate import CHART, ROOT, generated_files, install_manifest
from tools.programs import program
from tools.sbom import sbom

_OPTIONAL_MANIFESTS = ("pending-pods.yaml", "volcano-exemption.yaml")
# A registry's host and port, if any, and a path with no tag or digest.
_REPOSITORY = re.compile(r"([a-z0-9.-]+:\d+/)?[a-z0-9]+(([./]|__?|-+)[a-z0-9]+)*")


def build_release(folder: Path, image_repository: str) -> None:
    """Replaces `folder`, but only once every file is built."""
    if not _REPOSITORY.fullmatch(image_repository):
        raise UserError(
            f"{image_repository!r} is no image repository; give one in lower case and with no tag, "
            "such as registry.example.com/podoverlay"
        )
    for path, text in generated_files():
        if not path.exists() or path.read_text() != text:
            raise UserError(f"{path.relative_to(ROOT)} is stale; run make generate")
    with tempfile.TemporaryDirectory() as temporary:
        built = Path(temporary)
        _build_python_packages(built)
        _write_manifests(built, _package_chart(built, image_repository))
        (built / f"podoverlay-{__version__}.cdx.json").write_text(sbom(ROOT / "requirements.lock"))
        _write_checksums(built)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for file in built.iterdir():
            shutil.copy(file, folder)


def _build_python_packages(folder: Path) -> None:
    """uv builds the wheel from the sdist, which shows that the sdist is complete."""
    flags = ("--quiet", "--offline", "--no-build-isolation", "--no-create-gitignore")
    _run(sys.executable, "-m", "uv", "build", *flags, "-p", sys.executable, "-o", folder, ROOT)


def _package_chart(folder: Path, image_repository: str) -> Path:
    with tempfile.TemporaryDirectory() as temporary:
        values = shutil.copytree(CHART, Path(temporary, "chart")) / "values.yaml"
        # As text, to keep the comments that `helm show values` prints.
        line = f"repository: {image_repository}"
        values.write_text(re.sub(r"repository: .*", line, values.read_text(), count=1))
        _run(program("helm"), "package", values.parent, "--destination", folder)
    return folder / f"podoverlay-{__version__}.tgz"


def _write_manifests(folder: Path, chart: Path) -> None:
    (folder / "install.yaml").write_text(install_manifest(chart))
    crds = sorted((ROOT / "crds").glob("*.yaml"))
    (folder / "crds.yaml").write_text("---\n".join(crd.read_text() for crd in crds))
    for name in _OPTIONAL_MANIFESTS:
        shutil.copy(ROOT / "manifests" / name, folder)


def _write_checksums(folder: Path) -> None:
    files = sorted(folder.iterdir())
    lines = [f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n" for file in files]
    (folder / "SHA256SUMS").write_text("".join(lines))


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.dist", description=__doc__)
    parser.add_argument("--image-repository", default="podoverlay")
    folder = ROOT / "dist"
    try:
        build_release(folder, parser.parse_args().image_repository)
    except (UserError, OSError, subprocess.CalledProcessError) as error:
        parser.exit(2, f"make dist: {error}\n")
    for file in sorted(folder.iterdir()):
        print(file.relative_to(ROOT))


if __name__ == "__main__":
    main()
