"""Points the shipped webhook configurations at an operator on loopback."""

from podoverlay.names import INSTALL_NAME, OPERATOR_NAMESPACE
from podoverlay.tree import Json


def route_through_service(objects: list[Json], port: int) -> None:
    """Sets only fields that install.yaml leaves out, so it can be applied over the result."""
    for webhook in (it for obj in objects for it in obj.get("webhooks", ())):
        webhook["clientConfig"]["service"]["port"] = port
    metadata = {"name": INSTALL_NAME, "namespace": OPERATOR_NAMESPACE}
    alias = {"type": "ExternalName", "externalName": "127.0.0.1"}
    objects.append({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": alias})
