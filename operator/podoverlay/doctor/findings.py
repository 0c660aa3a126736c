"""What a check is given, and what it finds."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from podoverlay.kinds.registry import KindRegistry
from podoverlay.kube.client import Client
from podoverlay.kube.probe import InstallFacts
from podoverlay.tree import Json

REINSTALL = (
    "Apply the manifests again, with `kubectl apply` or with "
    "`helm upgrade podoverlay CHART -n NAMESPACE --reuse-values`."
)


class Verdict(StrEnum):
    """Only a fault fails the command."""

    OK = "ok"
    WARNING = "warning"
    FAULT = "fault"
    UNCHECKED = "unchecked"


class Finding(NamedTuple):
    """One line of the report."""

    check: str
    result: Verdict
    message: str
    cure: str = ""
    # A shell command that does what the cure says.
    command: str = ""


def ok(message: str) -> Finding:
    return Finding("", Verdict.OK, message)


def fault(message: str, cure: str) -> Finding:
    return Finding("", Verdict.FAULT, message, cure)


class CannotCheck(Exception):
    """Something that a check needs is unknown. The message says what."""


@dataclass
class Install:
    """What is known of it before the checks start."""

    client: Client
    kinds: KindRegistry
    # The operator's, and the one in which the caller works.
    namespace: str
    callers_namespace: str
    # The webhook's answer to a probe, or why there is none.
    facts: InstallFacts | Finding
    # The overlays that the caller may list, and whether those are all.
    overlays: list[Json] = field(default_factory=list)
    sees_all_overlays: bool = False
    # It is new, and nothing is known to keep its replicas from becoming ready.
    is_starting: bool = False

    def fault_once_started(self, message: str, cure: str) -> Finding:
        """Returns the finding for what only a running replica puts right."""
        if self.is_starting:
            return Finding("", Verdict.UNCHECKED, "the operator is still starting")
        return fault(message, cure)

    def known_facts(self) -> InstallFacts:
        if isinstance(self.facts, Finding):
            raise CannotCheck(
                "this check needs an answer from the webhook; see the admission check"
            )
        return self.facts
