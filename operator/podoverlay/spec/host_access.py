"""Finds what gives a pod access to its node."""

from collections.abc import Iterator
from typing import Any

from podoverlay.tree import Location

_GRANTS = {
    *("hostPath", "hostNetwork", "hostPID", "hostIPC", "hostPort", "hostProcess"),
    *("privileged", "allowPrivilegeEscalation"),
}
# Maps whose keys are the user's words, not fields.
_FREE_FORM = {"metadata", "nodeSelector", "matchLabels", "volumeAttributes", "options"}


def host_grants(fragment: Any, location: Location = ()) -> Iterator[Location]:
    if isinstance(fragment, list):
        for index, entry in enumerate(fragment):
            yield from host_grants(entry, (*location, index))
    elif isinstance(fragment, dict):
        for key, value in fragment.items():
            granting = key in _GRANTS or (key == "add" and location[-1:] == ("capabilities",))
            # A string here is a reference, whose value is checked once it is computed.
            if granting and (value or value == {}) and not isinstance(value, str):
                yield (*location, key)
            elif key not in _FREE_FORM:
                yield from host_grants(value, (*location, key))
