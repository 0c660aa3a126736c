"""The manual's recipes for pods."""

from tests.manual.pages import documents_of
from tests.support.builders import ROOT


def recipe(name):
    [found] = [it for it in documents_of(ROOT / "docs/pods.md") if it["metadata"]["name"] == name]
    return found


def containers_in(pod):
    """By name, with the init containers."""
    spec = pod["spec"]
    return {it["name"]: it for it in (*spec.get("initContainers", ()), *spec["containers"])}


def variables_in(container):
    return [it["name"] for it in container.get("env", ())]
