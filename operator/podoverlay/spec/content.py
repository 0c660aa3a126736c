"""What an overlay does to the templates it reaches. Records hold this, to repeat it later."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256

import orjson

from podoverlay.limits import PATCH_USE_BYTES
from podoverlay.schema.node import PodSchema
from podoverlay.schema.validity.inspector import Inspector, SoundParts
from podoverlay.sizes import exact_json, go_size
from podoverlay.spec.host_access import host_grants
from podoverlay.spec.paths import parse_path
from podoverlay.spec.selectors import Globs, LabelMatcher
from podoverlay.tree import Json, Location

GC, SUBMITTER, AUTOSCALER = "gc", "submitter", "autoscaler"
AUTOSCALER_FIELDS = (
    *("image", "imagePullPolicy", "resources", "env", "envFrom"),
    *("volumeMounts", "securityContext", "command", "args"),
)
CLUSTER_PREFIX = "cluster/"


class Patch:
    """The top-level patch, or one entry of `roles` or `auxiliary`, compiled."""

    def __init__(self, body: Json) -> None:
        self.body = body
        self.tasks: tuple[str, ...] = tuple(body.get("tasks", ()))
        self.resets = body.get("strategy") == "Reset"
        self.names = _globs(body.get("names"))
        self.with_resources = _globs(body.get("withResources"))
        self.without_resources = _globs(body.get("withoutResources"))
        self.remove = [parse_path(path) for path in body.get("remove", ())]
        self.template: Json = body.get("template", {})
        self.all_containers: Json = body.get("allContainers", {})
        self.main_container: Json = body.get("mainContainer", {})
        # For the estimate of its cost: its size once for a target, and once for each container.
        once, each = orjson.dumps([self.template, self.main_container]), b""
        if self.all_containers:
            each = orjson.dumps(self.all_containers)
        self.target_bytes = max(go_size(once), PATCH_USE_BYTES)
        self.container_bytes = max(go_size(each), PATCH_USE_BYTES) if each else 0
        # Each removal, and each variable that may extend itself, looks through a whole list.
        self.searches = len(self.remove) + once.count(b"$(") + each.count(b"$(")


class OverlayContent:
    """All of an overlay that decides what it does to a workload which it selects."""

    def __init__(self, body: Json, locations: Sequence[Location] = ()) -> None:
        self.body = body
        self.overrides = body["mode"] == "Override"
        self.priority: int = body["priority"]
        self.pod_selector = LabelMatcher(body.get("podSelector"))
        self.patches = [Patch(patch) for patch in body["patches"]]
        # Where each patch stands in its overlay, which a record does not keep.
        self.locations = locations
        self.json = exact_json(body)
        self.sound_parts: SoundParts = {}

    def find_sound_parts(self, schema: PodSchema) -> None:
        """Once for a live overlay, so that no admission has to check those parts again."""
        inspector = Inspector()
        for patch in self.patches:
            inspector.faults(patch.template, schema.template)
            inspector.faults(patch.all_containers, schema.container)
            inspector.faults(patch.main_container, schema.container)
        self.sound_parts = inspector.sound

    @cached_property
    def digest(self) -> str:
        return sha256(self.json).hexdigest()[:16]

    @cached_property
    def grants_host_access(self) -> bool:
        return any(host_grants(self.body["patches"]))


@dataclass(frozen=True, slots=True, eq=False)
class OverlayVersion:
    """One version of one overlay, as it lies on a workload."""

    # `name`, or `cluster/name` for a cluster overlay.
    id: str
    content: OverlayContent
    rollout: str = "Safe"
    # Whether its pendingPods is Replace.
    replaces_pods: bool = False
    # Set once it may reach no further role: its host access was withdrawn, or it would break one.
    only_roles: tuple[str, ...] | None = None
    # Why running pods may not have it, such as NextCluster.
    note: str = ""
    # The targets on which it is merged by the first release's rules, so that they stay as they are.
    first_rules_on: frozenset[str] = frozenset()
    # What a later release recorded of it, which is written back as it was read.
    extras: Json = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.id.removeprefix(CLUSTER_PREFIX)

    @property
    def cluster_wide(self) -> bool:
        return self.id.startswith(CLUSTER_PREFIX)

    @property
    def strength(self) -> tuple[int, int, str]:
        """The workload itself is at level 0."""
        level = 2 if self.cluster_wide else 1
        return level if self.content.overrides else -level, self.content.priority, self.name

    def merges_like(self, other: "OverlayVersion") -> bool:
        return (self.content.json, self.only_roles) == (other.content.json, other.only_roles)


def _globs(patterns: list[str] | None) -> Globs | None:
    return Globs(patterns) if patterns else None
