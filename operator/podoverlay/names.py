"""Names that are part of the public contract."""

GROUP = "podoverlay.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
NAMESPACED_KIND = "PodTemplateOverlay"
CLUSTER_KIND = "ClusterPodTemplateOverlay"
WORKLOAD_KIND = "WorkloadKind"

# What an overlay with no `selector.kinds` reaches, and with BatchJob, the kinds that are always on.
DEFAULT_KINDS = ("RayCluster", "RayJob", "RayService", "VolcanoJob")
BATCH_JOB = "BatchJob"
BUILT_IN_KINDS = (*DEFAULT_KINDS, BATCH_JOB)
POD = "Pod"
# In `selector.kinds`, every kind that is on, but for those that need a label on the namespace.
EVERY_KIND = "*"

APPLIED = f"{GROUP}/applied"
RECORD = f"{GROUP}/record"
CHANGED = f"{GROUP}/changed"
# Names versions of held overlays, which the reconciler then moves once as `rollout: Always` would.
REFRESH = f"{GROUP}/refresh"
# On a workload that only claims to be a child or a MultiKueue copy. It holds the name of the
# workload's kind, so it means nothing on the children that it is handed down to.
STANDALONE = f"{GROUP}/standalone"
# On a pod, the sizes that neither its author nor an overlay has set, so that a LimitRange may.
LIMIT_RANGED = f"{GROUP}/limit-ranged"
SKIP = f"{GROUP}/skip"
USE = f"{GROUP}/use"
# A job's own patch, and the id that it has among the overlays.
PATCH = f"{GROUP}/patch"
INLINE = "(inline)"
# On the dry run of an overlay or a workload, it asks the webhook what it knows.
PROBE = f"{GROUP}/probe"

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"

# The API server puts it on every namespace.
NAME_LABEL = "kubernetes.io/metadata.name"
HOST_ACCESS_LABEL = f"{GROUP}/host-access"
BATCH_JOBS_LABEL = f"{GROUP}/batch-jobs"
PODS_LABEL = f"{GROUP}/pods"
OPT_IN_LABELS = {BATCH_JOB: BATCH_JOBS_LABEL, POD: PODS_LABEL}
INLINE_LABEL = f"{GROUP}/inline-patches"
# On a ClusterRole whose rights the operator is to have.
AGGREGATE_LABEL = f"{GROUP}/aggregate-to-operator"

# The labels, with their values, by which Jobs are known as auxiliary tasks.
REDIS_CLEANUP = ("ray.io/node-type", "redis-cleanup")
CHECKPOINT_GC = ("determined.ai/task_type", "CHECKPOINT_GC")
RAY_SUBMITTER = ("ray.io/originated-from-crd", "RayJob")
TASK_LABELS = (REDIS_CLEANUP[0], CHECKPOINT_GC[0], RAY_SUBMITTER[0])

KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"
# On the pod templates of a Deployment or the like, whose pods Kueue holds back one by one.
KUEUE_PARENT = "kueue.x-k8s.io/pod-suspending-parent"
# Kueue refuses a pod template that has more than one of these annotations.
KUEUE_TOPOLOGY = tuple(
    f"kueue.x-k8s.io/podset-{it}-topology" for it in ("required", "preferred", "unconstrained")
)
# On the copy of a workload that MultiKueue makes in a worker cluster.
MULTIKUEUE_ORIGIN = "kueue.x-k8s.io/multikueue-origin"

OPERATOR_NAMESPACE = "podoverlay-system"
SYSTEM_NAMESPACE = "kube-system"
# The setting that names further namespaces whose pods may call the operator.
TRUST_FLAG = "trusted-namespaces"

# The webhook knows the reconciler's empty patches by their field manager.
RECONCILE_MANAGER = "podoverlay-reconcile"
RECORD_ONLY_MANAGER = "podoverlay-record-only"
REFUSED_MANAGER = "podoverlay-refused"
# The patch that takes CHANGED off, once no pod is behind.
PODS_CURRENT_MANAGER = "podoverlay-pods-current"
OPERATOR_MANAGERS = (RECONCILE_MANAGER, RECORD_ONLY_MANAGER, REFUSED_MANAGER, PODS_CURRENT_MANAGER)
# The time in `managedFields` that marks our answer to an apply; see `webhook/second_calls.py`.
ANSWERED_AT = "1970-01-01T00:00:01Z"

# Of the webhook configurations and the Lease.
INSTALL_NAME = "podoverlay"
TLS_SECRET = "podoverlay-tls"
# Of the webhook configuration and the ClusterRole for the kinds that WorkloadKinds declare.
KINDS_NAME = "podoverlay-kinds"
# Of the configuration that has us called before other webhooks. They go in the order of names.
FIRST_NAME = "00-podoverlay"
# Of the policy that confines what the operator may write into webhook configurations.
WEBHOOK_POLICY_NAME = "podoverlay-webhooks"
# Of the rights to replace pods, and of the policy that confines them.
PENDING_PODS_NAME = "podoverlay-pending-pods"

# What the sandbox runs, and what the bundled pod schema comes from.
DEFAULT_KUBERNETES = "1.34"


def refresh_command(kind: str, name: str, namespace: str, flags: str = "") -> str:
    return f"`podoverlay refresh {kind.lower()}/{name} -n {namespace}{flags}`"


def operator_account(namespace: str) -> str:
    return f"system:serviceaccount:{namespace}:{INSTALL_NAME}"


BY_THE_KIND_POD = (
    f"to patch its pods, turn the kind {POD} on, label the namespace {PODS_LABEL}=enabled, and "
    f"write an overlay with `kinds: [{POD}]`"
)
NEEDS_CHART_VALUE = (
    "pendingPods Replace needs the chart value pendingPods.enabled, or manifests/pending-pods.yaml"
)
