"""Each merge rule, as a row: the workload's own fields, the overlay's, and the result."""

import pytest

from tests.support.builders import (
    main_of,
    overlay,
    pod_of,
    pods,
    ray_cluster,
    template,
    volcano_job,
    y,
)
from tests.support.steps import create, undone

OVERRIDE, DEFAULT = "Override", "Default"
REQUIRED = "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [%s]}}}"
PREFERRED = "affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [%s]}}"
A, B, C, D = (f"{{key: {key}, operator: Exists}}" for key in "abcd")


def terms(*groups):
    return REQUIRED % ", ".join(f"{{matchExpressions: [{', '.join(group)}]}}" for group in groups)


def preferred(*expressions):
    return PREFERRED % ", ".join(
        f"{{weight: 1, preference: {{matchExpressions: [{e}]}}}}" for e in expressions
    )


# Mode, own, overlay's, result (None: as its own), and a word of the warning.
POD_RULES = {
    "maps merge": (OVERRIDE, "nodeSelector: {a: x, b: x}", "nodeSelector: {b: z, c: z}", "nodeSelector: {a: x, b: z, c: z}"),
    "a default fills gaps": (DEFAULT, "nodeSelector: {a: x}", "nodeSelector: {a: z, b: z}", "nodeSelector: {a: x, b: z}"),
    "false is set": (DEFAULT, "hostPID: false", "hostPID: true", None),
    "zero is set": (DEFAULT, "priority: 0", "priority: 5", None),
    "an empty string is set": (DEFAULT, "schedulerName: ''", "schedulerName: s", None),
    "null is unset": (DEFAULT, "schedulerName: null", "schedulerName: s", "schedulerName: s"),
    "an empty map is unset": (DEFAULT, "nodeSelector: {}", "nodeSelector: {a: z}", "nodeSelector: {a: z}"),
    "an empty list is unset": (DEFAULT, "imagePullSecrets: []", "imagePullSecrets: [{name: r}]", "imagePullSecrets: [{name: r}]"),
    "unknown fields stay": (OVERRIDE, "future: {a: [1]}", "hostname: h", "future: {a: [1]}, hostname: h"),
    "a toleration is added once": (OVERRIDE, "tolerations: [{key: a}]", "tolerations: [{key: a, operator: Equal}, {key: b}]", "tolerations: [{key: a}, {key: b}]"),
    "an override sets tolerationSeconds": (OVERRIDE, "tolerations: [{key: a, effect: NoExecute}]", "tolerations: [{key: a, effect: NoExecute, tolerationSeconds: 5}]", "tolerations: [{key: a, effect: NoExecute, tolerationSeconds: 5}]"),
    "a default leaves tolerationSeconds": (DEFAULT, "tolerations: [{key: a, effect: NoExecute}]", "tolerations: [{key: a, effect: NoExecute, tolerationSeconds: 5}]", None),
    "groups are added": (OVERRIDE, "securityContext: {supplementalGroups: [0, 2]}", "securityContext: {supplementalGroups: [2, 3]}", "securityContext: {supplementalGroups: [0, 2, 3]}"),
    "sysctls merge by name": (OVERRIDE, "securityContext: {sysctls: [{name: a, value: x}]}", "securityContext: {sysctls: [{name: b, value: z}, {name: a, value: z}]}", "securityContext: {sysctls: [{name: a, value: z}, {name: b, value: z}]}"),
    "DNS settings merge": (DEFAULT, "dnsConfig: {searches: [a], options: [{name: ndots, value: x}]}", "dnsConfig: {searches: [a, b], options: [{name: ndots, value: z}]}", "dnsConfig: {searches: [a, b], options: [{name: ndots, value: x}]}"),
    "readiness gates are added": (OVERRIDE, "readinessGates: [{conditionType: a}]", "readinessGates: [{conditionType: b}]", "readinessGates: [{conditionType: a}, {conditionType: b}]"),
    "preferred terms are added": (DEFAULT, preferred(A), preferred(A, B), preferred(A, B)),
    "required terms narrow": (OVERRIDE, terms([A], [B]), terms([C]), terms([A, C], [B, C])),
    "required terms multiply": (OVERRIDE, terms([A], [B]), terms([C], [D]), terms([A, C], [A, D], [B, C], [B, D])),
    "a term that holds already stays": (OVERRIDE, terms([A, B]), terms([B]), None),
    "a default adds no second requirement": (DEFAULT, terms([A]), terms([B]), None),
    "a default is the only requirement": (DEFAULT, "", terms([B]), terms([B])),
    "the same source merges": (OVERRIDE, "volumes: [{name: v, emptyDir: {medium: Memory}}]", "volumes: [{name: v, emptyDir: {sizeLimit: 1Gi}}]", "volumes: [{name: v, emptyDir: {medium: Memory, sizeLimit: 1Gi}}]"),
    "an override switches the source": (OVERRIDE, "volumes: [{name: v, secret: {secretName: s}}]", "volumes: [{name: v, emptyDir: {}}]", "volumes: [{name: v, emptyDir: {}}]", "volume v"),
    "an empty source is a choice": (DEFAULT, "volumes: [{name: v, emptyDir: {}}]", "volumes: [{name: v, secret: {secretName: s}}]", None, "volume v"),
    "no source is an emptyDir": (DEFAULT, "volumes: [{name: v}]", "volumes: [{name: v, secret: {secretName: s}}]", None, "volume v"),
    "a profile is one choice": (OVERRIDE, "securityContext: {seccompProfile: {type: Localhost, localhostProfile: p}}", "securityContext: {seccompProfile: {type: RuntimeDefault}}", "securityContext: {seccompProfile: {type: RuntimeDefault}}"),
    "a default leaves the profile": (DEFAULT, "securityContext: {appArmorProfile: {type: Unconfined}}", "securityContext: {appArmorProfile: {type: Localhost, localhostProfile: p}}", None),
    "host network brings its DNS policy": (OVERRIDE, "", "hostNetwork: true", "hostNetwork: true, dnsPolicy: ClusterFirstWithHostNet"),
    "a chosen DNS policy stays": (OVERRIDE, "dnsPolicy: Default", "hostNetwork: true", "hostNetwork: true, dnsPolicy: Default"),
    "the workload's own host network is its business": (DEFAULT, "hostNetwork: true", "hostNetwork: true", None),
    "a container with an image is appended": (DEFAULT, "", "initContainers: [{name: i, image: x}]", "initContainers: [{name: i, image: x}]"),
    "a container with no image is skipped": (OVERRIDE, "", "initContainers: [{name: i, tty: true}]", None, "container i"),
    "pod resources fit too": (OVERRIDE, "resources: {requests: {cpu: 4}}", "resources: {limits: {cpu: 2}}", "resources: {requests: {cpu: 2}, limits: {cpu: 2}}", "requests.cpu"),
}  # fmt: skip

GPU = "nvidia.com/gpu"
CONTAINER_RULES = {
    "env merges by name, in place": (OVERRIDE, "env: [{name: A, value: x}, {name: B}]", "env: [{name: C}, {name: A, value: z}]", "env: [{name: A, value: z}, {name: B}, {name: C}]"),
    "a bare name is set": (DEFAULT, "env: [{name: A}]", "env: [{name: A, value: z}]", None),
    "valueFrom is one value": (OVERRIDE, "env: [{name: A, valueFrom: {secretKeyRef: {name: s, key: k, optional: true}}}]", "env: [{name: A, valueFrom: {secretKeyRef: {name: t, key: k}}}]", "env: [{name: A, valueFrom: {secretKeyRef: {name: t, key: k}}}]"),
    "a repeated variable is set everywhere": (OVERRIDE, "env: [{name: A, value: a}, {name: A, value: b}]", "env: [{name: A, value: z}]", "env: [{name: A, value: z}, {name: A, value: z}]"),
    "a variable precedes its use": (OVERRIDE, "env: [{name: A}, {name: B, value: $(N)}]", "env: [{name: M}, {name: N, value: $(M)}]", "env: [{name: A}, {name: M}, {name: N, value: $(M)}, {name: B, value: $(N)}]"),
    "an escaped dollar is no use": (OVERRIDE, "env: [{name: B, value: $$(N)}]", "env: [{name: N}]", "env: [{name: B, value: $$(N)}, {name: N}]"),
    "an override's envFrom goes last": (OVERRIDE, "envFrom: [{secretRef: {name: a}}]", "envFrom: [{secretRef: {name: b}}]", "envFrom: [{secretRef: {name: a}}, {secretRef: {name: b}}]"),
    "a default's envFrom goes first": (DEFAULT, "envFrom: [{secretRef: {name: a}}]", "envFrom: [{secretRef: {name: b}}]", "envFrom: [{secretRef: {name: b}}, {secretRef: {name: a}}]"),
    "args are one value": (OVERRIDE, "args: [a, b]", "args: [c]", "args: [c]"),
    "a default leaves args": (DEFAULT, "args: [a]", "args: [c]", None),
    "capabilities are added": (OVERRIDE, "securityContext: {capabilities: {drop: [A]}}", "securityContext: {capabilities: {drop: [B, A]}}", "securityContext: {capabilities: {drop: [A, B]}}"),
    "a port is its number and protocol": (OVERRIDE, "ports: [{containerPort: 1}]", "ports: [{containerPort: 1, protocol: TCP, name: t}, {containerPort: 1, protocol: UDP}]", "ports: [{containerPort: 1, name: t}, {containerPort: 1, protocol: UDP}]"),
    "an override switches the handler": (OVERRIDE, "startupProbe: {exec: {command: [a]}, periodSeconds: 5}", "startupProbe: {grpc: {port: 1}}", "startupProbe: {grpc: {port: 1}, periodSeconds: 5}"),
    "a default keeps the handler and adds timings": (DEFAULT, "startupProbe: {exec: {command: [a]}}", "startupProbe: {grpc: {port: 1}, periodSeconds: 5}", "startupProbe: {exec: {command: [a]}, periodSeconds: 5}"),
    "timings make no probe": (OVERRIDE, "", "startupProbe: {periodSeconds: 5}", None, "no startupProbe"),
    "a hook has one handler": (OVERRIDE, "lifecycle: {preStop: {exec: {command: [a]}}}", "lifecycle: {preStop: {sleep: {seconds: 1}}}", "lifecycle: {preStop: {sleep: {seconds: 1}}}"),
    "an equal quantity keeps its spelling": (OVERRIDE, "resources: {limits: {cpu: 1000m}}", "resources: {limits: {cpu: 1}}", None),
    "a float becomes a string": (OVERRIDE, "", "resources: {limits: {cpu: 0.5}}", "resources: {limits: {cpu: '0.5'}}"),
    "a request lifts the limit": (OVERRIDE, "resources: {limits: {memory: 1Gi}}", "resources: {requests: {memory: 2Gi}}", "resources: {limits: {memory: 2Gi}, requests: {memory: 2Gi}}", "limits.memory"),
    "a limit stands for its request": (DEFAULT, "resources: {limits: {cpu: 4}}", "resources: {requests: {cpu: 2}}", None),
    "a default limit below the request is skipped": (DEFAULT, "resources: {requests: {cpu: 2}}", "resources: {limits: {cpu: 1}}", None, "limits.cpu"),
    "GPUs must be equal": (OVERRIDE, f"resources: {{limits: {{{GPU}: 1}}, requests: {{{GPU}: 1}}}}", f"resources: {{limits: {{{GPU}: 2}}}}", f"resources: {{limits: {{{GPU}: 2}}, requests: {{{GPU}: 2}}}}", GPU),
    "a GPU request needs its limit": (OVERRIDE, "", f"resources: {{requests: {{{GPU}: 1}}}}", f"resources: {{limits: {{{GPU}: 1}}, requests: {{{GPU}: 1}}}}", GPU),
}  # fmt: skip


def check(workload, patch, find, expected, warning):
    result = create(workload, patch)
    assert find(result.obj) == expected
    assert [bool(warning and warning in text) for text in result.warnings] == [True] * bool(warning)
    assert create(result.obj, patch).obj == result.obj
    assert undone(result.obj) == workload


@pytest.mark.parametrize("rule", POD_RULES)
def test_pod_rule(rule):
    mode, own, fragment, merged, warning = (*POD_RULES[rule], None)[:5]
    workload = volcano_job(tasks={"a": template(**y(own))})
    expected = template(**y(own if merged is None else merged))["spec"]
    check(workload, overlay(mode=mode, template={"spec": y(fragment)}), pod_of, expected, warning)


@pytest.mark.parametrize("rule", CONTAINER_RULES)
def test_container_rule(rule):
    mode, own, fragment, merged, warning = (*CONTAINER_RULES[rule], None)[:5]
    workload = volcano_job()
    expected = main_of(workload) | y(own if merged is None else merged)
    main_of(workload).update(y(own))
    check(workload, overlay(mode=mode, mainContainer=y(fragment)), main_of, expected, warning)


def with_shared_memory():
    workload = volcano_job(tasks={"a": template(volumes=[y("name: dshm, emptyDir: {}")])})
    main_of(workload)["volumeMounts"] = [y("name: dshm, mountPath: /dev/shm, readOnly: true")]
    return workload


def mounting(mode, volume, path):
    mounts = [{"name": y(volume)["name"], "mountPath": path}]
    return overlay(
        mode=mode,
        template={"spec": {"volumes": [y(volume)]}},
        mainContainer={"volumeMounts": mounts},
    )


def test_an_override_replaces_a_taken_mount_whole():
    merged = create(
        with_shared_memory(), mounting(OVERRIDE, "name: big, emptyDir: {}", "/dev/shm")
    ).obj
    assert main_of(merged)["volumeMounts"] == [y("name: big, mountPath: /dev/shm")]


def test_a_default_adds_no_volume_for_a_taken_mount():
    merged = create(
        with_shared_memory(), mounting(DEFAULT, "name: big, emptyDir: {}", "/dev/shm")
    ).obj
    assert merged["spec"] == with_shared_memory()["spec"]


def test_a_default_does_not_mount_someone_elses_volume():
    result = create(
        with_shared_memory(), mounting(DEFAULT, "name: dshm, secret: {secretName: s}", "/s")
    )
    assert result.obj["spec"] == with_shared_memory()["spec"]
    assert "dshm" in result.warnings[0]


def test_all_containers_skips_added_ones_and_probes_skip_plain_init_containers():
    inits = [y("name: fetch, image: f"), y("name: proxy, image: p, restartPolicy: Always")]
    patch = overlay(
        template={"spec": {"containers": [y("name: logs, image: l")]}},
        allContainers=y("tty: true, livenessProbe: {tcpSocket: {port: 1}}"),
    )
    pod = pod_of(create(volcano_job(tasks={"a": template(initContainers=inits)}), patch).obj)
    got = {
        c["name"]: ("tty" in c, "livenessProbe" in c)
        for c in pod["containers"] + pod["initContainers"]
    }
    assert got == {
        "main": (True, True),
        "logs": (False, False),
        "fetch": (True, False),
        "proxy": (True, True),
    }


def test_a_first_head_port_keeps_the_defaults_that_it_does_not_move():
    patch = overlay(mainContainer={"ports": [y("name: metrics, containerPort: 9090")]})
    merged = pods(create(ray_cluster(), patch).obj)
    head_ports = {
        port["name"]: port["containerPort"] for port in merged["head"]["containers"][0]["ports"]
    }
    assert head_ports == {
        "client": 10001,
        "gcs-server": 6379,
        "dashboard": 8265,
        "serve": 8000,
        "metrics": 9090,
    }
    assert len(merged["worker/small"]["containers"][0]["ports"]) == 1


@pytest.mark.parametrize(("mode", "name"), [("Default", "serve"), ("Override", "http")])
def test_only_an_override_renames_one_of_kuberays_head_ports(mode, name):
    patch = overlay(mode=mode, mainContainer=y("ports: [{name: http, containerPort: 8000}]"))
    result = create(ray_cluster(workers={}), patch)
    names = {port["containerPort"]: port["name"] for port in main_of(result.obj)["ports"]}
    assert (len(names), names[8000]) == (5, name)
    assert any("keeps KubeRay's name" in each for each in result.warnings) is (mode == "Default")
