"""The record as a value. `codec.py` turns it into an annotation, and `read.py` back."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from podoverlay.kinds.workload import Workload
from podoverlay.merge.edit_json import edit_to_json
from podoverlay.merge.edits import Edit
from podoverlay.merge.queue_fields import QueueValue
from podoverlay.merge.target import is_fields_key
from podoverlay.sizes import exact_json
from podoverlay.spec.version import OverlayVersion
from podoverlay.tree import Location

# Every record is written in this format. The earlier ones are only read.
FORMAT = 6
# Of merging. In a record with another number, the targets count as merged by an earlier release.
RULES = 3


@dataclass(slots=True)
class TargetRecord:
    """What became of one target. It is never changed, and two are equal if they undo alike."""

    edit: Edit | None = field(default=None, compare=False, repr=False)
    edit_json: bytes = field(default=b"", repr=False)
    # Lost values have been put back once. If they are missing still, they won't stay.
    put_back: bool = False
    # What Kueue added when it admitted the workload.
    queue_added: tuple[QueueValue, ...] = ()
    # Those of its additions that an overlay has come to set too.
    queue_shared: tuple[QueueValue, ...] = ()
    # Digests of our earlier values, which Kueue may still restore.
    queue_stale: tuple[str, ...] = ()
    # That of the release which merged it. An earlier one may have had other rules.
    format: int = field(default=FORMAT, compare=False, repr=False)

    @property
    def is_about_the_queue(self) -> bool:
        return bool(self.queue_added or self.queue_shared or self.queue_stale)

    @staticmethod
    def of(edit: Edit | None) -> "TargetRecord":
        return TargetRecord(edit, exact_json(edit_to_json(edit))) if edit else UNTOUCHED


UNTOUCHED = TargetRecord()


@dataclass(frozen=True, slots=True, eq=False)
class Record:
    """Enough to undo each change, and to repeat each overlay after it is edited or gone."""

    # Weakest first.
    versions: tuple[OverlayVersion, ...] = ()
    targets: Mapping[str, TargetRecord] = field(default_factory=dict)
    # Where each edited target of a declared kind is, since its WorkloadKind may rename or drop it.
    locations: Mapping[str, Location] = field(default_factory=dict)
    # The goal for which the cluster has said that the templates may not change.
    immutable_for: str = ""
    # By overlay, the digest of the content that it has refused, for that cause or another.
    refused: Mapping[str, str] = field(default_factory=dict)
    # That of its workload, if that has a controller, which may hand down a record of its own.
    kind: str = ""
    # The namespace in which an overlay gave it a Kueue queue.
    queued_in: str = ""
    format: int = FORMAT

    def target(self, key: str) -> TargetRecord:
        # Format 1 lists only the targets that were edited.
        return self.targets.get(key) or (TargetRecord(format=1) if self.format == 1 else UNTOUCHED)

    def listed(self) -> Mapping[str, TargetRecord]:
        """Returns every template, and the fields that are edited: not all runs have the others."""
        return {k: it for k, it in self.targets.items() if it.edit or not is_fields_key(k)}

    def all_versions(self) -> Iterator[OverlayVersion]:
        return (each for version in self.versions for each in (version, *version.newer))

    def extends(self, variable: object) -> bool:
        """Returns whether one of its overlays has an env variable of this name that names
        itself."""
        name = re.escape(str(variable))
        entry = re.compile(rf'"name":"{name}","value":"(?:[^"\\]|\\.)*\$\({name}\)'.encode())
        return any(entry.search(it.content.json) for it in self.all_versions())

    @property
    def is_empty(self) -> bool:
        has_a_use = (it.edit or it.queue_stale for it in self.targets.values())
        return not (self.versions or self.immutable_for or self.refused or any(has_a_use))

    def entries(self) -> dict[str, object]:
        """Returns by overlay what tells one recorded version of it from another."""
        return {
            v.id: (
                *(v.digest, v.replaces, v.rollout, v.replaces_pods, v.only_roles, v.note),
                [(it.digest, it.only_roles) for it in v.newer],
            )
            for v in self.versions
        }

    def is_worse_than(self, other: "Record") -> bool:
        """Returns whether it has patches that the other has left out, or lacks its locations, as
        earlier formats do."""
        sizes = [sum(len(it.content.json) for it in side.versions) for side in (self, other)]
        return sizes[0] > sizes[1] or bool(other.locations and not self.locations)

    def says_the_same_as(self, other: "Record") -> bool:
        if self.is_empty or other.is_empty:
            return self.is_empty and other.is_empty
        keys = self.targets.keys() | other.targets.keys()
        return (
            (self.immutable_for, self.refused) == (other.immutable_for, other.refused)
            and self.entries() == other.entries()
            and (other.format < FORMAT or self.locations == other.locations)
            and all(self.target(key) == other.target(key) for key in keys)
            and (other.format == 1 or self.listed().keys() == other.listed().keys())
        )


def locations_of(workload: Workload, targets: Mapping[str, TargetRecord]) -> dict[str, Location]:
    """Returns what `Record.locations` holds for these of a workload's targets."""
    keys = (key for key in targets if targets[key].edit) if workload.kind.is_declared else ()
    return {} if workload.kind.is_pod else {key: workload.targets[key].location for key in keys}
