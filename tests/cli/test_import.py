"""The expected pods follow Kubeflow's PodDefault webhook, as docs/comparison.md describes it."""

import json

import pytest
import yaml

import podoverlay as api
from tests.support.builders import (
    applied,
    main_of,
    meaning,
    one_task,
    pod_of,
    pods,
    ray_cluster,
    ray_job,
    submitter,
    template,
    volcano_job,
    y,
)
from tests.support.commands import podoverlay

EVERYTHING = """
    desc: All of it, selector: {matchLabels: {add: 'yes'}},
    labels: {l: '1'}, annotations: {a: '1'}, serviceAccountName: sa, automountServiceAccountToken: false,
    imagePullSecrets: [{name: pull}], tolerations: [{key: t, operator: Exists}],
    volumes: [{name: v, secret: {secretName: s}}], volumeMounts: [{name: v, mountPath: /v}],
    env: [{name: E, value: '1'}, {name: E, value: '1'}], envFrom: [{secretRef: {name: theirs}}],
    command: [run, run], args: [x], initContainers: [{name: init, image: i}], sidecars: [{name: side, image: s}]"""


def pod_default(spec, name="pd", **metadata):
    head = y("apiVersion: kubeflow.org/v1alpha1, kind: PodDefault")
    return head | {"metadata": {"name": name, **metadata}, "spec": {"selector": {}} | y(spec)}


def imported(*objects):
    return list(yaml.safe_load_all(podoverlay("import", stdin=objects).stdout))


def test_each_field_does_what_it_does_under_kubeflow():
    pod = template(
        labels={"add": "yes"}, serviceAccountName="own", automountServiceAccountToken=True
    )
    pod["spec"] |= y("""initContainers: [{name: first, image: f}], containers: [
        {name: main, image: m, command: [own], envFrom: [{secretRef: {name: own}}]}, {name: istio-proxy, image: p}]""")  # fmt: skip
    shared = "env: [{name: E, value: '1'}], volumeMounts: [{name: v, mountPath: /v}]"
    expected = y(f"""
        metadata: {{labels: {{add: 'yes', l: '1'}}, annotations: {{a: '1'}}}},
        spec: {{serviceAccountName: sa, automountServiceAccountToken: false, imagePullSecrets: [{{name: pull}}],
          tolerations: [{{key: t, operator: Exists}}], volumes: [{{name: v, secret: {{secretName: s}}}}],
          initContainers: [{{name: first, image: f}}, {{name: init, image: i}}],
          containers: [
            {{name: main, image: m, command: [own], args: [x], {shared}, envFrom: [{{secretRef: {{name: own}}}}, {{secretRef: {{name: theirs}}}}]}},
            {{name: istio-proxy, image: p, {shared}, envFrom: [{{secretRef: {{name: theirs}}}}]}},
            {{name: side, image: s}}]}}""")  # fmt: skip
    overlays = imported(pod_default(EVERYTHING))
    assert [(it["metadata"]["name"], it["spec"]["description"]) for it in overlays] == [("pd", "All of it"), ("pd-override", "All of it")]  # fmt: skip
    [job] = api.render([*overlays, volcano_job(tasks={"chosen": pod, "other": template()})])
    assert meaning(job) == meaning(volcano_job(tasks={"chosen": expected, "other": template()}))


def test_the_selector_is_on_pods_and_a_pod_can_exclude_itself():
    overlays = imported(pod_default("selector: {matchExpressions: [{key: add, operator: Exists}]}, args: [x]"))  # fmt: skip
    excluded = template(labels={"add": ""})
    excluded["metadata"]["annotations"] = {"poddefault.admission.kubeflow.org/exclude": "true"}
    workers = {"asks": template(labels={"add": ""}), "excluded": excluded}
    [cluster] = api.render([*overlays, ray_cluster(labels={"add": "yes"}, workers=workers)])
    assert [key for key, pod in pods(cluster).items() if "args" in pod["containers"][0]] == ["worker/asks"]  # fmt: skip


def test_helpers_pods_get_it_too():
    overlays = imported(pod_default("env: [{name: E, value: '1'}]"))
    cluster, job = api.render([*overlays, ray_cluster(enableInTreeAutoscaling=True), submitter(ray_job())])  # fmt: skip
    assert cluster["spec"]["autoscalerOptions"]["env"] == main_of(job)["env"] == main_of(cluster)["env"]  # fmt: skip


def test_several_apply_in_the_order_of_their_names():
    def named(name):
        spec = "env: [{name: %s}], command: [%s], serviceAccountName: %s, envFrom: [{secretRef: {name: %s}}]"
        return pod_default(spec % (name.upper(), name, name, name), name)

    [job] = api.render([*imported(*map(named, ["b", "a-b", "a"])), volcano_job()])
    main = main_of(job)
    assert [it["name"] for it in main["env"]] == ["A", "A-B", "B"]
    assert [it["secretRef"]["name"] for it in main["envFrom"]] == ["a", "a-b", "b"]
    assert (main["command"], pod_of(job)["serviceAccountName"]) == (["a"], "b")


def test_where_kubeflow_refuses_a_pod_its_own_value_stays_and_that_is_said():
    done = podoverlay(
        "import", "-o", "json", stdin=[pod_default("env: [{name: E, value: theirs}]")]
    )
    assert "a PodDefault refuses the pod; these overlays admit the pod" in done.stderr
    [job] = api.render([json.loads(done.stdout), one_task(main="env: [{name: E, value: own}]")])
    assert (applied(job), main_of(job)["env"][0]["value"]) == (["pd"], "own")


def test_metadata_is_kept_but_for_what_the_server_set():
    server = y("uid: u, resourceVersion: '1', annotations: {kubectl.kubernetes.io/last-applied-configuration: x, a: b}")  # fmt: skip
    objects = [pod_default("args: [x]", namespace="one", labels={"l": "1"}, **server), pod_default("args: [x]")]  # fmt: skip
    done = podoverlay("import", "-n", "two", stdin=[y("apiVersion: v1, kind: List") | {"items": objects}])  # fmt: skip
    assert [it["metadata"] for it in yaml.safe_load_all(done.stdout)] == [
        y("name: pd, namespace: one, labels: {l: '1'}, annotations: {a: b}"),
        y("name: pd, namespace: two"),
    ]
    assert "not carried over" not in done.stderr


def test_each_field_that_is_not_carried_over_is_named_with_its_line():
    spec = "nodeSelector: {a: b}, sidecar: [], selector: {matchLabels: {ray.io/node-type: head}}, volumes: [{name: h, hostPath: {path: /}}]"  # fmt: skip
    objects = [pod_default(spec, ownerReferences=[{"name": "o"}]) | {"extra": 1}, pod_default("desc: d", "empty"), ray_cluster()]  # fmt: skip
    done = podoverlay("import", stdin=objects)
    for warning in (
        "<stdin>:2: PodDefault/pd: extra: not carried over",
        "metadata.ownerReferences: not carried over",
        "spec.nodeSelector: not carried over",
        'spec.sidecar: not carried over, as a PodDefault has no such field; did you mean "sidecars"',
        "spec.selector: a controller puts ray.io/node-type on pods",
        "spec.volumes[0].hostPath: gives access to the host",
        "PodDefault/empty: spec: nothing is set here",
        "RayCluster/train: this is no PodDefault",
    ):
        assert warning in done.stderr
    assert len(list(yaml.safe_load_all(done.stdout))) == 1


def test_a_long_description_is_cut_and_that_is_said():
    done = podoverlay("import", stdin=[pod_default(f"args: [x], desc: {'d' * 1001}")])
    assert "spec.desc: only its first 1,000 characters" in done.stderr
    assert yaml.safe_load(done.stdout)["spec"]["description"] == "d" * 1000


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ([ray_cluster()], "holds no PodDefault"),
        ([pod_default("selector: null, args: [x]")], "spec.selector: expected a map, got null"),
        ([pod_default("") | {"spec": []}], "spec.selector: expected a map"),
        ([pod_default("") | {"metadata": 1}], "metadata.name: expected a string"),
        ([pod_default("") | {"apiVersion": "kubeflow.org/v2"}], "expected kubeflow.org/v1alpha1"),
        ([pod_default("env: [{name: A, valeu: x}]")], 'spec.env[0].valeu: unknown field; did you mean "value"'),
        ([pod_default("env: [{name: A, value: x}, {name: A, value: z}]")], "spec.env[1]: an earlier entry"),
        ([pod_default("sidecars: {name: s}")], "spec.sidecars: expected a list"),
        ([pod_default("command: run")], "spec.command: expected a list"),
        ([pod_default("selector: {matchLabel: {a: b}}, args: [x]")], "spec.selector.matchLabel: unknown field"),
        ([pod_default("args: [x], serviceAccountName: a", "n" * 250)], "too long to take the suffix -override"),
        ([pod_default("args: [x], desc: 5")], "spec.desc: expected a string"),
        ([pod_default("args: [x]"), pod_default("args: [z]")], "also becomes the overlay pd"),
    ],
)  # fmt: skip
def test_bad_input_is_named_as_the_pod_default_has_it(objects, message):
    done = podoverlay("import", stdin=objects, expect=2)
    assert (message in done.stderr, done.stdout) == (True, ""), done.stderr
