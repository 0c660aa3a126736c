"""Checks the patches of one overlay, and gives each the form that records hold."""

from podoverlay.errors import Problem
from podoverlay.schema.node import PodSchema
from podoverlay.spec.content import AUTOSCALER, AUTOSCALER_FIELDS, GC
from podoverlay.spec.fragments import FragmentReader
from podoverlay.spec.host_access import host_grants
from podoverlay.spec.paths import (
    ALL_CONTAINERS,
    MAIN_CONTAINER,
    BadPath,
    check_removable,
    parse_path,
)
from podoverlay.tree import Json, Location

_FRAGMENTS = ("template", ALL_CONTAINERS, MAIN_CONTAINER)
_CONDITIONS = ("names", "withResources", "withoutResources", "tasks")


class PatchReader:
    """Puts up with any shape, so that its problems can be listed beside the model's."""

    def __init__(self, spec: Json, schema: PodSchema) -> None:
        self._schema = schema
        self._fragments = FragmentReader(schema)
        self._fills_in = spec.get("mode") == "Default"
        self.problems = self._fragments.problems
        self.faults = self._fragments.faults
        self.warnings = self._fragments.warnings
        self.host_grants: list[Location] = []
        self.patches: list[Json] = []
        self.locations: list[Location] = []

        if top := self._parts(spec, ("spec",)):
            self.patches.append(top)
            self.locations.append(("spec",))
        for section in ("roles", "auxiliary"):
            entries = spec.get(section)
            for index, entry in enumerate(entries if isinstance(entries, list) else ()):
                if isinstance(entry, dict):
                    self._entry(entry, ("spec", section, index))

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
            self.patches.append(patch | {key: entry[key] for key in _CONDITIONS if key in entry})
            self.locations.append(location)
        else:
            self.warnings.append(Problem(location, "this entry changes nothing"))

    def _parts(self, entry: Json, location: Location) -> Json:
        patch: Json = {}
        if isinstance(paths := entry.get("remove"), list) and paths:
            patch["remove"] = paths
            self._check_paths(paths, (*location, "remove"))
        for part in _FRAGMENTS:
            if isinstance(value := entry.get(part), dict):
                read = self._fragments.template if part == "template" else self._fragments.container
                if fragment := read(value, (*location, part)):
                    patch[part] = fragment
                    self.host_grants += host_grants(fragment, (*location, part))
        return patch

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
    places: list[Location] = [(part,) for part in ("template", ALL_CONTAINERS) if part in patch]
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
