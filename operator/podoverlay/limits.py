"""Bounds on input. docs/operations.md lists them for users."""

KIB = 1024
MIB = 1024 * KIB

# The API server's own limits.
ANNOTATION_BYTES = 256 * KIB
OBJECT_BYTES = 1536 * KIB

# What the API server takes in one request, however much its etcd would store.
LARGEST_OBJECT_BYTES = 3 * MIB

# An UPDATE carries two objects.
REQUEST_BYTES = 8 * MIB
# Parsed, each key or value can take a hundred bytes.
REQUEST_VALUES = 600_000
NESTING = 100

OVERLAY_BYTES = 128 * KIB
OVERLAY_ENTRIES = 256
DESCRIPTION_LENGTH = 1000
AFFINITY_TERMS = 256
# What variables that name themselves more than once may add to one template.
EXTENSION_BYTES = 128 * KIB

# All distinct inline patches of a workload together, and the values that aliases may add to one.
INLINE_BYTES = 128 * KIB
INLINE_ALIASED_VALUES = 2000

# Roles, paths or rules in one list of a WorkloadKind.
KIND_ENTRIES = 32

OVERLAY_VARIABLES = 64
# In characters: one expression, all of an overlay's, and those of all overlays on a workload.
EXPRESSION_LENGTH = 2048
OVERLAY_EXPRESSIONS = 8192
WORKLOAD_EXPRESSIONS = 32_768
# What `expressions/cost.py` counts: for one evaluation, and for one overlay on one workload.
EXPRESSION_STEPS = 4_000_000
OVERLAY_STEPS = 400_000_000
# One value, and all that references put into one part of a patch.
COMPUTED_BYTES = 128 * KIB

# A record once inflated, and once each role has its own copy of the edits that roles share.
RECORD_BYTES = 8 * MIB
RECORD_VALUES = 250_000
# What it holds of Kueue's additions, and of the values that Kueue may restore.
QUEUE_BYTES = 128 * KIB
# The annotation that says when each role last changed.
CHANGES_BYTES = 128 * KIB

# For one workload: its roles, those times the patches of the overlays that select it, and the size
# of the patches that reach them, counted once for each template or container that they go into.
ROLES = 5000
PATCH_MATCHES = 250_000
PATCH_BYTES = 4 * MIB
# The least that one use of a patch counts as.
PATCH_USE_BYTES = 64
# A backstop for what the estimates miss. It is well within a webhook's ten seconds.
CPU_SECONDS = 5

# Values that aliases may add to one YAML file.
ALIASED_VALUES = 1_000_000
