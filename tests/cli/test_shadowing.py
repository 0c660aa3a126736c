"""`validate` warns of a field that an overlay can never win."""

import json
import random

import pytest

from tests.support.builders import overlay, ray_cluster, template, volcano_job, y
from tests.support.commands import in_this_process

CPU, GPU = (f"template: {{spec: {{nodeSelector: {{pool: {it}}}}}}}" for it in ("cpu", "gpu"))
NAMESPACE = y("apiVersion: v1, kind: Namespace, metadata: {name: default, labels: {team: rl}}")


def warnings(weak, strong):
    files = [overlay("weak", **y(weak)), overlay("strong", cluster=True, **y(strong)), NAMESPACE]
    return in_this_process("validate", "-f", "-", stdin=files).stderr


NEVER_WINS = [
    (CPU, GPU, "spec: what this sets for spec.nodeSelector.pool never takes effect, as overlay cluster/strong takes precedence"),
    (f"mode: Default, {CPU}", GPU, "spec.nodeSelector.pool"),
    (f"roles: [{{names: [gpu-a], {CPU}}}]", f"roles: [{{names: ['gpu-*'], {GPU}}}]", "spec.roles[0]: what this sets for"),
    (f"selector: {{matchLabels: {{a: b}}, kinds: [RayJob]}}, {CPU}", f"selector: {{matchExpressions: [{{key: a, operator: NotIn, values: [c]}}]}}, {GPU}", "pool"),
    (CPU, f"namespaceSelector: {{matchLabels: {{team: rl}}}}, selector: {{kinds: ['*']}}, {GPU}", "pool"),
    ("mainContainer: {env: [{name: A, value: a}]}", "allContainers: {env: [{name: A, value: b}]}", "mainContainer.env[name=A]"),
    (CPU, "remove: [spec.nodeSelector]", "pool"),
    ("workload: {metadata: {labels: {a: b}}}", "workload: {metadata: {labels: {a: c}}}", "workload.metadata.labels.a"),
]  # fmt: skip
MAY_WIN = [
    (CPU, CPU),
    (CPU, f"selector: {{matchLabels: {{a: b}}}}, {GPU}"),
    (CPU, f"selector: {{kinds: [RayJob]}}, {GPU}"),
    (f"selector: {{kinds: [Deployment]}}, {CPU}", GPU),
    (CPU, f"namespaceSelector: {{matchLabels: {{team: other}}}}, {GPU}"),
    (CPU, f"roles: [{{names: [head], {GPU}}}]"),
    (f"roles: [{{names: ['a*'], {CPU}}}]", f"roles: [{{names: ['a?'], {GPU}}}]"),
    (f"auxiliary: [{{tasks: [gc], {CPU}}}]", GPU),
    *((CPU, f"{it}, {GPU}") for it in ("percent: 50", "optIn: true", "dryRun: true", "when: role.name == 'a'")),
    ("allContainers: {tty: true}", "mainContainer: {tty: false}"),
    ("mainContainer: {tty: true}", "containerSelector: {names: [a]}, allContainers: {tty: false}"),
    ("mainContainer: {env: [{name: A, value: a}]}", "mainContainer: {env: [{name: A, value: '$(A):b'}]}"),
    ("template: {spec: {tolerations: [{key: a, operator: Exists}]}}", "template: {spec: {tolerations: [{key: b, operator: Exists}]}}"),
]  # fmt: skip


@pytest.mark.parametrize(("weak", "strong", "words"), NEVER_WINS)
def test_a_field_that_is_always_lost_is_named(weak, strong, words):
    [warning] = warnings(weak, strong).splitlines()
    assert "PodTemplateOverlay/weak" in warning and words in warning


@pytest.mark.parametrize(("weak", "strong"), MAY_WIN)
def test_one_that_may_be_won_is_not(weak, strong):
    assert warnings(weak, strong) == ""


def test_no_workload_has_the_value_that_is_said_never_to_win():
    choose, warned = random.Random(22), 0
    gpu = template()
    gpu["spec"]["containers"][0]["resources"] = {"limits": {"nvidia.com/gpu": 1}}
    workloads = [
        build(f"{name}-{n}", labels=labels, **{key: {"ab": gpu, "b": template(labels={"p": "q"})}})
        for name in ("a", "b")
        for n, labels in enumerate([None, {"t": "x"}, {"t": "w"}, {"t": "z"}])
        for build, key in ((ray_cluster, "workers"), (volcano_job, "tasks"))
    ]

    def some(*choices):
        return y(", ".join(it for it in choices if choose.random() < 0.2))

    def any_overlay(name):
        match = choose.choice(["In, values: [x]", "In, values: [x, w]", "NotIn, values: [z]", "Exists", "DoesNotExist"])  # fmt: skip
        glob = choose.choice(["a", "'a*'", "'*b'", "'*'", "'a-?'"])
        selector = some(f"matchExpressions: [{{key: t, operator: {match}}}]", f"names: [{glob}]", "kinds: [RayCluster]", "podSelector: {matchLabels: {p: q}}")  # fmt: skip
        entry = some(f"names: [{glob}]", choose.choice(["withResources: ['*/gpu']", "withoutResources: ['*/gpu']"]))  # fmt: skip
        entry[choose.choice(["mainContainer", "allContainers"])] = {"workingDir": f"/{name}"}
        return overlay(name, choose.random() < 0.5, selector=selector, roles=[entry], **some("mode: Default", "priority: 1"))  # fmt: skip

    for _ in range(150):
        pair = [any_overlay("one"), any_overlay("two")]
        said = in_this_process("validate", "-f", "-", stdin=pair).stderr
        for name in (it for it in ("one", "two") if f"Overlay/{it}: spec.roles[0]: what this sets for" in said):  # fmt: skip
            warned += 1
            text = "\n".join(map(json.dumps, [*pair, *workloads]))
            assert f"workingDir: /{name}" not in in_this_process("render", "-f", "-", stdin=text).stdout, pair  # fmt: skip
    assert warned > 20
