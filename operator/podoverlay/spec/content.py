"""What an overlay does to the templates it reaches. Records hold this, to repeat it later."""

import copy
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING

from podoverlay.expressions.reads import (
    CONTAINER,
    NAMESPACE,
    OBJECT,
    TEMPLATE,
    VARIABLES,
    read_tree,
)
from podoverlay.schema.containers import CONTAINER_LISTS
from podoverlay.schema.node import PodSchema
from podoverlay.schema.validity.inspector import Inspector, SoundParts
from podoverlay.sizes import exact_json
from podoverlay.spec.expansion import ComputedFragment
from podoverlay.spec.field_checks import keys_in
from podoverlay.spec.footprint import (
    CONTAINERS,
    Footprint,
    covers,
    field_path,
    fields_read,
    fields_written,
)
from podoverlay.spec.host_access import host_grants, loosenings
from podoverlay.spec.patch import (
    Patch,
    compile_expression,
    condition,
    inherited_patch,
    only_in_spec,
)
from podoverlay.spec.paths import Path
from podoverlay.spec.references import references_in
from podoverlay.spec.selectors import LabelMatcher, both_selectors
from podoverlay.tree import ABSENT, Json, Location, dig, with_value

if TYPE_CHECKING:
    from podoverlay.expressions.program import Program

GC, SUBMITTER, AUTOSCALER = "gc", "submitter", "autoscaler"
AUTOSCALER_FIELDS = (
    *("image", "imagePullPolicy", "resources", "env", "envFrom"),
    *("volumeMounts", "securityContext", "command", "args"),
)
# The keys that say whom an entry of `roles` or `auxiliary` is for.
ENTRY_CONDITIONS = ("names", "withResources", "withoutResources", "tasks", "when")
# In an inline patch from a pod template: a digest of the annotation that such templates have.
ON_TEMPLATE = "onTemplate"


_MOST_EXCERPTS = 16
_WORD = re.compile(r"\w+")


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
            Patch(patch, at, locations[at] if locations else (), bool(self.variables))
            for at, patch in enumerate(body["patches"])
        ]
        on_templates = [patch.get(ON_TEMPLATE) for patch in body["patches"]]
        self.by_template = {
            key: it for key, it in zip(on_templates, self.patches, strict=True) if key
        }
        self.role_patches = tuple(
            it for it in self.patches if not (it.tasks or on_templates[it.number])
        )
        self.tasks = tuple(dict.fromkeys(task for it in self.patches for task in it.tasks))
        self.removes = any(it.remove for it in self.patches)
        self.tells_roles_apart = any(
            it.names or it.with_resources or it.without_resources for it in self.role_patches
        )
        selectors = [patch.selector for patch in self.patches if patch.selector]
        conditions = [self.when, *(it.when for it in self.patches), *(it.when for it in selectors)]
        self.expressions = [*self.variables.values(), *filter(None, conditions)]
        self.expressions_length = sum(len(each.program.text) for each in self.expressions)
        # Whether its patches must be worked out for each target.
        self.is_computed = bool(self.expressions or selectors)
        # Every key in its `workload` and `roleSpec` parts, and those that may be in a role's entry.
        self.entry_field_names = frozenset(
            key
            for it in self.patches
            for part in (it.workload.get("spec"), it.role_spec)
            for key in keys_in(part)
        )
        self.field_names = self.entry_field_names.union(
            *(keys_in(it.workload) for it in self.patches)
        )
        reads = (read for each in self.expressions for read in each.program.reads)
        self.metadata_reads = read_tree(read for read in reads if read[0] in (OBJECT, NAMESPACE))
        self.writes = fields_written(body["patches"])
        # The fields in which it sees what weaker overlays did. A Default sees the author's.
        self.reads = self._pod_reads() if self.overrides else frozenset()
        self.conditions_read = self._conditions_read() if self.reads else self.reads
        # Whether it works `allContainers` out for each container, and so for those that are added.
        self.picks_containers = any(it.picks_containers for it in self.patches)
        self.is_alike_on_all_roles = not self.picks_containers and all(
            it.program.read_tree.keys() <= {OBJECT, NAMESPACE, VARIABLES} for it in self.expressions
        )
        self.json = exact_json(body)
        self._words: dict[ComputedFragment, frozenset[str]] = {}
        self.sound_parts: SoundParts = {}
        self._inherited: dict[str, Patch | None] = {}
        self._excerpts: dict[frozenset[tuple[int, str]], OverlayContent] = {}

    def _pod_reads(self) -> Footprint:
        found = fields_read(read for each in self.expressions for read in each.program.reads)
        names_some = any(it.picks_containers or "template" in it.computed for it in self.patches)
        return found | {CONTAINERS} if found and names_some else found

    def _conditions_read(self) -> Footprint:
        """Returns those of its `reads` that decide which of its patches reach a role."""
        conditions = [it.program for it in (self.when, *(p.when for p in self.patches)) if it]
        used = self._programs_behind(name for it in conditions for name in it.variables)
        return fields_read(read for it in (*conditions, *used) for read in it.reads)

    def _needed_by(self, variables: Iterable[str]) -> set[str]:
        """Returns these variables, and all that those use."""
        names = set(variables)
        for name in reversed(self.variables):
            names.update(self.variables[name].program.variables if name in names else ())
        return names

    def _programs_behind(self, variables: Iterable[str]) -> list["Program"]:
        return [self.variables[name].program for name in self._needed_by(variables)]

    def words_behind(self, part: ComputedFragment) -> frozenset[str]:
        """Returns the words in the expressions that give a part its values."""
        if part not in self._words:
            programs = self._programs_behind(name for name, _ in part.uses)
            self._words[part] = frozenset(_WORD.findall(" ".join(it.text for it in programs)))
        return self._words[part]

    def builds_on(self, patches: Iterable[Patch], path: Path) -> bool:
        """Returns whether these of its patches compute a field from what weaker overlays left in
        that field."""
        field, names = field_path(path), list[str]()
        for key, part in (it for patch in patches for it in patch.computed.items() if self.reads):
            for place, pieces in part.references:
                names += pieces[1::2] if covers(field_path((key, *place)), field) else ()
        reads = (read for program in self._programs_behind(names) for read in program.reads)
        return any(it[0] in (TEMPLATE, CONTAINER) and covers(field_path(it), field) for it in reads)

    @cached_property
    def puts_the_name_in_a_value(self) -> bool:
        parts = (part for patch in self.patches for part in patch.computed.values())
        programs = self._programs_behind(name for part in parts for name, _ in part.uses)
        return any((OBJECT, "metadata", "name") in it.reads for it in programs)

    def inherited(self, field: str) -> Patch | None:
        """Returns what the top-level patch sets in one pod field, for a task to take."""
        if field not in self._inherited:
            first: Json = next(iter(self.body["patches"]), {})
            is_top_level = first.keys().isdisjoint((*ENTRY_CONDITIONS, ON_TEMPLATE))
            if self.locations and "roles" in self.locations[0]:
                is_top_level = False
            top_level = first if is_top_level else {}
            self._inherited[field] = inherited_patch(top_level, field, bool(self.variables))
        return self._inherited[field]

    def excerpt(self, used: Iterable[Patch]) -> "OverlayContent":
        """Returns the content with only these of its patches, and the variables that they read.
        That is the content itself if nothing is left out."""
        parts = frozenset((patch.number, patch.inherited_field) for patch in used)
        if not (excerpt := self._excerpts.get(parts)):
            if len(self._excerpts) == _MOST_EXCERPTS:
                self._excerpts.clear()
            body = self._body_with_only(parts)
            excerpt = self._excerpts[parts] = self if body == self.body else OverlayContent(body)
        return excerpt

    def _body_with_only(self, parts: frozenset[tuple[int, str]]) -> Json:
        written = self.body["patches"]
        patches = [written[number] for number, field in sorted(parts) if not field]
        if fields := sorted(field for _, field in parts if field):
            patches.insert(0, {"template": only_in_spec(written[0]["template"], *fields)})
        body = self.body | {"patches": patches}
        if not self.variables:
            return body
        holders = (body, *patches, *(it.get("containerSelector", {}) for it in patches))
        conditions = filter(None, (condition(it, ()) for it in holders))
        read = {name for it in conditions for name in it.program.variables}
        read.update(name for _, pieces in references_in(patches) for name in pieces[1::2])
        needed = self._needed_by(read)
        variables = [it for it in body["variables"] if it["name"] in needed]
        return with_value(body, "variables", variables or ABSENT)

    def find_sound_parts(self, schema: PodSchema) -> None:
        """Once for a live overlay, so that no admission has to check those parts again."""
        inspector = Inspector()
        for patch in self.patches:
            inspector.faults(patch.template, schema.template)
            inspector.faults(patch.all_containers, schema.container)
            inspector.faults(patch.main_container, schema.container)
        self.sound_parts = inspector.sound

    def in_place_of(self, other: "OverlayContent") -> "OverlayContent":
        """Returns the content with the other's priority, and only for the roles that its
        podSelector admits too."""
        body: Json = self.body | {"priority": other.priority}
        if theirs := other.body.get("podSelector"):
            body["podSelector"] = both_selectors(theirs, body.get("podSelector", {}))
        placed = copy.copy(self)
        placed.body, placed.json, placed.priority = body, exact_json(body), other.priority
        placed.pod_selector = LabelMatcher(body.get("podSelector"))
        placed.digest, placed._excerpts = digest_of(placed.json), {}
        return placed

    @cached_property
    def digest(self) -> str:
        return digest_of(self.json)

    @cached_property
    def may_open_a_side_door(self) -> bool:
        """Returns whether it may reach host access that others put into a pod; see
        `merge/side_doors.py`."""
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
        """Returns whether it breaches `baseline` by what it has written, or may by what it
        computes."""
        return any(loosenings(self.body["patches"]))


def digest_of(text: bytes) -> str:
    return sha256(text).hexdigest()[:16]
