"""The feature gates that decide whether a pod is valid, each with a pod that needs it."""

from podoverlay.tree import Json

RESTART_RULES = "ContainerRestartRules"
SIDECAR_RULES = "RestartAllContainersOnContainerExits"
ENV_FILES = "EnvFiles"
SELINUX_MOUNT = "SELinuxMount"
ANY_ENV_NAME = "RelaxedEnvironmentVariableValidation"
ANY_DNS_SEARCH = "RelaxedDNSSearchValidation"
ZERO_SLEEP = "PodLifecycleSleepActionAllowZero"
SIDECAR_RESIZE = "InPlacePodVerticalScaling"
SPREAD_KEYS_MERGE = "MatchLabelKeysInPodTopologySpreadSelectorMerge"


def _pod(container: Json | None = None, **spec: object) -> Json:
    return {
        "spec": {"containers": [{"name": "main", "image": "main", **(container or {})}], **spec}
    }


_FROM_FILE = {"fileKeyRef": {"volumeName": "files", "path": "env", "key": "A"}}
_RESIZE = {"resourceName": "cpu", "restartPolicy": "NotRequired"}
_RULE = {"action": "Restart", "exitCodes": {"operator": "In", "values": [1]}}
_SIDECAR = {"name": "a", "image": "a", "restartPolicy": "Always", "restartPolicyRules": [_RULE]}
_SPREAD = {
    "maxSkew": 1,
    "topologyKey": "zone",
    "whenUnsatisfiable": "DoNotSchedule",
    "labelSelector": {"matchLabels": {"app": "a"}},
    "matchLabelKeys": ["app"],
}

# A gate counts as off where its template is refused. Some versions drop the field instead.
WITNESSES = {
    RESTART_RULES: _pod({"restartPolicy": "Never"}),
    SIDECAR_RULES: _pod(initContainers=[_SIDECAR]),
    ENV_FILES: _pod(
        {"env": [{"name": "A", "valueFrom": _FROM_FILE}]},
        volumes=[{"name": "files", "emptyDir": {}}],
    ),
    SELINUX_MOUNT: _pod(securityContext={"seLinuxChangePolicy": "MountOption"}),
    ANY_ENV_NAME: _pod({"env": [{"name": "1:A"}]}),
    ANY_DNS_SEARCH: _pod(dnsConfig={"searches": ["_a.example"]}),
    ZERO_SLEEP: _pod({"lifecycle": {"preStop": {"sleep": {"seconds": 0}}}}),
    SIDECAR_RESIZE: _pod(initContainers=[{"name": "a", "image": "a", "resizePolicy": [_RESIZE]}]),
    SPREAD_KEYS_MERGE: _pod(topologySpreadConstraints=[_SPREAD]),
}
