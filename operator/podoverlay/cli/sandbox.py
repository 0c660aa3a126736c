"""`sandbox`: a throwaway cluster that lasts until it is interrupted."""

import contextlib
import os
import time
from pathlib import Path

from podoverlay.cli.output import say
from podoverlay.errors import UserError
from podoverlay.files.manifests import BadInput, read_manifests
from podoverlay.sandbox.sandbox import running_sandbox
from podoverlay.tree import Json


def sandbox(kubeconfig: Path, crds_folder: str | None, version: str, with_pods: bool) -> None:
    _check_free(kubeconfig)
    crds = _read_crds(crds_folder) if crds_folder else None
    with (
        contextlib.suppress(KeyboardInterrupt),
        running_sandbox(version, crds, say, with_pods) as plane,
    ):
        try:
            plane.write_kubeconfig(kubeconfig, {"token": plane.token})
            say("Ready. Pods are scheduled, but no container runs. In another terminal:\n")
            say(f"  export KUBECONFIG={kubeconfig.resolve()}")
            say(f"  export PATH={plane.binaries}:$PATH  # for kubectl\n")
            say(f"Logs are in {plane.folder}. Ctrl-C ends the sandbox and removes all of it.")
            while True:
                plane.check_alive()
                time.sleep(0.5)
        finally:
            kubeconfig.unlink(missing_ok=True)


def _check_free(kubeconfig: Path) -> None:
    """The file is removed at the end, so it must never be someone's real one."""
    if not os.access(kubeconfig.parent, os.W_OK):
        raise UserError(f"cannot write {kubeconfig}: its folder is missing or read-only")
    if kubeconfig.exists():
        text = kubeconfig.read_text(errors="replace") if kubeconfig.is_file() else "?"
        if text and '"current-context": "sandbox"' not in text:
            raise UserError(f"{kubeconfig} exists, and no sandbox wrote it; name a new file")
        kubeconfig.unlink()


def _read_crds(folder: str) -> list[Json]:
    manifests, errors = read_manifests([folder])
    if errors:
        raise BadInput(errors)
    if crds := [m.obj for m in manifests if m.obj["kind"] == "CustomResourceDefinition"]:
        return crds
    raise UserError(f"{folder}: holds no CustomResourceDefinition")
