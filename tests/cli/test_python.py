"""`import podoverlay`, beside the commands whose work it does."""

import datetime
import inspect
import json
import pickle
import subprocess
import sys

import pytest
import yaml
from kubernetes import client
from pydantic.alias_generators import to_snake

import podoverlay as api
from podoverlay.spec.model import ClusterOverlaySpec
from tests.support.builders import (
    INLINE_PATCHES,
    ROOT,
    USE,
    audit,
    computed,
    fresh,
    main_of,
    overlay,
    pod_of,
    pods,
    pool,
    pool_of,
    ray_cluster,
    volcano_job,
    with_http_port,
    y,
)
from tests.support.commands import podoverlay, rendered


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def messages_of(function, *arguments, **keywords):
    with pytest.raises(api.OverlayError) as raised:
        function(*arguments, **keywords)
    assert pickle.loads(pickle.dumps(raised.value)).messages == str(raised.value).split("\n")
    return raised.value.messages


def test_the_surface_is_five_names_and_importing_it_loads_no_library():
    assert sorted(api.__all__) == ["OverlayError", "annotations", "explain", "overlay", "render"]
    show = "print(*{it.partition('.')[0] for it in sys.modules} - sys.stdlib_module_names)"
    bare, imported = (set(python("-c", f"import sys{it}; {show}").stdout.split()) for it in ("", ", podoverlay"))  # fmt: skip
    assert imported - bare == {"podoverlay"}


def test_using_it_prints_nothing_and_loads_no_cluster_client():
    objects = [pool(), ray_cluster(annotations={USE: "typo"})]
    code = f"import sys, podoverlay as p; p.overlay('a', roles=[{{}}], remove=['spec.affinity']); p.render({objects}); p.explain({objects})"  # fmt: skip
    done = python("-c", f"{code}; assert not {{'kopf', 'kubernetes', 'aiohttp'}} & sys.modules.keys()")  # fmt: skip
    assert (done.stdout, done.stderr) == ("", "")


def test_each_field_of_the_spec_is_a_keyword():
    keywords = inspect.signature(api.overlay).parameters.keys()
    others = {"name", "namespace", "cluster", "on_warning", "unknown"}
    assert keywords - others == {to_snake(it.alias) for it in ClusterOverlaySpec.model_fields.values()}  # fmt: skip


def test_an_overlay_from_typed_objects_and_from_dicts_is_the_same():
    variable = client.V1EnvVar(name="A", value="1")
    pod = client.V1PodSpec(containers=[], node_selector={"my_pool": "a"}, host_ipc=False)
    built = api.overlay(
        "patch",
        cluster=True,
        opt_in=True,
        namespace_selector=client.V1LabelSelector(match_labels={"my_tier": "a"}),
        selector={"pod_selector": {"match_labels": {"my_app": "b"}}, "kinds": ("RayJob",)},
        template=client.V1PodTemplateSpec(metadata=client.V1ObjectMeta(name="", labels={"a_b": "c"}), spec=pod),
        roles=[{"with_resources": ["*/gpu"], "main_container": client.V1Container(name="", env=[variable], working_dir="/w")}],
        auxiliary=[{"tasks": ["gc"], "allContainers": {"env": [variable]}}],
    )  # fmt: skip
    assert built == overlay(cluster=True, **y("""
        optIn: true, namespaceSelector: {matchLabels: {my_tier: a}},
        selector: {podSelector: {matchLabels: {my_app: b}}, kinds: [RayJob]},
        template: {metadata: {labels: {a_b: c}}, spec: {nodeSelector: {my_pool: a}, hostIPC: false}},
        roles: [{withResources: ['*/gpu'], mainContainer: {env: [{name: A, value: '1'}], workingDir: /w}}],
        auxiliary: [{tasks: [gc], allContainers: {env: [{name: A, value: '1'}]}}]"""))  # fmt: skip


@pytest.mark.parametrize(
    "spec",
    [
        "",
        "mainContainer: {imagePulPolicy: Always}, percent: 200",
        "mainContainer: {name: app, tty: true}",
        "mainContaner: {tty: true}",
        "required: true, mode: Default, mainContainer: {tty: true}",
        "when: 'rol.name == 1', mainContainer: {tty: true}",
    ],
)
def test_errors_are_the_commands_without_the_file_and_line(spec):
    printed = podoverlay("validate", "-f", "-", stdin=[overlay(**y(spec))], expect=2).stderr
    expected = sorted(line.split(": ", 2)[2] for line in printed.splitlines())
    keywords = {to_snake(key): value for key, value in y(spec).items()}
    assert sorted(messages_of(api.overlay, "patch", **keywords)) == expected
    assert sorted(messages_of(api.render, [overlay(**y(spec))])) == expected
    assert sorted(messages_of(api.explain, [overlay(**y(spec)), ray_cluster()])) == expected


def test_a_required_overlay_raises_what_render_prints():
    objects = [audit(), with_http_port(ray_cluster())]
    printed = podoverlay("render", stdin=objects, expect=2).stderr
    assert [printed] == [f"error: {it}\n" for it in messages_of(api.render, objects)]
    assert "it would be refused, as overlay audit" in api.explain(objects)["warnings"][0]


def holding(value):
    return [ray_cluster() | {"extra": value}]


def circular():
    value = []
    value.append(value)
    return value


def doubling():
    value = [1]
    for _ in range(60):
        value = [value, value]
    return value


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        (ray_cluster, "objects: expected a list of objects, got dict"),
        (lambda: None, "objects: expected a list of objects, got NoneType"),
        (lambda: [pool(), "text"], "objects[1]: expected an object, got a string"),
        (lambda: [{"kind": "Job"}], "objects[0]: this is not a Kubernetes object: it has no apiVersion"),
        (lambda: holding({1, 2}), "objects[0]: extra: a manifest can't hold a set"),
        (lambda: holding([b"x"]), "extra[0]: a manifest can't hold a bytes"),
        (lambda: holding({1: 2}), "extra: a key must be a string, got int"),
        (lambda: holding(float("nan")), "can't hold this number"),
        (lambda: holding(2**70), "extra: a manifest can't hold this"),
        (lambda: holding("\ud800"), "extra: a manifest can't hold this"),
        (lambda: holding(circular()), "or holds itself"),
        (lambda: holding(doubling()), "more than 1,000,000 values"),
    ],
)  # fmt: skip
def test_what_is_no_manifest_is_named(objects, message):
    assert [message in it for it in messages_of(api.render, objects())] == [True]


@pytest.mark.parametrize("namespace", [["a"], "My Team", "\ud800", ""])
def test_other_arguments_are_checked(namespace):
    for call, first in ((api.render, [pool()]), (api.explain, [ray_cluster()]), (api.overlay, "a")):
        assert "namespace: expected" in messages_of(call, first, namespace=namespace)[0]
    assert messages_of(api.explain, [ray_cluster()], 5) == ["target: expected a string, got int"]


def test_an_overlays_name_and_place_are_checked():
    patch = {"main_container": {"tty": True}}
    assert "metadata.name" in messages_of(api.overlay, "Big", **patch)[0]
    assert "metadata.name: expected a string" in messages_of(api.overlay, 5, **patch)[0]
    assert (
        "has no namespace"
        in messages_of(api.overlay, "a", cluster=True, namespace="ml", **patch)[0]
    )
    assert "twice" in messages_of(api.overlay, "a", mainContainer={"tty": True}, **patch)[0]


def test_render_and_explain_give_what_the_commands_print_and_share_nothing():
    team = computed("mainContainer: {args: $(variables.x)}", "team", x="[role.name]")
    objects = [pool(), team, ray_cluster(annotations={USE: "typo"}), y("apiVersion: v1, kind: ConfigMap")]  # fmt: skip
    before, warnings = fresh(objects), []
    first = api.render(iter(objects), namespace="ml", on_warning=warnings.append)
    done = podoverlay("render", "-n", "ml", "-o", "json", stdin=objects)
    assert first == json.loads(done.stdout)["items"]
    assert [f"warning: {it}" for it in warnings] == done.stderr.splitlines() != []
    main_of(first[0])["args"].append("mine")
    pod_of(first[0])["nodeSelector"]["pool"] = first[1]["kind"] = "mine"
    assert pods(first[0])["head"]["nodeSelector"] == {"pool": "gpu"}
    assert api.render(objects, record=False) == rendered("--no-record", stdin=objects)
    for target in ("raycluster/train", "pto/team"):
        printed = podoverlay("explain", target, "-f", "-", "-o", "json", stdin=objects).stdout
        assert api.explain(objects, target) == json.loads(printed)
    assert api.explain(objects) == api.explain(objects, "raycluster/train")
    assert objects == before


def test_explain_needs_a_target_among_several_workloads():
    objects = [pool(), ray_cluster(), volcano_job()]
    assert "such as raycluster/train, volcanojob/train" in messages_of(api.explain, objects)[0]
    assert "no workload" in messages_of(api.explain, objects[:1])[0]
    assert 'did you mean "train"' in messages_of(api.explain, objects, "vcjob/trian")[0]


def test_a_typed_workload_and_a_list_are_read():
    made = datetime.datetime(2026, 1, 2, tzinfo=datetime.UTC)
    namespace = client.V1Namespace(api_version="v1", kind="Namespace", metadata=client.V1ObjectMeta(name="ml", creation_timestamp=made))  # fmt: skip
    first, second = api.render([namespace, y("apiVersion: v1, kind: List") | {"items": [pool(), ray_cluster()]}])  # fmt: skip
    assert first["metadata"] == {"name": "ml", "creationTimestamp": "2026-01-02T00:00:00Z"}
    assert pool_of(second) == "gpu"


def test_the_example_with_the_real_torchx():
    namespace = y("apiVersion: v1, kind: Namespace") | {"metadata": {"name": "default", "labels": INLINE_PATCHES}}  # fmt: skip
    _, job = api.render([namespace, yaml.safe_load(python(ROOT / "examples/with_torchx.py").stdout)])  # fmt: skip
    found = [("readinessProbe" in it["containers"][0], it["nodeSelector"].get("pool")) for it in pods(job).values()]  # fmt: skip
    assert found == [(True, "gpu"), (True, "gpu"), (False, None)]
