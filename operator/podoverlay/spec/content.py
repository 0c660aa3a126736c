"""What an overlay does to the templates it reaches. Records hold this, to repeat it later."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256

from podoverlay.expressions.reads import NAMESPACE, OBJECT, read_tree
from podoverlay.schema.containers import CONTAINER_LISTS
from podoverlay.schema.node import PodSchema
from podoverlay.schema.validity.inspector import Inspector, SoundParts
from podoverlay.sizes import exact_json
from podoverlay.spec.field_checks import keys_in
from podoverlay.spec.host_access import host_grants, loosenings
from podoverlay.spec.patch import Patch, compile_expression, condition, inherited_patch
from podoverlay.spec.selectors import LabelMatcher, both_selectors
from podoverlay.tree import Json, Location, dig

GC, SUBMITTER, AUTOSCALER = "gc", "submitter", "autoscaler"
AUTOSCALER_FIELDS = (
    *("image", "imagePullPolicy", "resources", "env", "envFrom"),
    *("volumeMounts", "securityContext", "command", "args"),
)
CLUSTER_PREFIX = "cluster/"
# In a record, beside the content and not in it, so that it changes no digest.
BARE_ENTRY = "firstPatchIsAnEntry"
# The keys that say whom an entry of `roles` or `auxiliary` is for.
ENTRY_CONDITIONS = ("names", "withResources", "withoutResources", "tasks", "when")


class OverlayContent:
    """All of an overlay that decides what it does to a workload which it selects."""

    def __init__(self, body: Json, locations: Sequence[Location] = ()) -> None:
        self.body = body
        self.overrides = body["mode"] == "Override"
        self.priority: int = body["priority"]
        self.pod_selector = LabelMatcher(body.get("podSelector"))
        self.when = condition(body, ("spec",))
        self.variables = {
            each["name"]: compile_expression(f"variables.{each['name']}", each["expression"])
            for each in body.get("variables", ())
        }
        # Where each patch stands in its overlay, which a record does not keep.
        self.locations = locations
        self.patches = [
            Patch(patch, locations[at] if locations else (), has_variables=bool(self.variables))
            for at, patch in enumerate(body["patches"])
        ]
        selectors = [patch.selector for patch in self.patches if patch.selector]
        conditions = [self.when, *(it.when for it in self.patches), *(it.when for it in selectors)]
        self.expressions = [*self.variables.values(), *filter(None, conditions)]
        self.expressions_length = sum(len(each.program.text) for each in self.expressions)
        # Whether its patches must be worked out for each target.
        self.is_computed = bool(self.expressions or selectors)
        self.needs_record_format_3 = self.is_computed or any(
            patch.init_containers_first for patch in self.patches
        )
        # Every key in its `workload` and `roleSpec` parts. Empty if it has none.
        self.field_names = frozenset(
            key
            for it in self.patches
            for part in (it.workload, it.role_spec)
            for key in keys_in(part)
        )
        reads = (read for each in self.expressions for read in each.program.reads)
        self.metadata_reads = read_tree(read for read in reads if read[0] in (OBJECT, NAMESPACE))
        self.json = exact_json(body)
        self.sound_parts: SoundParts = {}
        self._inherited: dict[str, Patch | None] = {}

    @cached_property
    def _first_patch(self) -> Json:
        """Empty unless it is for every role."""
        first: Json = next(iter(self.body["patches"]), {})
        return first if first.keys().isdisjoint(ENTRY_CONDITIONS) else {}

    @property
    def starts_with_a_bare_entry(self) -> bool:
        """One of `roles` with no condition, which in a record looks like a top-level patch."""
        return bool(self._first_patch and self.locations and self.locations[0] != ("spec",))

    def inherited(self, field: str) -> Patch | None:
        """What the first patch sets in this field of the pod spec, if that is for every role."""
        if field not in self._inherited:
            self._inherited[field] = inherited_patch(self._first_patch, field, bool(self.variables))
        return self._inherited[field]

    def find_sound_parts(self, schema: PodSchema) -> None:
        """Once for a live overlay, so that no admission has to check those parts again."""
        inspector = Inspector()
        for patch in self.patches:
            inspector.faults(patch.template, schema.template)
            inspector.faults(patch.all_containers, schema.container)
            inspector.faults(patch.main_container, schema.container)
        self.sound_parts = inspector.sound

    def in_place_of(self, other: "OverlayContent") -> "OverlayContent":
        """With the other's priority, and only for the roles that its podSelector admits too."""
        body: Json = self.body | {"priority": other.priority}
        if theirs := other.body.get("podSelector"):
            body["podSelector"] = both_selectors(theirs, body.get("podSelector", {}))
        placed = copy.copy(self)
        placed.body, placed.json, placed.priority = body, exact_json(body), other.priority
        placed.pod_selector = LabelMatcher(body.get("podSelector"))
        placed.digest = digest_of(placed.json)
        return placed

    @cached_property
    def digest(self) -> str:
        return digest_of(self.json)

    @cached_property
    def may_open_a_side_door(self) -> bool:
        """To host access that others put into a pod; see `merge/side_doors.py`."""
        return self.loosens or any(
            patch.remove
            or patch.computed
            or any(dig(patch.template, "spec", key) for key in ("volumes", *CONTAINER_LISTS))
            or any("volumeMounts" in part for part in patch.container_fragments())
            for patch in self.patches
        )

    @cached_property
    def grants_host_access(self) -> bool:
        return any(host_grants(self.body["patches"]))

    @cached_property
    def loosens(self) -> bool:
        """By what it has written, or may with what it computes there."""
        return any(loosenings(self.body["patches"]))


@dataclass(slots=True, eq=False)
class OverlayVersion:
    """One version of one overlay, as it lies on a workload. It is never changed, but a frozen class
    would take several times as long to make."""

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
    # As JSON, what its expressions read of the workload's and the namespace's metadata, and whether
    # its values may give access to the host.
    inputs: bytes = b""
    # The name of the overlay in whose place it is.
    replaces: str = ""
    # Its namespace allowed host access, so it is judged anew once that no longer does.
    had_host_access: bool = False

    # The rest follows from those, and is asked for many times in each request.
    name: str = field(init=False)
    cluster_wide: bool = field(init=False)
    # The id of the overlay that it replaces, or else its own.
    place: str = field(init=False)
    # The workload itself is at level 0.
    strength: tuple[int, int, str] = field(init=False)

    def __post_init__(self) -> None:
        self.name = self.id.removeprefix(CLUSTER_PREFIX)
        self.cluster_wide = self.name != self.id
        name, level = self.replaces or self.name, 2 if self.cluster_wide else 1
        self.place = CLUSTER_PREFIX * self.cluster_wide + name
        self.strength = level if self.content.overrides else -level, self.content.priority, name

    @property
    def digest(self) -> str:
        return with_inputs(self.content.digest, self.inputs)

    @property
    def first_patch_is_an_entry(self) -> bool:
        return self.content.starts_with_a_bare_entry or self.extras.get(BARE_ENTRY) is True

    def merges_like(self, other: "OverlayVersion", but_for_inputs: bool = False) -> bool:
        is_alike = (self.content.json, self.only_roles) == (other.content.json, other.only_roles)
        is_alike = is_alike and self.replaces == other.replaces
        return is_alike and (but_for_inputs or self.inputs == other.inputs)


def differing_overlays(
    some: Iterable[OverlayVersion], others: Iterable[OverlayVersion]
) -> list[str]:
    """The ids of those that only one side has, or that the two have in different versions."""
    before, after = ({it.id: it.digest for it in side} for side in (some, others))
    return [overlay for overlay in before | after if before.get(overlay) != after.get(overlay)]


def digest_of(text: bytes) -> str:
    return sha256(text).hexdigest()[:16]


def with_inputs(digest: str, inputs: bytes) -> str:
    return f"{digest}.{digest_of(inputs)}" if inputs else digest


def alike_but_for_inputs(one: str, other: str) -> bool:
    return one.partition(".")[0] == other.partition(".")[0]
