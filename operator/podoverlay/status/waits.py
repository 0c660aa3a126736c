"""Why a Pending pod waits, as its status says, and the obstacle that explains it."""

import re
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

from podoverlay.merge.target import containers_of
from podoverlay.scheduling.needs import Needs, needs_of
from podoverlay.scheduling.obstacles import Obstacle, Site, missing_object
from podoverlay.scheduling.references import (
    CLAIM,
    CONFIG_MAP,
    SECRET,
    Reference,
    data_references,
    named,
    pull_secrets,
)
from podoverlay.schema.containers import containers_in
from podoverlay.status.pods import BEING_MADE, holdup
from podoverlay.timestamps import seconds_of
from podoverlay.tree import Json, dig

UNSCHEDULABLE, IMAGE, CONFIGURATION, VOLUME = "Unschedulable", "Image", "Configuration", "Volume"
FAILED_MOUNT = "FailedMount"
# What Cluster Autoscaler and Karpenter report on a pod, and whether that means a node is coming.
SCALE_UP_EVENTS = {
    "TriggeredScaleUp": True,
    "Nominated": True,
    "NotTriggerScaleUp": False,
    "FailedScaleUp": False,
}

_NEVER_PULLS = "ErrImageNeverPull"
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", _NEVER_PULLS)
_KINDS = {kind.lower(): kind for kind in (SECRET, CONFIG_MAP, CLAIM)}
_NOT_FOUND = re.compile(rf'({"|".join(_KINDS)})s? "([^"]+)" not found')
_NO_KEY = re.compile(r"couldn't find key (\S+) in (Secret|ConfigMap) \S+/(\S+)")
_UNBOUND = re.compile(r"unbound (immediate )?PersistentVolumeClaims", re.IGNORECASE)
_VOLUME_NAME = re.compile(r'for volume "([^"]+)"')


class Wait(NamedTuple):
    """It holds no message, so the pods of a role share one, and a retry changes nothing."""

    reason: str
    # For a pod that no scheduler has placed.
    needs: Needs | None = None
    # The kind of an object that is at fault, or a word of the kubelet's.
    kind: str = ""
    # That object's name, an image or a volume. Empty for some claim that is not bound.
    name: str = ""
    # A key that the object lacks.
    key: str = ""
    # Those with which the kubelet has tried the image.
    pull_secrets: frozenset[Reference] = frozenset()


def wait_of(pod: Json) -> Wait | None:
    """Returns None for a pod that nothing is known to hold up."""
    container, cause = holdup(pod)
    reason, message = cause.get("reason"), cause.get("message", "")
    if cause.get("type") == "PodScheduled":
        if reason == "SchedulingGated":
            return None
        claim = (CLAIM, "") if _UNBOUND.search(message) else _named_in(message)
        return Wait(UNSCHEDULABLE, needs_of(pod["spec"]), *claim)
    if reason in _PULL_FAILURES:
        image = next((it["image"] for it in containers_of(pod) if it["name"] == container), "")
        kind, tried = _NEVER_PULLS * (reason == _NEVER_PULLS), frozenset(pull_secrets(pod["spec"]))
        return Wait(IMAGE, None, kind, sys.intern(image), pull_secrets=tried)
    if reason == "CreateContainerConfigError":
        return Wait(CONFIGURATION, None, *_named_in(message))
    return Wait(VOLUME) if reason in BEING_MADE else None


def waiting_since(pod: Json) -> int:
    """Returns when a scheduler placed it, or first gave up."""
    conditions = dig(pod, "status", "conditions") or ()
    times = (it.get("lastTransitionTime") for it in conditions if it["type"] == "PodScheduled")
    return seconds_of(next(times, None) or pod["metadata"]["creationTimestamp"])


def mount_failure(events: Iterable[Json]) -> Wait:
    """Returns the wait of a pod that is being made, with the volume that its Events name."""
    failures = [it for it in events if it.get("reason") == FAILED_MOUNT]
    message = max(failures, key=last_seen).get("message", "") if failures else ""
    volume = _VOLUME_NAME.search(message)
    return Wait(VOLUME, None, *(_named_in(message) or ("", volume[1] if volume else "")))


def is_scaling_up(events: Iterable[Json]) -> bool:
    """Returns whether the last word of any autoscaler on a pod is that a node is coming."""
    reports = sorted((it for it in events if it.get("reason") in SCALE_UP_EVENTS), key=last_seen)
    latest = {dig(it, "source", "component"): it["reason"] for it in reports}
    return any(map(SCALE_UP_EVENTS.get, latest.values()))


def last_seen(event: Json) -> str:
    return event.get("lastTimestamp") or event["metadata"]["creationTimestamp"]


def may_have_an_obstacle(wait: Wait, site: Site) -> bool:
    """Returns false where no template could be the cause, as in a full cluster."""
    nodes = site.surroundings.nodes() if wait.needs else None
    return bool(wait.kind or wait.name or (nodes and wait.needs and not nodes.any_fits(wait.needs)))


def obstacles_behind(wait: Wait, spec: Json, site: Site) -> list[Obstacle]:
    """Returns what explains a pod's wait. `spec` is that of its template."""
    if wait.reason == IMAGE:
        return [_unpulled(wait, spec)]
    # If the template fits, it has been mended since, or the cause was added at admission.
    found = site.no_node(spec, wait.needs) if wait.needs and site.no_node(spec) else []
    references = [it for it in data_references(spec) if it.kind == wait.kind]
    if wait.kind and wait.name:
        unplaced = Reference(wait.kind, wait.name, ())
        reference = next((it for it in references if it.name == wait.name), unplaced)
        found.append(_keyless(reference, wait.key) if wait.key else missing_object(reference))
    elif references:
        found.append(_unbound(references))
    elif wait.name:
        found.append(_unmounted(wait.name, spec))
    return found


def _named_in(message: str) -> tuple[Any, ...]:
    """Returns the kind and the name of an object that is missing, or those and a missing key."""
    if found := _NOT_FOUND.search(message):
        return _KINDS[found[1]], found[2]
    return (found[2], found[3], found[1]) if (found := _NO_KEY.search(message)) else ()


def _unpulled(wait: Wait, spec: Json) -> Obstacle:
    def users(other: Json) -> list[tuple[str, Json]]:
        return [(str(at[0]), it) for at, it in containers_in(other) if it.get("image") == wait.name]

    def is_in(other: Json) -> bool:
        if wait.kind == _NEVER_PULLS:
            return any(it.get("imagePullPolicy") == "Never" for _, it in users(other))
        return bool(users(other)) and wait.pull_secrets.issuperset(pull_secrets(other))

    fields = (("spec", group, named(it.get("name")), "image") for group, it in users(spec))
    why = "is not on the node, and imagePullPolicy is Never" if wait.kind else "can't be pulled"
    return Obstacle(IMAGE, next(fields, ()), f"the image {wait.name} {why}", is_in)


def _keyless(reference: Reference, key: str) -> Obstacle:
    def is_in(other: Json) -> bool:
        variables = (it for each in containers_of({"spec": other}) for it in each.get("env") or ())
        sources = (it for each in variables for it in (each.get("valueFrom") or {}).values())
        return any((it.get("name"), it.get("key")) == (reference.name, key) for it in sources)

    message = f"the {reference.kind} {reference.name} has no key {key}"
    return Obstacle(CONFIGURATION, reference.field[:-1], message, is_in)


def _unbound(claims: list[Reference]) -> Obstacle:
    """Returns it for any of them, as the scheduler does not say which."""
    message = f"the {CLAIM} {' or '.join(it.name for it in claims)} is not bound to a volume"
    return Obstacle(
        VOLUME, claims[0].field, message, lambda it: not set(claims).isdisjoint(data_references(it))
    )


def _unmounted(name: str, spec: Json) -> Obstacle:
    volume = next((it for it in spec.get("volumes") or () if it.get("name") == name), None)
    field, message = ("spec", "volumes", named(name)), f"the volume {name} can't be mounted"
    return Obstacle(VOLUME, field, message, lambda other: volume in (other.get("volumes") or ()))
