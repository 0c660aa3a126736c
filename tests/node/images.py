"""Builds the node's images from packages. Each is kept as an archive until its sources change."""

import hashlib
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from podoverlay.sandbox.binaries import cache_folder, fetch

BASE = "docker.io/library/python:3.12-slim-bookworm"
PAUSE, RAY = "localhost/pause:test", "localhost/ray:test"
OPERATOR = "localhost/podoverlay"

_RECIPES = Path(__file__).with_name("images")
# What a package mirror may need.
_SHARED_WITH_BUILDS = ("/etc/ssl/certs", "/etc/pip.conf")


def image_archives(operators):
    """`operators` has the checkout for each tag of the operator's image."""
    recipes = {PAUSE: _RECIPES / "pause.Dockerfile", RAY: _RECIPES / "ray.Dockerfile"}
    sources = {name: (recipe, [recipe]) for name, recipe in recipes.items()}
    for tag, checkout in operators.items():
        sources[f"{OPERATOR}:{tag}"] = checkout / "Dockerfile", _build_context(checkout)
    base = _archive(BASE, [_RECIPES / "base.Dockerfile"], _build_base)
    return [
        _archive(name, files, lambda buildah, name=name, recipe=recipe: _build(buildah, name, recipe, base), base)
        for name, (recipe, files) in sources.items()
    ]  # fmt: skip


def _build_context(checkout):
    lines = (checkout / ".dockerignore").read_text().split()
    kept = [checkout / "Dockerfile", *(checkout / it[1:] for it in lines if it.startswith("!"))]
    files = (file for path in kept for file in (path, *sorted(path.rglob("*"))))
    return [it for it in files if it.is_file() and "__pycache__" not in it.parts]


def _archive(name, files, build, base=None):
    digest = hashlib.sha256(b"".join(it.read_bytes() for it in files) + str(base).encode())
    folder, stem = cache_folder() / "images", name.rpartition("/")[2].replace(":", "_")
    archive = folder / f"{stem}-{digest.hexdigest()[:12]}.tar"
    if not archive.exists():
        folder.mkdir(parents=True, exist_ok=True)
        for stale in folder.glob(f"{stem}-*"):
            stale.unlink()
        with _buildah(folder) as buildah:
            build(buildah)
            partial = archive.with_suffix(".partial")
            buildah("push", name, f"docker-archive:{partial}:{name}")
            partial.rename(archive)
    return archive


@contextmanager
def _buildah(folder):
    """With a store of its own, which goes after the build."""
    with tempfile.TemporaryDirectory(dir=folder) as store:
        own = [f"--root={store}/root", f"--runroot={store}/run", "--storage-driver=vfs"]
        yield lambda *words: subprocess.run(["buildah", *own, *map(str, words)], check=True)


def _build_base(buildah):
    with tempfile.TemporaryDirectory(dir=cache_folder()) as context:
        debian = Path(context, "debian")
        # What debootstrap mounts goes with its mount namespace.
        bootstrap = ["unshare", "--mount", "debootstrap", "--variant=minbase", "bookworm", debian]
        subprocess.run(bootstrap, check=True)
        shutil.rmtree(debian / "var/cache/apt/archives")
        python = fetch(["python=3.12", "pip"]).parent
        shutil.copytree(python, Path(context, "python"), symlinks=True)
        buildah("build", "--file", _RECIPES / "base.Dockerfile", "--tag", BASE, context)


def _build(buildah, name, recipe, base):
    buildah("pull", f"docker-archive:{base}")
    shared = [f"--volume={it}:{it}:ro" for it in _SHARED_WITH_BUILDS if Path(it).exists()]
    buildah("build", "--isolation=chroot", "--pull-never", *shared, "--file", recipe, "--tag", name, recipe.parent)  # fmt: skip
