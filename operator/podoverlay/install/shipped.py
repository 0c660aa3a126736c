"""The manifests that the package carries along."""

from podoverlay.bundled_files import bundled
from podoverlay.files.manifests import parse_manifests
from podoverlay.tree import Json

INSTALL, PENDING_PODS = "install.yaml", "pending-pods.yaml"


def shipped_manifests(name: str = INSTALL) -> list[Json]:
    path = bundled(f"manifests/{name}")
    return [manifest.obj for manifest in parse_manifests(path.read_bytes(), str(path))]
