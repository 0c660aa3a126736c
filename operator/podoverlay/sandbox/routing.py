"""Points the shipped webhook configurations at an operator on loopback."""

from collections.abc import Iterator

from podoverlay.names import INSTALL_NAME, OPERATOR_NAMESPACE
from podoverlay.tree import Json


def route_by_url(objects: list[Json], port: int) -> None:
    for webhook in _webhooks(objects):
        path = webhook["clientConfig"]["service"]["path"]
        webhook["clientConfig"] = {"url": f"https://127.0.0.1:{port}{path}"}


def route_through_service(objects: list[Json], port: int) -> None:
    """Sets only fields that install.yaml leaves out, so it can be applied over the result. A
    webhook can't have both a URL and a Service."""
    for webhook in _webhooks(objects):
        webhook["clientConfig"]["service"]["port"] = port
    metadata = {"name": INSTALL_NAME, "namespace": OPERATOR_NAMESPACE}
    alias = {"type": "ExternalName", "externalName": "127.0.0.1"}
    objects.append({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": alias})


def _webhooks(objects: list[Json]) -> Iterator[Json]:
    return (webhook for obj in objects for webhook in obj.get("webhooks", ()))
