"""The functions that podoverlay adds to CEL. Their errors repeat no value."""

import math
from typing import Any

from podoverlay.schema.quantity import parse_quantity

IMAGE_PARTS = ("registry", "repository", "tag", "digest", "path")

# The functions of a container, each with the sides of its resources that it tries in turn.
AMOUNTS = {
    **dict.fromkeys(("limit", "limitMillis"), ("limits",)),
    **dict.fromkeys(("request", "requestMillis"), ("requests", "limits")),
}
_DOCKER_HUB = "docker.io"
_DOCKER_HUB_ALIASES = ("index.docker.io", "registry-1.docker.io")


def image(reference: str) -> dict[str, str]:
    """Returns the parts of an image's name, as a container runtime reads it."""
    name, _, digest = reference.partition("@")
    registry, slash, rest = name.partition("/")
    is_host = "." in registry or ":" in registry or registry != registry.lower()
    if not slash or not (is_host or registry == "localhost"):
        registry, rest = _DOCKER_HUB, name
    if registry in _DOCKER_HUB_ALIASES:
        registry = _DOCKER_HUB
    repository, _, tag = rest.partition(":")
    if not repository:
        raise ValueError("image() was given no name of an image")
    if registry == _DOCKER_HUB and "/" not in repository:
        repository = f"library/{repository}"
    if not tag and not digest:
        tag = "latest"
    path = repository + (tag and f":{tag}") + (digest and f"@{digest}")
    return dict(zip(IMAGE_PARTS, (registry, repository, tag, digest, path), strict=True))


def amount(quantity: str, scale: int) -> int:
    """Returns what `limit` and `request` give, or with a scale of 1000, their `Millis` forms."""
    if (number := parse_quantity(quantity)) is None:
        raise ValueError("a request or limit is no quantity")
    return math.ceil(number * scale)


def without(entries: dict[Any, Any], keys: list[Any]) -> dict[Any, Any]:
    dropped = {key for key in keys if not isinstance(key, dict | list)}
    return {key: value for key, value in entries.items() if key not in dropped}
