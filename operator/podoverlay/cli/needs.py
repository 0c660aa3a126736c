"""Which workloads a command needs, once it is known which kinds are on."""

from collections.abc import Callable, Sequence
from functools import partial

from podoverlay.kinds.kind import Kind
from podoverlay.kinds.registry import KindRegistry
from podoverlay.plan.lookup import parse_reference, split_reference

# Gives their kinds, and the name if it is only one.
Needed = Callable[[KindRegistry], tuple[Sequence[Kind], str]]


def all_workloads(kinds: KindRegistry) -> tuple[Sequence[Kind], str]:
    return kinds.reconciled, ""


def workload_named(reference: str) -> Needed:
    """Returns what must be read for one workload. What is wrong with its form is said before any
    cluster is asked."""
    split_reference(reference)
    return partial(parse_reference, reference)
