"""Patch the pod templates of Ray, Volcano and other workloads, and take the patches back.

`overlay`, `annotations`, `render`, `explain` and `OverlayError` are the whole public surface. Every
module of the package is private, and may change in any release.
"""

from podoverlay.api import OverlayError, annotations, explain, overlay, render
from podoverlay.version import __version__ as __version__

__all__ = ["OverlayError", "annotations", "explain", "overlay", "render"]
