"""What only the operator can know, as far as it has said so in status or to a probe."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from podoverlay.engine import CANNOT_START, IMMUTABLE, KEEPS_MOVING, REFUSED, UpdateChecks
from podoverlay.kinds.hooks import Reason
from podoverlay.names import NEEDS_CHART_VALUE
from podoverlay.spec.overlay import OverlayKey, key_of, overlay_key
from podoverlay.spec.status import LISTED_WORKLOADS
from podoverlay.status.workload import Entry
from podoverlay.tree import Json, dig

_WorkloadKey = tuple[str, str, str]
_UNLISTED = Reason(REFUSED, "the cluster refused the update; the workload's Events say why")


@dataclass
class OperatorWord:
    """Workloads are named by kind, namespace and name."""

    # By workload and overlay, the entries that overlays' status lists.
    listed: dict[_WorkloadKey, dict[str, list[Entry]]] = field(default_factory=dict)
    # Overlays that have nothing pending, and more workloads to list than status has room for.
    with_unlisted: set[OverlayKey] = field(default_factory=set)
    # By namespace and kind, where the operator could be asked.
    update_checks: dict[str, Mapping[str, UpdateChecks]] = field(default_factory=dict)
    may_replace_pods: bool = True

    def add_status(self, overlay: Json) -> None:
        key, status = overlay_key(overlay), overlay.get("status") or {}
        for it in status.get("workloads", ()):
            entries = self.listed.setdefault((it["kind"], it["namespace"], it["name"]), {})
            entry = Entry(key[1], it["state"], it.get("reason", ""), it.get("message", ""))
            entries.setdefault(key[1], []).append(entry)
        is_current = status.get("observedGeneration") == dig(overlay, "metadata", "generation")
        if (
            is_current
            and len(status.get("workloads", ())) == LISTED_WORKLOADS
            and not status["pending"]
        ):
            self.with_unlisted.add(key)
        if NEEDS_CHART_VALUE in status.get("warnings", ()):
            self.may_replace_pods = False

    def entry(self, workload: _WorkloadKey, reason: str, overlay: str = "") -> Entry | None:
        """Returns one that status lists with this reason, for this overlay or for any."""
        entries = (it for some in self.listed.get(workload, {}).values() for it in some)
        return next(
            (it for it in entries if it.reason == reason and overlay in ("", it.overlay)), None
        )

    def refusal(
        self, workload: _WorkloadKey, pending: Collection[str], recorded: Collection[str]
    ) -> Reason | None:
        """Returns why the operator does not move the overlays that seem `pending`. Status
        lists only some such workloads, but its counts show that none is really pending. `recorded`
        are the overlays that the workload's record knows to be refused."""
        if own := self.entry(workload, REFUSED) or self.entry(workload, KEEPS_MOVING):
            return Reason(own.reason, own.message)
        for own in filter(None, (self.entry(workload, CANNOT_START, it) for it in pending)):
            return Reason(own.reason, own.message)
        for overlay in (it for it in pending if key_of(it, workload[1]) in self.with_unlisted):
            if overlay in recorded or any(self.entry(it, REFUSED, overlay) for it in self.listed):
                return _UNLISTED
            if any(self.entry(it, CANNOT_START, overlay) for it in self.listed):
                return Reason(
                    CANNOT_START,
                    "with this change, pods could not start; the workload's Events say why",
                )
        return None

    def is_immutable(self, kind: str, namespace: str) -> bool:
        """Returns whether a kind's own webhook refuses new templates there. If it does for one, it
        does for all."""
        checks = self.update_checks.get(namespace, {}).get(kind)
        neighbours = (it for it in self.listed if it[:2] == (kind, namespace))
        is_seen = (self.entry(it, IMMUTABLE.name) for it in neighbours)
        return not checks or bool(checks.in_the_way) or any(is_seen)
