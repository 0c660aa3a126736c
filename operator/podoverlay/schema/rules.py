"""What the pod schema does not say about merging, as data. Keys are `Type` or `Type.field`."""

from enum import Enum, auto


class ListRule(Enum):
    """How two lists merge."""

    ONE_VALUE = auto()
    KEYED = auto()  # merged entry by entry
    UNIQUE = auto()  # added unless present
    NARROW = auto()  # each term AND each term


LIST_RULES = {
    "PodSpec.tolerations": ListRule.UNIQUE,
    "PodSpec.readinessGates": ListRule.UNIQUE,
    "Container.envFrom": ListRule.UNIQUE,
    "Capabilities.add": ListRule.UNIQUE,
    "Capabilities.drop": ListRule.UNIQUE,
    "PodSecurityContext.supplementalGroups": ListRule.UNIQUE,
    "PodDNSConfig.nameservers": ListRule.UNIQUE,
    "PodDNSConfig.searches": ListRule.UNIQUE,
    "HostAlias.hostnames": ListRule.UNIQUE,
    "NodeAffinity.preferredDuringSchedulingIgnoredDuringExecution": ListRule.UNIQUE,
    "PodAffinity.preferredDuringSchedulingIgnoredDuringExecution": ListRule.UNIQUE,
    "PodAffinity.requiredDuringSchedulingIgnoredDuringExecution": ListRule.UNIQUE,
    "PodAntiAffinity.preferredDuringSchedulingIgnoredDuringExecution": ListRule.UNIQUE,
    "PodAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution": ListRule.UNIQUE,
    "NodeSelectorTerm.matchExpressions": ListRule.UNIQUE,
    "NodeSelectorTerm.matchFields": ListRule.UNIQUE,
    "NodeSelector.nodeSelectorTerms": ListRule.NARROW,
}

# Beyond the schema's own keys. A unique list with no keys compares whole entries.
LIST_KEYS = {
    "PodSpec.tolerations": ("key", "operator", "value", "effect"),
    "PodSecurityContext.sysctls": ("name",),
    "PodDNSConfig.options": ("name",),
    "Container.resizePolicy": ("resourceName",),
    "ResourceRequirements.claims": ("name", "request"),
}

# Keys that an entry may leave out, beside those that have a default.
OPTIONAL_KEYS = {"request"}

# Later sources win at run time, so a default must come before the workload's own.
DEFAULTS_GO_FIRST = {"Container.envFrom"}

# Entries that are one value: never merged field by field.
ONE_VALUE_TYPES = {"EnvVar", "VolumeMount"}

# Either-or fields, as all of a type's fields but the ones listed here.
CHOICE_OF_ALL_BUT = {
    "Volume": {"name"},
    "EnvVar": {"name"},
    "EnvVarSource": set(),
    "EnvFromSource": {"prefix"},
    "VolumeProjection": set(),
    "LifecycleHandler": set(),
    "PodResourceClaim": {"name"},
    "ClaimSource": set(),
}
CHOICE_OF = {"Probe": {"exec", "httpGet", "tcpSocket", "grpc"}}
# The choice that a workload makes by making none.
IMPLIED_CHOICE = {"Volume": "emptyDir"}

# Either-or types where a `type` field makes the choice.
TAGGED_TYPES = {"SeccompProfile", "AppArmorProfile"}

# An empty selector selects everything, and a missing one nothing.
MEANINGFUL_WHEN_EMPTY = {"LabelSelector"}

# Needed by pod validation, though optional in the schema.
ALSO_REQUIRED = {"Container": ("image",)}

# What the API server fills in, beyond the defaults that the schema declares.
IMPLIED = {
    "Toleration.operator": "Equal",
    "Probe.timeoutSeconds": 1,
    "Probe.periodSeconds": 10,
    "Probe.successThreshold": 1,
    "Probe.failureThreshold": 3,
    "HTTPGetAction.path": "/",
    "HTTPGetAction.scheme": "HTTP",
    "Container.terminationMessagePath": "/dev/termination-log",
    "Container.terminationMessagePolicy": "File",
    "ObjectFieldSelector.apiVersion": "v1",
    "ResourceFieldSelector.divisor": "0",
    "ConfigMapVolumeSource.defaultMode": 0o644,
    "SecretVolumeSource.defaultMode": 0o644,
    "DownwardAPIVolumeSource.defaultMode": 0o644,
    "ProjectedVolumeSource.defaultMode": 0o644,
    "ServiceAccountTokenProjection.expirationSeconds": 3600,
    "PersistentVolumeClaimSpec.volumeMode": "Filesystem",
}

# Go drops the zero value of these fields. It keeps `runAsUser: 0` and the like, which are pointers.
ZERO_IS_DROPPED = {
    *("hostNetwork", "hostPID", "hostIPC", "stdin", "stdinOnce", "tty", "readOnly"),
    *("chapAuthDiscovery", "chapAuthSession", "sslEnabled", "hostPort", "partition"),
    *("initialDelaySeconds", "timeoutSeconds", "periodSeconds"),
    *("successThreshold", "failureThreshold"),
}
# Go drops an empty string, except in these fields.
EMPTY_STRING_IS_KEPT = {"storageClassName", "volumeAttributesClassName"}
