"""Values for a pod's fields: likely ones, and near misses.

They are written from what people type, and know nothing of the rules that they test. A near miss
may well be valid; the API server decides.
"""

LONG = "a" * 64
NAME = (
    ["a", "b", "data"],
    ["model_cache", "Data", "-a", "a-", "a.b", "1", "", " a", LONG, "a" * 63],
)
HOST = (
    ["a", "example.com"],
    ["A.com", "a..b", "a_b", "a.", ".", "*.a", "", LONG, "a." * 127 + "a"],
)
KEY = (
    ["app", "zone", "example.com/tier"],
    ["a b", "a/b/c", "/a", "A.b/c", "a_", "_a", "", LONG, "A_b.c"],
)
LABEL = (["a", "b", "v1.2"], ["a b", "a/b", "-a", "", "a:b", "A_b", LONG, "a" * 63])
IP = (
    ["10.0.0.1", "10.0.0.2", "fd00::1"],
    ["10.0.0", "010.0.0.1", "::ffff:1.2.3.4", "dns", "", "FD00::1", "1.1.1.1/8", "0.0.0.0"],
)
RELATIVE = (["a", "b", "a/c"], ["/a", "../a", "a/../b", "..a", "a..b", "", ".", "a/", "a//b"])
ABSOLUTE = (["/a", "/b", "/dev/x"], ["a", "/a/../b", "", "/a:b", "/", "/a/"])
VARIABLE = (["A", "B", "a.b"], ["1A", "A=B", "A B", "", "é", "..", ".", "A:B"])
DATA_KEY = (["k", "a.b"], ["a/b", "..", ".", "..a", "a b", "", "a" * 254])
PORT = ([80, 8080], [0, -1, 65535, 65536])
PORT_NAME = (["http", "grpc"], ["8000", "HTTP", "a--b", "-a", "a" * 16, "a" * 15, "a_b", "", "1a"])
COUNT = ([1, 1, 5], [0, -1, 2, 100, 101, 255, 256, 2**31 - 1])
ID = ([0, 1000], [-1, 2**31 - 1, 2**31])
MODE = ([0o644, 0o400], [0, -1, 0o777, 644, 1000])
QUANTITY = (["1", "2", "4Gi"], ["500m", "1.5", "0", "-1", "1m", "3Mi", "100Gi"])
ANY_TEXT = (["a", "b"], ["", " ", "a b", "A_B", "../a", "/a", "a" * 300])
RESOURCE = (
    ["cpu", "memory", "cpu", "memory", "nvidia.com/gpu"],
    ["gpu", "hugepages-2Mi", "hugepages-x", "ephemeral-storage", "storage", "pods", "kubernetes.io/x",
     "requests.a.io/b", "a.io/b/c", "CPU", "a.kubernetes.io/b"],
)  # fmt: skip
ANNOTATION = (
    ["a", "example.com/note"],
    [*KEY[1], "kubernetes.io/config.mirror", "controller.kubernetes.io/pod-deletion-cost",
     "scheduler.alpha.kubernetes.io/tolerations", "seccomp.security.alpha.kubernetes.io/pod",
     "container.seccomp.security.alpha.kubernetes.io/main",
     *(f"container.apparmor.security.beta.kubernetes.io/{name}" for name in ("main", "gone"))],
)  # fmt: skip
FIELD_PATH = (
    ["metadata.name", "metadata.labels['app']", "metadata.uid"],
    ["metadata.labels", "metadata.annotations", "spec.nodeName", "status.podIP", "status.hostIPs", "spec.host",
     "status.phase", "metadata.labels['a b']", "metadata.annotations['A.b/c']", "metadata.labels[app]",
     "metadata.name['a']", ""],
)  # fmt: skip

# By `Type.field`, or else by field.
SCALARS = {
    **dict.fromkeys(("name", "volumeName", "hostname", "subdomain", "namespace", "namespaces", "request"), NAME),
    **dict.fromkeys(
        ("hostnames", "searches", "hostnameOverride", "nodeName", "serviceAccount", "serviceAccountName",
         "priorityClassName", "runtimeClassName", "schedulerName", "secretName", "claimName", "storageClassName",
         "resourceClaimName", "resourceClaimTemplateName", "volumeAttributesClassName", "driver", "apiGroup",
         "gmsaCredentialSpecName", "volumeNamespace"),
        HOST,
    ),
    **dict.fromkeys(("key", "topologyKey", "matchLabelKeys", "mismatchLabelKeys", "conditionType", "PodSchedulingGate.name"), KEY),
    **dict.fromkeys(("values", "Toleration.value", "labels", "matchLabels", "nodeSelector"), LABEL),
    **dict.fromkeys(("ip", "nameservers", "hostIP"), IP),
    **dict.fromkeys(("path", "subPath", "subPathExpr", "directory", "localhostProfile", "keyPath", "certificateChainPath", "credentialBundlePath"), RELATIVE),
    **dict.fromkeys(("mountPath", "devicePath", "HostPathVolumeSource.path", "NFSVolumeSource.path", "HTTPGetAction.path"), ABSOLUTE),
    **dict.fromkeys(("EnvVar.name", "prefix", "FileKeySelector.key"), VARIABLE),
    **dict.fromkeys(("KeyToPath.key", "ConfigMapKeySelector.key", "SecretKeySelector.key"), DATA_KEY),
    **dict.fromkeys(("containerPort", "hostPort", "GRPCAction.port"), PORT),
    **dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup", "supplementalGroups"), ID),
    **dict.fromkeys(("mode", "defaultMode"), MODE),
    **dict.fromkeys(("expirationSeconds", "maxExpirationSeconds"), ([3600, 7200], [0, 599, 600, 3599, 2**31 - 1])),
    "port": (PORT[0] + PORT_NAME[0], PORT[1] + PORT_NAME[1]),
    "ContainerPort.name": PORT_NAME,
    "ContainerRestartRuleOnExitCodes.values": COUNT,
    "seconds": ([1, 5], [0, -1, 30, 31, 600]),
    "annotations": (["a", "runtime/default"], ["", "5", "+5", "05", "localhost/a", "localhost/../a", "unconfined", "[]", "[{}]"]),
    "fieldPath": FIELD_PATH,
    "apiVersion": (["v1"], ["v2", ""]),
    "resource": (["limits.cpu", "requests.memory"], ["cpu", "limits.nvidia.com/gpu", "limits.hugepages-2Mi", "limits.ephemeral-storage", ""]),
    "divisor": (["1"], ["1m", "1Mi", "1000m", "2", "0", "1024", "1000"]),
    "image": (["app:1", "app:2"], ["", " app", "app ", "A B"]),
    "add": (["NET_ADMIN"], ["SYS_ADMIN", "CAP_SYS_ADMIN", ""]),
    "Container.restartPolicy": (["Always"], ["Never", "OnFailure", "always", ""]),
    "PodSpec.restartPolicy": (["Never", "OnFailure"], ["Always", "never", ""]),
    "ContainerResizePolicy.restartPolicy": (["NotRequired"], ["RestartContainer", "Never", ""]),
    "resourceName": (["cpu", "memory"], ["gpu", ""]),
    "action": (["Restart"], ["restart", ""]),
    "ContainerRestartRuleOnExitCodes.operator": (["In", "NotIn"], ["Exists", ""]),
    "LabelSelectorRequirement.operator": (["In", "NotIn", "Exists"], ["DoesNotExist", "Gt", "in", ""]),
    "NodeSelectorRequirement.key": (["zone", "metadata.name"], KEY[1]),
    "NodeSelectorRequirement.values": (["a", "1"], LABEL[1]),
    "recursiveReadOnly": (["Disabled", "Enabled"], ["IfPossible", "true", ""]),
    "seLinuxChangePolicy": (["Recursive"], ["MountOption", "recursive", ""]),
    "PodOS.name": (["linux", "linux", "windows"], ["Linux", ""]),
    "medium": (["Memory"], ["memory", "HugePages", ""]),
    "accessModes": (["ReadWriteOnce", "ReadOnlyMany"], ["ReadWriteOncePod", "RWO"]),
    "TypedLocalObjectReference.kind": (["PersistentVolumeClaim"], ["VolumeSnapshot", ""]),
    "TypedObjectReference.kind": (["PersistentVolumeClaim"], ["VolumeSnapshot", ""]),
    "Sysctl.name": (["net.core.somaxconn", "kernel.shmmax", "vm.swappiness"], ["net/core/x", "kernel.sem", "fs.mqueue.a", "Net.a", "a..b", ""]),
    "HTTPHeader.name": (["X-A"], ["X A", "X_A", "X:", ""]),
    "runAsUserName": (["ada", "corp\\ada"], ["a\\b\\c", "a/b", "..", "", "a\tb", "\\a", "a@b"]),
    "signerName": (["example.com/a"], ["example.com", "a/b", "example.com/A", "kubernetes.io/a", ""]),
    "keyType": (["ED25519"], ["RSA2048", "RSA4096", ""]),
    **dict.fromkeys(("iqn", "initiatorName"), (["iqn.2001-04.com.example:a"], ["iqn.a", "eui.0123456789ABCDEF", "naa.1", "a", ""])),
    "registry": (["a:1"], ["a", "a:1,b:2", "a:1,b", ""]),
    "diskURI": (["https://a/b", "/subscriptions/a"], ["a", ""]),
}  # fmt: skip

MAP_KEYS = {
    **dict.fromkeys(("limits", "requests", "overhead"), RESOURCE),
    "VolumeResourceRequirements.requests": (["storage"], ["cpu"]),
    "annotations": ANNOTATION,
    "options": (["a"], ["kubernetes.io/a", "a.k8s.io/b", "a.io/b"]),
}

BY_KIND = {
    "string": ANY_TEXT,
    "int32": COUNT,
    "int64": COUNT,
    "quantity": QUANTITY,
    "boolean": ([True, False], [True, False]),
}

# Fields that the schema calls optional, though these types are of little use without them.
USUAL = {
    **dict.fromkeys(("ConfigMapEnvSource", "SecretEnvSource", "ConfigMapKeySelector", "SecretKeySelector", "ConfigMapProjection", "SecretProjection", "ConfigMapVolumeSource", "LocalObjectReference", "PodDNSConfigOption"), ("name",)),
    **dict.fromkeys(("LabelSelectorRequirement", "NodeSelectorRequirement"), ("values",)),
    "Container": ("image",),
    "SecretVolumeSource": ("secretName",),
    "ExecAction": ("command",),
    "Toleration": ("key",),
    "PodAffinityTerm": ("labelSelector",),
    "TopologySpreadConstraint": ("labelSelector",),
    "EphemeralVolumeSource": ("volumeClaimTemplate",),
    "PersistentVolumeClaimSpec": ("accessModes", "resources"),
    "VolumeResourceRequirements": ("requests",),
    "ImageVolumeSource": ("reference",),
    "ContainerRestartRule": ("exitCodes",),
    "ResourceFieldSelector": ("containerName",),
    "ScaleIOVolumeSource": ("volumeName",),
    "StorageOSVolumeSource": ("volumeName",),
}  # fmt: skip

# Types that take one of several fields, where the schema of this project does not say so.
EITHER = {
    "DownwardAPIVolumeFile": ("fieldRef", "resourceFieldRef"),
    "VolumeProjection": ("configMap", "secret", "serviceAccountToken", "downwardAPI", "clusterTrustBundle", "podCertificate"),
    "FCVolumeSource": ("wwids", "targetWWNs"),
    "FlockerVolumeSource": ("datasetName", "datasetUUID"),
    "ClusterTrustBundleProjection": ("name", "signerName"),
    "PodCertificateProjection": ("keyPath", "credentialBundlePath"),
}  # fmt: skip
