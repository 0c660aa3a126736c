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


def is_a_typo_of(word: str, right: str) -> bool:
    """Returns whether they differ by case, by one letter too many or too few, or by two that are
    swapped. Another letter or digit often names another thing, as in gpu-a100 and gpu-h100."""
    shorter, longer = sorted((word.lower(), right.lower()), key=len)
    at = next((n for n, letter in enumerate(shorter) if letter != longer[n]), len(shorter))
    dropped, swapped = (
        longer[:at] + longer[at + 1 :],
        longer[:at] + longer[at : at + 2][::-1] + longer[at + 2 :],
    )
    return shorter in (dropped, swapped) and not longer[at : at + 1].isdigit()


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
