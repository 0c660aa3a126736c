"""Fetches programs from conda-forge into a per-user cache, with no conda on the machine."""

import asyncio
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from podoverlay.errors import UserError
from podoverlay.names import DEFAULT_KUBERNETES

_OTHER_WAYS = (
    "Without the sandbox, install podoverlay in a kind cluster (https://kind.sigs.k8s.io), "
    "or try overlays on files with `podoverlay render`."
)


def kubernetes_binaries(version: str = DEFAULT_KUBERNETES) -> Path:
    """Returns the folder that holds etcd, kubectl and the control plane's programs."""
    return fetch([f"kubernetes-server={version}", f"kubernetes-client={version}", "etcd"])


def fetch(packages: Sequence[str]) -> Path:
    if sys.platform == "win32":
        raise UserError(f"the sandbox does not run on Windows. {_OTHER_WAYS}")
    import fcntl

    prefix = cache_folder() / re.sub(r"[^\w.]+", "-", "_".join(packages))
    complete = prefix / ".complete"
    try:
        prefix.mkdir(parents=True, exist_ok=True)
        with (prefix / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                _download(packages, prefix)
                complete.touch()
    except OSError as error:
        raise UserError(f"cannot write to {prefix}: {error.strerror}. {_OTHER_WAYS}") from error
    return prefix / "bin"


def cache_folder() -> Path:
    if chosen := os.environ.get("PODOVERLAY_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "podoverlay"


def _download(packages: Sequence[str], prefix: Path) -> None:
    try:
        from rattler import VirtualPackage, install, solve
    except ImportError as error:
        raise UserError(
            "the sandbox needs py-rattler: install podoverlay with its [sandbox] extra. "
            + _OTHER_WAYS
        ) from error

    async def download() -> None:
        records = await solve(["conda-forge"], packages, virtual_packages=VirtualPackage.detect())
        megabytes = sum(record.size or 0 for record in records) // 1_000_000
        print(f"Downloading {megabytes} MB to {prefix} (once) ...", file=sys.stderr)
        await install(records, prefix, show_progress=sys.stderr.isatty())

    print(f"Looking up {', '.join(packages)} on conda-forge ...", file=sys.stderr)
    try:
        asyncio.run(download())
    except Exception as error:  # rattler's errors share no base class
        cause = " ".join(str(error).split())[:300]
        raise UserError(f"cannot get {packages[0]} from conda-forge: {cause}. {_OTHER_WAYS}") from (
            error
        )
