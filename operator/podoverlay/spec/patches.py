"""Checks the patches of one overlay, and gives each the form that records hold."""

from podoverlay.errors import Problem
from podoverlay.schema.node import PodSchema
from podoverlay.spec.content import AUTOSCALER, AUTOSCALER_FIELDS, ENTRY_CONDITIONS, GC
from podoverlay.spec.expression_checks import ExpressionChecker
from podoverlay.spec.field_checks import spec_problems, workload_problems
from podoverlay.spec.fragments import FragmentReader
from podoverlay.spec.host_access import host_grants, written_loosenings
from podoverlay.spec.paths import (
    ALL_CONTAINERS,
    FRAGMENTS,
    MAIN_CONTAINER,
    ROLE_SPEC,
    WORKLOAD,
    BadPath,
    check_removable,
    parse_path,
)
from podoverlay.tree import Json, Location, dig

_NEEDS_KINDS = "each kind has a spec of its own, so this needs selector.kinds"


class PatchReader:
    """Puts up with any shape, so that its problems can be listed beside the model's."""

    def __init__(self, spec: Json, schema: PodSchema) -> None:
        self._schema = schema
        self._has_variables = bool(spec.get("variables"))
        self._fragments = FragmentReader(schema, self._has_variables)
        self._fills_in = spec.get("mode") == "Default"
        self.problems = self._fragments.problems
        self.faults = self._fragments.faults
        self.warnings = self._fragments.warnings
        self.host_grants: list[Location] = []
        self.loosenings: list[Location] = []
        self.patches: list[Json] = []
        self.locations: list[Location] = []

        if top := self._parts(spec, ("spec",)):
            self.patches.append(top)
            self.locations.append(("spec",))
        if dig(top, WORKLOAD, "spec") and not dig(spec, "selector", "kinds"):
            self._refuse(("spec", WORKLOAD, "spec"), _NEEDS_KINDS)
        entries = [
            (("spec", section, index), entry)
            for section in ("roles", "auxiliary")
            for index, entry in enumerate(spec[section] if type(spec.get(section)) is list else ())
            if isinstance(entry, dict)
        ]
        for location, entry in entries:
            self._entry(entry, location)
        expressions = ExpressionChecker(spec, [(("spec",), spec), *entries], schema)
        self.problems += expressions.problems
        self.warnings += expressions.warnings

    def _entry(self, entry: Json, location: Location) -> None:
        patch = self._parts(entry, location)
        tasks = entry["tasks"] if isinstance(entry.get("tasks"), list) else []
        if entry.get("strategy") == "Reset":
            patch["strategy"] = "Reset"
            if self._fills_in:
                self._refuse((*location, "strategy"), "Reset needs mode Override")
            if any(task != GC for task in tasks):
                self._refuse((*location, "strategy"), "Reset is only for the task gc")
        if AUTOSCALER in tasks:
            alone = all(task == AUTOSCALER for task in tasks)
            (self.problems if alone else self.warnings).extend(_beyond_autoscaler(patch, location))
        if patch:
            self.patches.append(
                patch | {key: entry[key] for key in ENTRY_CONDITIONS if key in entry}
            )
            self.locations.append(location)
        else:
            self.warnings.append(Problem(location, "this entry changes nothing"))

    def _parts(self, entry: Json, location: Location) -> Json:
        patch: Json = {}
        if isinstance(paths := entry.get("remove"), list) and paths:
            patch["remove"] = paths
            self._check_paths(paths, (*location, "remove"))
        for part in FRAGMENTS:
            if isinstance(value := entry.get(part), dict):
                read = self._fragments.template if part == "template" else self._fragments.container
                if fragment := read(value, (*location, part)):
                    patch[part] = fragment
                    self._note_host_access(fragment, (*location, part))
        patch |= self._fields(entry, location)
        removes = any(
            str(path).lstrip().startswith(ALL_CONTAINERS) for path in patch.get("remove", ())
        )
        inits = isinstance(spec := dig(patch, "template", "spec"), str) or dig(
            spec, "initContainers"
        )
        for option, acts, needs in (
            ("containerSelector", removes or ALL_CONTAINERS in patch, ALL_CONTAINERS),
            ("initContainersFirst", inits, "template.spec.initContainers"),
        ):
            if entry.get(option) and acts:
                patch[option] = entry[option]
            elif entry.get(option):
                message = f"has no effect, as it is only for the {needs} beside it"
                self.warnings.append(Problem((*location, option), message))
        return patch

    def _fields(self, entry: Json, location: Location) -> Json:
        key = ROLE_SPEC if "roles" in location else WORKLOAD
        if not isinstance(part := entry.get(key), dict):
            return {}
        check = workload_problems if key == WORKLOAD else spec_problems
        if problems := list(check(part, (*location, key), self._has_variables)):
            self.problems += problems
            return {key: part}
        self._note_host_access(part, (*location, key))
        if key == WORKLOAD:
            metadata = {name: it for name, it in part.get("metadata", {}).items() if it}
            part = {name: it for name, it in (part | {"metadata": metadata}).items() if it}
        return {key: part} if part else {}

    def _note_host_access(self, part: Json, location: Location) -> None:
        self.host_grants += host_grants(part, location)
        self.loosenings += written_loosenings(part, location)

    def _check_paths(self, paths: list[object], location: Location) -> None:
        if self._fills_in:
            self._refuse(location, "remove needs mode Override; Default only fills in")
        for index, path in enumerate(paths):
            try:
                if isinstance(path, str):
                    check_removable(parse_path(path), self._schema)
            except BadPath as error:
                self._refuse((*location, index), str(error))

    def _refuse(self, location: Location, message: str) -> None:
        self.problems.append(Problem(location, message))


def _beyond_autoscaler(patch: Json, location: Location) -> list[Problem]:
    places: list[Location] = [(it,) for it in ("template", ALL_CONTAINERS, WORKLOAD) if it in patch]
    places += [
        (MAIN_CONTAINER, key)
        for key in patch.get(MAIN_CONTAINER, ())
        if key not in AUTOSCALER_FIELDS
    ]
    places += [
        ("remove", index)
        for index, path in enumerate(patch.get("remove", ()))
        if not str(path).startswith(MAIN_CONTAINER)
    ]
    message = f"the autoscaler takes only mainContainer with {', '.join(AUTOSCALER_FIELDS)}"
    return [Problem((*location, *place), message) for place in places]
