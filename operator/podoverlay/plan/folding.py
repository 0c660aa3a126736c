"""Shows the roles that read the same as one entry, as TorchX's replicas do."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from podoverlay.errors import abridge
from podoverlay.merge.target import WORKLOAD_KEY

Shown = TypeVar("Shown")


def fold(roles: Iterable[tuple[str, Shown]]) -> list[tuple[list[str], Shown]]:
    folded: dict[str, tuple[list[str], Shown]] = {}
    for key, shown in roles:
        folded.setdefault(repr(shown), ([], shown))[0].append(key)
    return list(folded.values())


def roles_title(keys: Sequence[str]) -> str:
    if [*keys] == [WORKLOAD_KEY]:
        return "the workload's own fields"
    return f"role {keys[0]}" if len(keys) == 1 else f"roles {abridge(keys)}"
