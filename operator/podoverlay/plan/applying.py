"""What applying a file does to the object that the cluster has."""

from podoverlay.engine import apply_entry, last_applied, three_way
from podoverlay.tree import Json, dig

# The field managers of Flux, Argo CD and `kubectl apply --server-side`.
_APPLIERS = ("kustomize-controller", "argocd-controller", "kubectl")
# Flux and Argo CD add these to each manifest.
_TRACKING = ("kustomize.toolkit.fluxcd.io/", "argocd.argoproj.io/")


def applied_over(live: Json, file: Json) -> Json:
    """Returns a custom resource as `kubectl apply` leaves it."""
    return three_way(last_applied(live), live, file)


def applied_keys(live: Json, part: str) -> set[str]:
    """Returns the `labels` or `annotations` that go if the next manifest lacks them."""
    written = dig(last_applied(live), "metadata", part)
    keys = set(written if isinstance(written, dict) else ())
    for manager in _APPLIERS:
        owned = dig(apply_entry(live, manager), "fieldsV1", "f:metadata", f"f:{part}") or ()
        keys.update(key.removeprefix("f:") for key in owned)
    return {key for key in keys if not key.startswith(_TRACKING)}
