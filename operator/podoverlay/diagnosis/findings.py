"""What `diagnose` finds."""

from dataclasses import dataclass
from typing import NamedTuple

from podoverlay.tree import Json

AUTHOR = "author"


class Cure(NamedTuple):
    """One patch that would remove an obstacle."""

    words: str
    patch: Json
    # It only corrects a slip of the pen, so it is chosen over any other.
    mends_a_typo: bool = False
    # Nobody but the user can tell that it is right, even if there is no other.
    is_a_guess: bool = False


@dataclass(frozen=True)
class Finding:
    """One reason for pods not to run."""

    # One word for programs, and a sentence for people.
    cause: str
    message: str
    # None for what holds up the whole workload.
    roles: tuple[str, ...] = ()
    pods: tuple[str, ...] = ()
    field: str = ""
    # The overlays that set the field, or the author.
    set_by: tuple[str, ...] = ()
    advice: str = ""
    cures: tuple[Cure, ...] = ()

    @property
    def sure_cure(self) -> Cure | None:
        """Returns the cure, unless that needs a choice."""
        sure = self.cures if len(self.cures) == 1 else [it for it in self.cures if it.mends_a_typo]
        return sure[0] if len(sure) == 1 and not sure[0].is_a_guess else None


def joined(patch: Json, other: Json) -> Json:
    """Returns both patches as one."""
    both = dict(patch)
    for key, value in other.items():
        if isinstance(value, dict):
            value = joined(both.get(key, {}), value)
        elif isinstance(value, list):
            value = both.get(key, []) + [it for it in value if it not in both.get(key, [])]
        both[key] = value
    return both
