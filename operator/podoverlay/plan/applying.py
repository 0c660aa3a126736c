"""What applying a file does to the object that the cluster has."""

import contextlib
from typing import Any

import orjson

from podoverlay.engine import apply_entry, three_way
from podoverlay.names import LAST_APPLIED
from podoverlay.tree import Json, annotations_of, dig

# The field managers of Flux, Argo CD and `kubectl apply --server-side`.
_APPLIERS = ("kustomize-controller", "argocd-controller", "kubectl")
# Flux and Argo CD add these to each manifest.
_TRACKING = ("kustomize.toolkit.fluxcd.io/", "argocd.argoproj.io/")


def applied_over(live: Json, file: Json) -> Json:
    """Returns a custom resource as `kubectl apply` leaves it."""
    return three_way(_last_applied(live), live, file)


def applied_keys(live: Json, part: str) -> set[str]:
    """Returns the `labels` or `annotations` that go if the next manifest lacks them."""
    written = dig(_last_applied(live), "metadata", part)
    keys = set(written if isinstance(written, dict) else ())
    for manager in _APPLIERS:
        owned = dig(apply_entry(live, manager), "fieldsV1", "f:metadata", f"f:{part}") or ()
        keys.update(key.removeprefix("f:") for key in owned)
    return {key for key in keys if not key.startswith(_TRACKING)}


def _last_applied(live: Json) -> Any:
    with contextlib.suppress(orjson.JSONDecodeError):
        return orjson.loads(annotations_of(live).get(LAST_APPLIED, "{}"))
    return {}
