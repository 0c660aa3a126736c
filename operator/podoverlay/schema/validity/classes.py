"""Admission fills these fields in from a pod's classes, and refuses any other values."""

from collections.abc import Collection, Iterator

from podoverlay.schema.validity.checks import Fault
from podoverlay.tree import Json

# The field that names the class, and the value for a pod that names none.
SET_BY_A_CLASS: dict[str, tuple[str, object]] = {
    "priority": ("priorityClassName", 0),
    "preemptionPolicy": ("priorityClassName", "PreemptLowerPriority"),
    "overhead": ("runtimeClassName", {}),
}


def class_faults(spec: Json, inherited: Collection[str]) -> Iterator[Fault]:
    """Yields the faults in the fields that classes fill in. What a named class gives is not known
    here."""
    for key, (source, default) in SET_BY_A_CLASS.items():
        if (
            key in spec
            and spec[key] not in (None, default)
            and not (spec.get(source) or source in inherited)
        ):
            yield Fault(("spec", key), f"only a class may set this; give {source} in its place")
