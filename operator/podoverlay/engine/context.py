"""What the step needs to know beyond the workload itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from podoverlay.engine.overlay_index import OverlayIndex
from podoverlay.engine.verdicts import Verdicts
from podoverlay.schema.node import PodSchema
from podoverlay.tree import Json


@dataclass(frozen=True, slots=True)
class Context:
    index: OverlayIndex
    schema: PodSchema
    namespace: str
    namespace_labels: Mapping[str, str] = field(default_factory=dict)
    # The object that `Workload.selected_through` refers to, if it could be found.
    owner: Json | None = None
    # Without a cluster, the local rules have the last word.
    verdicts: Verdicts | None = None
