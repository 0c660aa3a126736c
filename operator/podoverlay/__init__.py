"""Patch the pod templates of Ray, Volcano and other workloads, and take the patches back.

`overlay`, `render`, `explain` and `OverlayError` are the whole public surface. Every module of the
package is private, and may change in any release.
"""

from podoverlay.api import OverlayError, explain, overlay, render
from podoverlay.version import __version__ as __version__

__all__ = ["OverlayError", "explain", "overlay", "render"]
