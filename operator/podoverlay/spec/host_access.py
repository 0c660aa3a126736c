"""What a tenant's overlay may set only in a namespace with the host-access label."""

from collections.abc import Iterator
from typing import Any

from podoverlay.schema.pod_security import BASELINE, CONTROLS, Breach, Control, Controls, is_off
from podoverlay.spec.references import has_references
from podoverlay.tree import Location

BREACHES_BASELINE = "breaches Pod Security's baseline level"

# The fields that give a pod a part of its node. The rest of `baseline` only loosens a confinement.
_GRANTS = [
    *(it for it in CONTROLS if it.level == BASELINE and it.allows is is_off),
    *(Control(BASELINE, it, is_off) for it in ("allowPrivilegeEscalation", "capabilities.add")),
]
_GRANTING = Controls(_GRANTS)
_LOOSENING = Controls(
    it for it in CONTROLS if it.level == BASELINE and all(it.field != g.field for g in _GRANTS)
)


def host_grants(fragment: Any, location: Location = ()) -> Iterator[Location]:
    """Yields the places that give access to the host. An overlay with one of these counts as
    deleted while its namespace lacks the label."""
    return (breach.location for breach in _GRANTING.breaches(fragment, location))


def loosenings(fragment: Any, location: Location = ()) -> Iterator[Breach]:
    """Yields the other breaches of `baseline`, such as an unconfined profile. A stored overlay with
    one stays in force without the label, and is left out of each workload that it would add it
    to."""
    return _LOOSENING.breaches(fragment, location)


def written_loosenings(fragment: Any, location: Location = ()) -> Iterator[Location]:
    """Yields the places of those that are written out. A reference is judged once it has its
    value."""
    return (it.location for it in loosenings(fragment, location) if not has_references(it.value))
