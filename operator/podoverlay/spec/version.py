"""One version of an overlay as it lies on a workload, and the digests that tell versions apart."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import orjson

from podoverlay.expressions.reads import only_what_is_read
from podoverlay.sizes import exact_json
from podoverlay.spec.content import OverlayContent, digest_of
from podoverlay.spec.patch import Patch

CLUSTER_PREFIX = "cluster/"
# Among the inputs, so that a held workload can repeat values that were allowed when it got them.
HOST_ACCESS = "hostAccess"
# Also among them: the presets that a role's template must name, as the workload does not.
PRESETS = "presets"
_HAS_PRESETS = b'"presets":['


@dataclass(slots=True, eq=False)
class OverlayVersion:
    """One version of one overlay, as it lies on a workload. It is never changed, but a frozen class
    would take several times as long to make."""

    # `name`, or `cluster/name` for a cluster overlay.
    id: str
    content: OverlayContent
    rollout: str = "Safe"
    # Whether its pendingPods is Replace.
    replaces_pods: bool = False
    # Set once it may reach no further role: its host access was withdrawn, or it would break one.
    only_roles: tuple[str, ...] | None = None
    # Why running pods may not have it, such as NextCluster.
    note: str = ""
    # As JSON, what its expressions read of the workload's and the namespace's metadata, and whether
    # its values may give access to the host.
    inputs: bytes = b""
    # The name of the overlay whose slot it has.
    replaces: str = ""
    # Its namespace allowed host access, so it is judged anew once that no longer does.
    had_host_access: bool = False

    # If a record held only a part of its content and inputs, the digest of the whole version.
    excerpt_of: str = ""
    # Later versions, each for the targets in its `only_roles`. Those came with an author's update,
    # while the other targets were held.
    newer: tuple["OverlayVersion", ...] = ()
    # The rest follows from those, and is asked for many times in each request.
    name: str = field(init=False)
    cluster_wide: bool = field(init=False)
    # The id of the overlay that it replaces, or else its own.
    slot: str = field(init=False)
    # The workload itself is at level 0.
    strength: tuple[int, int, str] = field(init=False)

    def __post_init__(self) -> None:
        self.name = self.id.removeprefix(CLUSTER_PREFIX)
        self.cluster_wide = self.name != self.id
        name, level = self.replaces or self.name, 2 if self.cluster_wide else 1
        self.slot = CLUSTER_PREFIX * self.cluster_wide + name
        self.strength = level if self.content.overrides else -level, self.content.priority, name

    @property
    def digest(self) -> str:
        return self.excerpt_of or with_inputs(self.content.digest, self.inputs)

    @property
    def presets(self) -> list[str]:
        return orjson.loads(self.inputs).get(PRESETS, []) if _HAS_PRESETS in self.inputs else []

    def merges_like(self, other: "OverlayVersion", but_for_inputs: bool = False) -> bool:
        is_alike = (self.only_roles, self.replaces) == (other.only_roles, other.replaces)
        if not is_alike or self.newer != other.newer:
            return False
        digests = self.digest, other.digest
        return alike_but_for_inputs(*digests) if but_for_inputs else digests[0] == digests[1]

    def only_on(self, keys: Iterable[str]) -> "OverlayVersion":
        """Returns the version as it reaches no target but these."""
        wanted = dict.fromkeys(keys)
        own = wanted if self.only_roles is None else set(self.only_roles)
        newer = tuple(it for it in (each.only_on(wanted) for each in self.newer) if it.only_roles)
        return replace(self, only_roles=tuple(key for key in wanted if key in own), newer=newer)

    def excerpt(self, used: Mapping["OverlayVersion", Iterable[Patch]]) -> "OverlayVersion":
        """Returns what a record holds of it: the patches that were used, and what those read."""
        content = self.content.excerpt(used.get(self, ()))
        if content is self.content and not self.newer:
            return self
        reads = content.metadata_reads | {HOST_ACCESS: None, PRESETS: None}
        inputs = only_what_is_read(orjson.loads(self.inputs or b"{}"), reads)
        return replace(
            self,
            content=content,
            inputs=exact_json(inputs) if inputs else b"",
            excerpt_of=self.excerpt_of if content is self.content else self.digest,
            newer=tuple(it.excerpt(used) for it in self.newer),
        )


def differing_overlays(
    some: Iterable[OverlayVersion], others: Iterable[OverlayVersion]
) -> list[str]:
    """Returns the ids of those that only one side has, or that the two have in different
    versions."""
    before, after = ({it.id: it.digest for it in side} for side in (some, others))
    return [overlay for overlay in before | after if before.get(overlay) != after.get(overlay)]


def with_inputs(digest: str, inputs: bytes) -> str:
    return f"{digest}.{digest_of(inputs)}" if inputs else digest


def alike_but_for_inputs(one: str, other: str) -> bool:
    return one.partition(".")[0] == other.partition(".")[0]
