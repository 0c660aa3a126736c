"""Bounds on input. docs/operations.md lists them for users."""

KIB = 1024
MIB = 1024 * KIB

# The API server's own limits.
ANNOTATION_BYTES = 256 * KIB
OBJECT_BYTES = 1536 * KIB

# An UPDATE carries two objects of up to 3 MiB each, and Go's JSON escapes `<` to six bytes.
REQUEST_BYTES = 32 * MIB
NESTING = 100

OVERLAY_BYTES = 128 * KIB
OVERLAY_ENTRIES = 256
AFFINITY_TERMS = 256
# What variables that name themselves more than once may add to one template.
EXTENSION_BYTES = 128 * KIB

# A record once inflated, and once each role has its own copy of the edits that roles share.
RECORD_BYTES = 8 * MIB

# Values that aliases may add to one YAML document.
ALIASED_VALUES = 1_000_000
