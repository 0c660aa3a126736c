import pytest

from podoverlay.errors import InvalidObject
from tests.support.builders import HOST_ACCESS, overlay, pool, y
from tests.support.steps import compiled

TTY = "mainContainer: {tty: true}"
REFUSED = {
    "mainContainer: {livenesProbe: {}}": 'spec.mainContainer.livenesProbe: unknown field; did you mean "livenessProbe"',
    "roles: [{name: [a], mainContainer: {tty: true}}]": 'spec.roles[0].name: unknown field; did you mean "names"',
    "tolerations: []": "it belongs under template.spec",
    "template: {nodeSelector: {}}": "it belongs under template.spec",
    "template: {spec: {env: []}}": "it belongs under mainContainer",
    f"namespaceSelector: {{}}, {TTY}": "only a ClusterPodTemplateOverlay",
    f"mode: override, {TTY}": 'did you mean "Override"',
    f"priority: 2147483648, {TTY}": "spec.priority: must be less than",
    "workload: {spec: {queue: a}}": "spec.workload.spec: each kind has a spec of its own, so this needs selector.kinds",
    "workload: {labels: {a: b}}": "spec.workload.labels: unknown field; it belongs under metadata",
    "workload: {metadata: {lables: {a: b}}}": 'did you mean "labels"',
    "workload: {metadata: {name: a}}": "workload.metadata.name: unknown field",
    "workload: {metadata: {labels: {a: 1}}}": "labels.a: expected a string, got a number; put it in quotes",
    "workload: {metadata: {labels: {a: 'b c'}}}": "not a valid label value",
    "workload: {metadata: {annotations: {podoverlay.dev/skip: a}}}": "podoverlay's own annotations",
    "workload: {metadata: {labels: {}}}": "the overlay changes nothing",
    "selector: {kinds: [RayJob]}, workload: {spec: {suspend: true}}": "workload.spec.suspend: an overlay can't set this",
    "selector: {kinds: [RayJob]}, workload: {spec: {submitterPodTemplate: {a: b}}}": "as the task submitter",
    "selector: {kinds: [RayJob]}, workload: {spec: {rayClusterSpec: {autoscalerOptions: {a: b}}}}": "as the task autoscaler",
    "roles: [{roleSpec: {maxReplicas: 3}}]": "spec.roles[0].roleSpec.maxReplicas: an overlay can't set this",
    "roles: [{workload: {metadata: {labels: {a: b}}}}]": "it belongs directly under spec, or in an entry of auxiliary",
    "roleSpec: {maxRetry: 1}": "it belongs in an entry of roles",
    "auxiliary: [{tasks: [autoscaler], workload: {spec: {backoffLimit: 1}}}]": "the autoscaler takes only mainContainer",
    "remove: [workload.spec.queue]": "only a part of a pod can be removed",
    f"selector: {{names: []}}, {TTY}": "the list is empty",
    f"selector: {{matchExpressions: [{{key: a, operator: In}}]}}, {TTY}": "needs at least one value",
    "template: {spec: {nodeSelector: {spot: true}}}": "nodeSelector.spot: expected a string, got a boolean; put it in quotes",
    "template: {spec: {tolerations: {key: a}}}": "expected a list, got a map",
    "template: {spec: {tolerations: [{key: a, operator: Exists, value: b}]}}": "takes no value",
    "template: {spec: {tolerations: [{key: a, effect: NoShedule}]}}": 'did you mean "NoSchedule"',
    "template: {metadata: {labels: {a: 'b c'}}}": "not a valid label value",
    "template: {metadata: {name: a}}": "metadata.name: unknown field",
    "template: {spec: {volumes: [{name: v}]}}": "needs one of",
    "template: {spec: {volumes: [{name: v, emptyDir: {}, secret: {secretName: s}}]}}": "give only one of",
    "template: {spec: {containers: [{image: a}]}}": "containers[0]: needs name",
    "template: {spec: {affinity: {$patch: delete}}}": "use `remove`",
    "mainContainer: {name: a}": "name can't be set",
    "mainContainer: {env: [{name: A}, {name: A}]}": "env[1]: an earlier entry has the same name",
    "mainContainer: {resources: {limits: {memory: 4GB}}}": "expected a quantity",
    "mainContainer: {resources: {limits: {cpu: 1}, requests: {cpu: 2}}}": "does not fit the limit",
    "mainContainer: {ports: [{containerPort: 99999999999}]}": "too large",
    "remove: [spec.afinity]": 'spec.remove[0]: spec has no "afinity"; did you mean "affinity"',
    "remove: [spec.nodeSelector.a.io/b]": 'spec.nodeSelector["a.io/b"]',
    "remove: ['spec.tolerations[0]']": "spec.tolerations[key=...]",
    "remove: ['spec.tolerations[kye=a]']": 'did you mean "key"',
    "remove: ['spec.tolerations[key=a']": "in the brackets",
    "remove: [mainContainer]": "can't be removed",
    "remove: [spec.containers]": "can't be removed",
    "mode: Default, remove: [spec.affinity]": "remove needs mode Override",
    "mode: Default, auxiliary: [{tasks: [gc], strategy: Reset}]": "Reset needs mode Override",
    "auxiliary: [{tasks: [submitter], strategy: Reset}]": "only for the task gc",
    "auxiliary: [{tasks: [autoscaler], template: {spec: {priority: 1}}}]": "takes only mainContainer",
    f"auxiliary: [{{tasks: [autoscaler], {TTY}}}]": "mainContainer.tty: the autoscaler takes only",
    "template: {spec: {nodeSelector: {}}}": "changes nothing",
    "roles: [{names: [a]}]": "changes nothing",
    "roles: 5, auxiliary: [5], template: [], remove: a": "spec.roles: expected a list",
    f"remove: {['spec.affinity'] * 257}": "257 entries, and the limit is 256",
    f"mainContainer: {{args: [{'x' * 140_000}]}}": "the limit is 128 KiB",
    f"mainContainer: {{args: {'[' * 101}{']' * 101}}}": "more than 100 levels",
}  # fmt: skip


@pytest.mark.parametrize("spec", REFUSED, ids=lambda spec: spec[:70])
def test_it_is_refused_with_place_and_cause(spec):
    with pytest.raises(InvalidObject) as refusal:
        compiled(overlay(**y(spec)))
    assert REFUSED[spec] in str(refusal.value)


def test_every_problem_is_listed_at_once():
    with pytest.raises(InvalidObject) as refusal:
        compiled(overlay(**y("mode: a, remove: [b], mainContainer: {c: 1, d: 2}")))
    assert len(refusal.value.problems) == 4


def test_no_message_repeats_an_env_value():
    entries = "env: [{name: A, value: 90210}, {name: B, value: [s3cret]}, s3cret, {value: s3cret}]"
    with pytest.raises(InvalidObject) as refusal:
        compiled(overlay(mainContainer=y(entries)))
    assert len(refusal.value.problems) == 4
    assert "s3cret" not in str(refusal.value)
    assert "90210" not in str(refusal.value)


def test_null_is_ignored_with_a_pointer_to_remove():
    patch = pool()
    patch["spec"]["template"]["spec"]["affinity"] = None
    assert "remove" in str(compiled(patch).warnings[0])
    assert compiled(patch).version.content.digest == compiled(pool()).version.content.digest


GRANTS = [
    "template: {spec: {volumes: [{name: v, hostPath: {path: /}}]}}",
    *(f"template: {{spec: {{{field}: true}}}}" for field in ("hostNetwork", "hostPID", "hostIPC")),
    "mainContainer: {ports: [{containerPort: 1, hostPort: 1}]}",
    "selector: {kinds: [RayCluster]}, workload: {spec: {historyServerOptions: {collectorOptions: {securityContext: {privileged: true}}}}}",
    "allContainers: {securityContext: {privileged: true}}",
    "roles: [{mainContainer: {securityContext: {allowPrivilegeEscalation: true}}}]",
    "auxiliary: [{tasks: [gc], mainContainer: {securityContext: {capabilities: {add: [SYS_ADMIN]}}}}]",
    "template: {spec: {initContainers: [{name: a, image: a, securityContext: {privileged: true}}]}}",
]


@pytest.mark.parametrize("spec", GRANTS)
def test_host_access_needs_the_label_or_a_cluster_overlay(spec):
    assert "podoverlay.dev/host-access" in str(compiled(overlay(**y(spec))).forbidden({})[0])
    assert not compiled(overlay(**y(spec))).forbidden(HOST_ACCESS)
    assert not compiled(overlay(cluster=True, **y(spec))).forbidden({})


def test_denying_host_access_needs_no_label():
    spec = "template: {spec: {hostPID: false, nodeSelector: {privileged: x}}}, mainContainer: {securityContext: {privileged: false}}"
    assert not compiled(overlay(**y(spec))).forbidden({})
