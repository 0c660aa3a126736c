"""Points the shipped webhook configurations at an operator on loopback."""

from collections.abc import Iterator

from podoverlay.names import GROUP, INSTALL_NAME, OPERATOR_NAMESPACE
from podoverlay.tree import Json


def route_by_url(objects: list[Json], port: int) -> None:
    for webhook in _webhooks(objects):
        webhook["clientConfig"] = _by_url(webhook, port)


def route_through_service(objects: list[Json], port: int) -> None:
    """Sets only fields that install.yaml leaves out, so it can be applied over the result. A
    webhook can't have both a URL and a Service."""
    for webhook in _webhooks(objects):
        webhook["clientConfig"]["service"]["port"] = port
    metadata = {"name": INSTALL_NAME, "namespace": OPERATOR_NAMESPACE}
    alias = {"type": "ExternalName", "externalName": "127.0.0.1"}
    objects.append({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": alias})
    # `doctor` knows by a URL in the first webhook that the operator needs no Deployment. This one
    # has no rules, so it is never called.
    for obj in objects:
        if obj["kind"] == "MutatingWebhookConfiguration" and (hooks := obj.get("webhooks")):
            address = _by_url(hooks[0], port)
            marker = {"name": f"sandbox.{GROUP}", "rules": [], "clientConfig": address}
            hooks.insert(0, hooks[0] | marker)


def _webhooks(objects: list[Json]) -> Iterator[Json]:
    return (webhook for obj in objects for webhook in obj.get("webhooks", ()))


def _by_url(webhook: Json, port: int) -> Json:
    return {"url": f"https://127.0.0.1:{port}{webhook['clientConfig']['service']['path']}"}
