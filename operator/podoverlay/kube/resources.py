"""The API resources that we use."""

from podoverlay.names import CLUSTER_KIND, GROUP, NAMESPACED_KIND, VERSION, WORKLOAD_KIND
from podoverlay.resource import Resource
from podoverlay.spec.overlay import OverlayKey
from podoverlay.spec.version import CLUSTER_PREFIX

_ADMISSION = "admissionregistration.k8s.io"

OVERLAYS = Resource(GROUP, VERSION, "podtemplateoverlays", NAMESPACED_KIND)
CLUSTER_OVERLAYS = Resource(GROUP, VERSION, "clusterpodtemplateoverlays", CLUSTER_KIND)
WORKLOAD_KINDS = Resource(GROUP, VERSION, "workloadkinds", WORKLOAD_KIND)
NAMESPACES = Resource("", "v1", "namespaces", "Namespace")
SECRETS = Resource("", "v1", "secrets", "Secret")
POD_TEMPLATES = Resource("", "v1", "podtemplates", "PodTemplate")
PODS = Resource("", "v1", "pods", "Pod")
NODES = Resource("", "v1", "nodes", "Node")
PRIORITY_CLASSES = Resource("scheduling.k8s.io", "v1", "priorityclasses", "PriorityClass")
RUNTIME_CLASSES = Resource("node.k8s.io", "v1", "runtimeclasses", "RuntimeClass")
SERVICE_ACCOUNTS = Resource("", "v1", "serviceaccounts", "ServiceAccount")
CONFIG_MAPS = Resource("", "v1", "configmaps", "ConfigMap")
CLAIMS = Resource("", "v1", "persistentvolumeclaims", "PersistentVolumeClaim")
EVENTS = Resource("", "v1", "events", "Event")
CRDS = Resource(
    "apiextensions.k8s.io", "v1", "customresourcedefinitions", "CustomResourceDefinition"
)
SERVICES = Resource("", "v1", "services", "Service")
DEPLOYMENTS = Resource("apps", "v1", "deployments", "Deployment")
ACCESS_REVIEWS = Resource(
    "authorization.k8s.io", "v1", "subjectaccessreviews", "SubjectAccessReview"
)
OWN_ACCESS_REVIEWS = Resource(
    "authorization.k8s.io", "v1", "selfsubjectaccessreviews", "SelfSubjectAccessReview"
)
OWN_IDENTITY = Resource("authentication.k8s.io", "v1", "selfsubjectreviews", "SelfSubjectReview")
LEASES = Resource("coordination.k8s.io", "v1", "leases", "Lease")
MUTATING = Resource(
    _ADMISSION, "v1", "mutatingwebhookconfigurations", "MutatingWebhookConfiguration"
)
VALIDATING = Resource(
    _ADMISSION, "v1", "validatingwebhookconfigurations", "ValidatingWebhookConfiguration"
)
POLICIES = Resource(_ADMISSION, "v1", "validatingadmissionpolicies", "ValidatingAdmissionPolicy")
POLICY_BINDINGS = Resource(
    _ADMISSION, "v1", "validatingadmissionpolicybindings", "ValidatingAdmissionPolicyBinding"
)

# What the reconciler needs for the workloads of a kind.
WORKLOAD_VERBS = ("get", "list", "watch", "patch")


def overlay_resource(key: OverlayKey) -> tuple[Resource, str]:
    """Returns an overlay's resource and name."""
    return OVERLAYS if key[0] else CLUSTER_OVERLAYS, key[1].removeprefix(CLUSTER_PREFIX)


def overlay_path(key: OverlayKey) -> str:
    resource, name = overlay_resource(key)
    return resource.path(key[0], name)
