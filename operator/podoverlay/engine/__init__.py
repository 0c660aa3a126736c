"""A workload and overlays in, a workload and a report out. Other packages import only from here.

`update.py` is the place to start, and docs/architecture.md follows one update through its stages.
"""

from podoverlay.engine.annotations import annotation_warnings, offered_presets, preset_entry
from podoverlay.engine.assessment import UNKNOWN_OWNER, Assessment, assess, replayed
from podoverlay.engine.compute.composer import inputs_beside
from podoverlay.engine.compute.evaluate import ComputationFailed, Evaluation, Scopes
from podoverlay.engine.compute.inputs import RoleInputs, with_todays_inputs
from podoverlay.engine.compute.patches import Computation
from podoverlay.engine.context import (
    A_FILE,
    ANY_ROLE,
    NOTHING_ABOVE,
    Above,
    Context,
    Intent,
    Refusal,
    Requester,
    StartedRoles,
    UpdateChecks,
)
from podoverlay.engine.create import admit_create
from podoverlay.engine.desired import selecting
from podoverlay.engine.field_targets import with_field_targets
from podoverlay.engine.merging.merged import (
    MergedWorkload,
    conflicts_in,
    lost_conflicts,
    provenance_of,
    unlike_targets,
)
from podoverlay.engine.merging.merger import WorkloadMerger
from podoverlay.engine.obstacles import (
    Blame,
    added_obstacles,
    blamed,
    obstacles_brought,
    pod_spec,
)
from podoverlay.engine.original.applies import three_way
from podoverlay.engine.original.built_in_admission import TOKEN_VOLUME
from podoverlay.engine.original.managed_fields import apply_entry
from podoverlay.engine.original.undo import original_of, undo_own_record
from podoverlay.engine.original.written import last_applied, with_fewer_managed_fields
from podoverlay.engine.pod_checks import Cause, PodChecks
from podoverlay.engine.pods import (
    as_written,
    depends_on_its_owners,
    found_above,
    may_reach_pods_twice,
)
from podoverlay.engine.record.codec import UnreadableRecord, annotated, our_annotations
from podoverlay.engine.record.peek import (
    has_recorded_fields,
    recorded_field_names,
    selector_input_of,
    with_original_metadata,
)
from podoverlay.engine.record.read import read_record
from podoverlay.engine.report import ADJUSTED, DRY_RUN, OPTED_OUT, quota_warnings
from podoverlay.engine.required import lacking_overlays
from podoverlay.engine.result import PENDING, REPLACED, Outcome, Result, State, held
from podoverlay.engine.rollout.changed_at import (
    DOUBTFUL_SECONDS,
    Change,
    changes_made,
    read_changes,
    with_changed_text,
)
from podoverlay.engine.rollout.child import is_child_of
from podoverlay.engine.rollout.drift import LEFT_OUT_EARLIER
from podoverlay.engine.rollout.policy import (
    CANNOT_START,
    FINISHED,
    IMMUTABLE,
    KEEPS_MOVING,
    REFUSED,
)
from podoverlay.engine.seen import SeenValues, seen_values
from podoverlay.engine.select.index import OverlayIndex
from podoverlay.engine.select.match import (
    is_opted_out,
    names_in,
    overlay_miss,
    reach_miss,
    resources_asked,
    role_miss,
    selector_miss,
)
from podoverlay.engine.update import admit_update

__all__ = [
    "ADJUSTED",
    "ANY_ROLE",
    "A_FILE",
    "CANNOT_START",
    "DOUBTFUL_SECONDS",
    "DRY_RUN",
    "FINISHED",
    "IMMUTABLE",
    "KEEPS_MOVING",
    "LEFT_OUT_EARLIER",
    "NOTHING_ABOVE",
    "OPTED_OUT",
    "PENDING",
    "REFUSED",
    "REPLACED",
    "TOKEN_VOLUME",
    "UNKNOWN_OWNER",
    "Above",
    "Assessment",
    "Blame",
    "Cause",
    "Change",
    "Computation",
    "ComputationFailed",
    "Context",
    "Evaluation",
    "Intent",
    "MergedWorkload",
    "Outcome",
    "OverlayIndex",
    "PodChecks",
    "Refusal",
    "Requester",
    "Result",
    "RoleInputs",
    "Scopes",
    "SeenValues",
    "StartedRoles",
    "State",
    "UnreadableRecord",
    "UpdateChecks",
    "WorkloadMerger",
    "added_obstacles",
    "admit_create",
    "admit_update",
    "annotated",
    "annotation_warnings",
    "apply_entry",
    "as_written",
    "assess",
    "blamed",
    "changes_made",
    "conflicts_in",
    "depends_on_its_owners",
    "found_above",
    "has_recorded_fields",
    "held",
    "inputs_beside",
    "is_child_of",
    "is_opted_out",
    "lacking_overlays",
    "last_applied",
    "lost_conflicts",
    "may_reach_pods_twice",
    "names_in",
    "obstacles_brought",
    "offered_presets",
    "original_of",
    "our_annotations",
    "overlay_miss",
    "pod_spec",
    "preset_entry",
    "provenance_of",
    "quota_warnings",
    "reach_miss",
    "read_changes",
    "read_record",
    "recorded_field_names",
    "replayed",
    "resources_asked",
    "role_miss",
    "seen_values",
    "selecting",
    "selector_input_of",
    "selector_miss",
    "three_way",
    "undo_own_record",
    "unlike_targets",
    "with_changed_text",
    "with_fewer_managed_fields",
    "with_field_targets",
    "with_original_metadata",
    "with_todays_inputs",
]
