"""`podoverlay test`."""

import json
import random
from xml.etree import ElementTree

import jsonschema
import pytest
import yaml

from tests.support.builders import (
    ROOT,
    audit,
    env,
    main_of,
    one_task,
    overlay,
    pods,
    pool,
    ray_cluster,
    ray_job,
    torchx_job,
    with_http_port,
    y,
)
from tests.support.commands import in_this_process, podoverlay, rendered
from tests.support.kinds import sweep, sweep_kind

SCHEMA = jsonschema.Draft202012Validator(json.loads((ROOT / "schemas/test.json").read_text()))
OVERLAYS = [
    overlay("site", cluster=True, **y("""
        roles: [
          {names: [worker], template: {spec: {nodeSelector: {pool: gpu}, tolerations: [{key: gpu, operator: Exists}]}},
           mainContainer: {env: [{name: A, value: "1"}], args: [a, b], resources: {limits: {cpu: 500m}}}, roleSpec: {rayStartParams: {a: b}}}],
        allContainers: {securityContext: {allowPrivilegeEscalation: false}},
        workload: {metadata: {labels: {site: one}}},
        auxiliary: [{tasks: [submitter], mainContainer: {workingDir: /s}}]
    """)),
    overlay("broken", mainContainer=y("volumeMounts: [{name: none, mountPath: /m}]")),
    env("elsewhere", "FAR", selector={"names": ["other"]}),
]  # fmt: skip


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(file, *flags, expect=0):
        text = file if isinstance(file, str) else yaml.safe_dump(file, sort_keys=False)
        (tmp_path / "t.yaml").write_text(text)
        return in_this_process("test", "t.yaml", *flags, expect=expect)

    return run


def one_case(*expect, overlays=OVERLAYS, objects=None, name="it works"):
    checks = [y(it) if isinstance(it, str) else it for it in expect]
    return {"overlays": overlays, "cases": [{"name": name, "objects": objects or [ray_job()], "expect": checks}]}  # fmt: skip


HOLDS = [
    "role: worker, has: {template: {spec: {nodeSelector: {pool: gpu}, tolerations: [{key: gpu}]}}}",
    "role: 'sm*', has: {mainContainer: {resources: {limits: {cpu: 0.5}}, args: [a, b], env: [{name: A}]}}",
    "role: worker/small, has: {roleSpec: {rayStartParams: {a: b}, replicas: 1}}",
    "has: {allContainers: {securityContext: {allowPrivilegeEscalation: false}}, workload: {metadata: {labels: {site: one}}}}",
    "role: submitter, has: {mainContainer: {workingDir: /s}}, applied: [site], leftOut: []",
    "role: head, lacks: [spec.tolerations, 'mainContainer.env[name=A]', allContainers.args, workload.spec.entrypoint]",
    "role: worker, lacks: ['spec.tolerations[key=other]', 'mainContainer.env[name=B]']",
    "workload: rayjob/train, namespace: default, applied: [cluster/site], leftOut: [broken]",
    "refused: false",
]  # fmt: skip


@pytest.mark.parametrize("expectation", HOLDS)
def test_what_holds_passes_and_fits_the_editor_schema(run, expectation):
    done = run(one_case(expectation))
    assert (done.stdout, done.stderr.splitlines()[-1]) == ("", "1 case: 1 passed, 0 failed")
    SCHEMA.validate(one_case(expectation))


FAILS = {
    "role: worker, has: {template: {spec: {nodeSelector: {pool: cpu}}}}": 'RayJob default/train, role worker/small: spec.nodeSelector.pool: expected "cpu", found "gpu" (by overlay cluster/site)',
    "has: {template: {spec: {nodeSelector: {pool: gpu}}}}": 'role head: spec.nodeSelector.pool: expected "gpu", found nothing',
    "role: worker, has: {mainContainer: {env: [{name: A, value: 1}]}}": 'mainContainer.env[name=A].value: expected 1, found "1" (by overlay cluster/site)',
    "role: worker, has: {mainContainer: {args: [a]}}": 'mainContainer.args: expected ["a"], found ["a", "b"]',
    "role: worker, has: {template: {spec: {tolerations: [{key: gpu, effect: NoSchedule}]}}}": 'effect: expected "NoSchedule", found nothing',
    "has: {mainContainer: {volumeMounts: [{mountPath: /m}]}}": "roles head, worker/small: mainContainer.volumeMounts[mountPath=/m]: expected {\"mountPath\": \"/m\"}, found nothing (overlay broken is left out: on head",
    "has: {mainContainer: {env: [{name: FAR}]}}": "(overlay elsewhere does not reach it: selector.names wants other, found train)",
    "has: {mainContainer: {securityContext: {privileged: false}}}": "expected false, found nothing (no overlay changes it)",
    "has: {workload: {metadata: {labels: {site: two}}}}": 'workload.metadata.labels.site: expected "two", found "one" (by overlay cluster/site)',
    "role: submitter, has: {mainContainer: {workingDir: /t}}": 'role submitter: mainContainer.workingDir: expected "/t", found "/s" (by overlay cluster/site)',
    "lacks: ['spec.tolerations[key=gpu]']": "role worker/small: spec.tolerations[key=gpu,operator=Exists]: expected nothing, found {",
    "lacks: [allContainers.securityContext.allowPrivilegeEscalation]": "expected nothing, found false (by overlay cluster/site)",
    "role: worker, lacks: ['spec.tolerations[key=gpu]']": "(by overlay cluster/site)",
    "lacks: [workload.spec.entrypont]": 'a RayJob has no such field; did you mean "entrypoint"?',
    "leftOut: []": "overlay broken is not expected to be left out, and is left out: on head",
    "leftOut: [broken, site]": "overlay cluster/site is expected to be left out, and is applied",
    "applied: []": "overlay cluster/site is not expected to be applied, and is applied",
    "applied: [site, elsewhere]": "overlay elsewhere is expected to be applied, and does not reach it: selector.names",
    "applied: [site, elswhere]": 'and does not exist; did you mean "elsewhere"?',
    "refused: true": "RayJob default/train is admitted, and should be refused",
    "role: wroker, lacks: [spec.affinity]": 'there is no role wroker; did you mean "worker"?',
    "role: gc, lacks: [spec.affinity]": "there is no role gc",
    "workload: rayjob/trian, leftOut: []": 'the case has no rayjob/trian; did you mean "rayjob/train"?',
    "workload: rayjb/train, leftOut: []": 'did you mean "RayJob"?',
    "namespace: defualt, leftOut: []": 'did you mean "default"?',
}  # fmt: skip


@pytest.mark.parametrize("expectation", FAILS)
def test_a_failure_shows_the_difference_and_its_cause(run, expectation):
    done = run(one_case(expectation), expect=1)
    assert done.stdout.startswith("FAILED: it works\n  t.yaml:")
    assert FAILS[expectation] in done.stdout


THROUGH_NO_ENTRY = {
    "lacks: ['spec.containers[name=typo].env']": ("spec.containers[name=typo]", "has [name=main];"),
    "role: head, lacks: ['mainContainer.env[name=A].valueFrom']": ("mainContainer.env[name=A]", "is empty"),
    "lacks: ['spec.initContainers[name=main].env']": ("spec.initContainers[name=main]", "is empty"),
    "lacks: ['spec.containers[name=typo].env[name=A]']": ("spec.containers[name=typo]", "has [name=main]"),
    "lacks: ['spec.containers[name=main].env[name=B].value']": ("spec.containers[name=main].env[name=B]", "has [name=A]"),
    "lacks: ['mainContainer.env[name=B].valueFrom']": ("mainContainer.env[name=B]", "has [name=A]"),
    "lacks: ['allContainers.env[name=B].valueFrom']": ("allContainers.env[name=B]", "has [name=A]"),
    "lacks: ['spec.tolerations[key=gpu,effect=NoSchedule].value']": ("spec.tolerations[key=gpu,effect=NoSchedule]", "has [key=gpu]"),
    """lacks: ['spec.tolerations[{"key":"gpuu"}].value']""": ('spec.tolerations[{"key":"gpuu"}]', "has [key=gpu,operator=Exists]"),
    "lacks: ['workload.spec.rayClusterSpec.workerGroupSpecs[groupName=smal].suspend']": ("workload.spec.rayClusterSpec.workerGroupSpecs[groupName=smal]", "has [groupName=small]"),
    "role: submitter, lacks: ['spec.containers[name=typo].env']": ("spec.containers[name=typo]", "has [name=ray-job-submitter]"),
}  # fmt: skip


@pytest.mark.parametrize("expectation", THROUGH_NO_ENTRY)
def test_a_path_through_an_entry_that_never_exists_fails(run, expectation):
    entry, others = THROUGH_NO_ENTRY[expectation]
    [_, line] = run(one_case(expectation), expect=1).stdout.strip().splitlines()
    assert f"there is no {entry} before or after the overlays" in line
    assert f"the list {others}" in line


@pytest.mark.parametrize(
    "path",
    [
        "spec.containers[name=never]",
        "spec.containers[name=main].env[name=NEVER]",
        "spec.containers[name=removed].env",
        "spec.containers[name=removed].env[name=A].value",
        "spec.initContainers[name=added].env",
        "allContainers.env[name=A].valueFrom",
    ],
)
def test_a_path_may_end_at_an_absent_entry_or_go_through_one_that_comes_or_goes(run, path):
    cluster = ray_cluster()
    pods(cluster)["head"]["containers"].append(y("name: removed, image: a, env: [{name: A, value: a}]"))  # fmt: skip
    patch = overlay(remove=["spec.containers[name=removed]"], template=y("spec: {initContainers: [{name: added, image: a}]}"))  # fmt: skip
    run(one_case({"role": "head", "lacks": [path]}, overlays=[patch], objects=[cluster]))


def test_an_entry_in_one_role_of_one_workload_is_enough_to_check(run):
    run(one_case("lacks: ['mainContainer.env[name=A].valueFrom']", objects=[one_task(), ray_job()]))  # fmt: skip


def test_a_refusal_fails_every_case_that_does_not_expect_it(run):
    given = {"overlays": [audit()], "objects": [with_http_port(one_task())]}
    run(one_case("refused: audit is required", **given))
    assert "is refused without the words" in run(one_case("refused: hardening", **given), expect=1).stdout  # fmt: skip
    for expectation in ("lacks: [spec.affinity]", "refused: false"):
        assert "is refused: overlay audit" in run(one_case(expectation, **given), expect=1).stdout


def test_an_expectation_that_nothing_is_held_against_fails(run):
    file = one_case("refused: true", "lacks: [spec.affinity]", overlays=[audit()], objects=[with_http_port(one_task())])  # fmt: skip
    assert "every workload selected here is refused" in run(file, expect=1).stdout
    misspelt = ray_cluster("bare") | {"spec": {"headGroupspec": {}}}
    done = run(one_case("lacks: [spec.affinity]", objects=[ray_cluster(), misspelt]), expect=1)
    assert "default/bare has no role" in done.stdout and "bare has no pod template" in done.stderr


def test_replicas_that_fail_alike_are_shown_once(run):
    done = run(one_case("has: {mainContainer: {tty: true}}", overlays=[pool()], objects=[torchx_job(50)]), expect=1)  # fmt: skip
    assert done.stdout.count("mainContainer.tty") == 1 and "and 47 more" in done.stdout


def test_the_whole_object_is_compared_by_what_it_means(run, tmp_path):
    patch = overlay(mainContainer=y("env: [{name: A, value: a}, {name: B, value: b}], resources: {limits: {cpu: 1}}"), template=y("spec: {initContainers: [{name: a, image: a}, {name: b, image: b}]}"))  # fmt: skip
    [expected] = rendered("-f", "-", stdin=[patch, one_task()])
    file = one_case("equals: expected.yaml", overlays=[patch], objects=[one_task()])

    def outcome(expect):
        (tmp_path / "expected.yaml").write_text(yaml.safe_dump(expected))
        return run(file, expect=expect).stdout

    outcome(0)
    main_of(expected)["env"].reverse()
    main_of(expected)["resources"]["limits"]["cpu"] = "1000m"
    expected["metadata"] = {
        "name": "train",
        "namespace": "other",
        "uid": "1",
        "creationTimestamp": None,
    }
    outcome(0)
    main_of(expected)["env"][0]["value"] = "c"
    assert {"-             value: c", "+             value: b"} <= set(map(str.strip, outcome(1).splitlines()))  # fmt: skip
    main_of(expected)["env"][0]["value"] = "b"
    pods(expected)["trainer"]["initContainers"].reverse()
    assert "initContainers" in outcome(1)
    expected["metadata"]["name"] = "other"
    assert "has no object with this workload's kind and name" in outcome(1)


START = "overlays: [o.yaml]\ncases:\n  - name: a\n    objects: [w.yaml]\n"
ERRORS = {
    START + "    expects: []": 't.yaml:5: cases[0].expects: unknown field; did you mean "expect"?',
    START: "t.yaml:3: cases[0].expect: this field is required",
    START + "    expect: []": "t.yaml:5: cases[0].expect: the list is empty",
    START + "    expect:\n      - role: head": "t.yaml:6: cases[0].expect[0]: it expects nothing",
    START + "    expect:\n      - has: {}": "t.yaml:6: cases[0].expect[0].has: this expects nothing",
    START + "    expect:\n      - has:\n          mainContainer: {env: []}": "t.yaml:7: cases[0].expect[0].has.mainContainer.env: this expects nothing",
    START + "    expect:\n      - has: {template: {spec: {affinity: null}}}": "name it in `lacks`",
    START + "    expect:\n      - lacks: []": "lacks: this expects nothing",
    START + "    expect:\n      - leftOut:": "t.yaml:6: cases[0].expect[0].leftOut: expected a list, got null",
    START + "    expect:\n      - leftout: []": 'did you mean "leftOut"?',
    START + "    expect:\n      - has:\n          mainContainer:\n            imag: a": 't.yaml:8: cases[0].expect[0].has.mainContainer.imag: unknown field; did you mean "image"?',
    START + "    expect:\n      - has: {nodeSelector: {a: b}}": "it belongs under template.spec",
    START + "    expect:\n      - has: {mainContainer: {env: {A: b}}}": "expected a list, got a map",
    START + "    expect:\n      - lacks: [spec.toleration]": 'did you mean "tolerations"?',
    START + "    expect:\n      - lacks: ['spec.containers[name=*].env']": "a path has no globs",
    START + "    expect: [leftOut: []]\napiVersion: podoverlay.dev/v1alpha1": "t.yaml:6: apiVersion: unknown field",
    START + "    expect:\n      - {refused: true, leftOut: []}": "nothing else can be expected",
    START + "    expect:\n      - {refused: 3}": "expected words of the refusal",
    START + "    expect:\n      - {role: head, equals: w.yaml}": "for a whole workload",
    START.replace("w.yaml", "x/w.yaml") + "    expect: [leftOut: []]": "t.yaml:4: cases[0].objects[0]: there is no x/w.yaml; paths start at",
    START.replace("w.yaml", "w.yml") + "    expect: [leftOut: []]": 'did you mean "w.yaml"?',
    START.replace("w.yaml", "o.yaml") + "    expect: [leftOut: []]": "t.yaml:4: cases[0].objects: no workload is among these objects",
    START.replace("w.yaml", "{kind: Job}") + "    expect: [leftOut: []]": "t.yaml:4: cases[0].objects[0]: this is not a Kubernetes object",
    START.replace("o.yaml", "w.yaml") + "    expect: [leftOut: []]": "t.yaml:1: overlays: no overlay is among these",
    START.replace("overlays", "overlay") + "    expect: [leftOut: []]": 'did you mean "overlays"?',
    "apiVersion: v1\nkind: Namespace": "this is a manifest",
    "- a": "t.yaml:1: expected a map, got a list",
    "# nothing": "t.yaml: holds no test file",
}  # fmt: skip


@pytest.mark.parametrize("text", ERRORS, ids=ERRORS.values())
def test_an_error_names_the_file_the_line_and_the_nearest_word(run, tmp_path, text):
    (tmp_path / "o.yaml").write_text(yaml.safe_dump(pool()))
    (tmp_path / "w.yaml").write_text(yaml.safe_dump(ray_cluster()))
    done = run(text, expect=2)
    assert ERRORS[text] in done.stderr and not done.stdout


def test_the_editor_schema_refuses_slips():
    for file in (ROOT / "examples/fleet/tests").iterdir():
        SCHEMA.validate(yaml.safe_load(file.read_text()))
    for slip in ("leftout: []", "has: {mainContainer: {imag: a}}", "lacks: a", "refused: 3"):
        assert not SCHEMA.is_valid(one_case(slip))


def test_no_value_in_any_place_gives_a_traceback(run):
    choose, sound = random.Random(31), json.dumps(one_case(*HOLDS, {"equals": ray_job()}))
    for _ in range(300):
        file = holder = json.loads(sound)
        key = "cases"
        while holder[key] and isinstance(holder[key], dict | list) and choose.random() < 0.85:
            holder = holder[key]
            key = choose.choice([*holder] if isinstance(holder, dict) else range(len(holder)))
        holder[key] = choose.choice([None, 3, "", "a\0", "[", True, [], {}, [[]], [{}], {"a": [1]}, ["a"]])  # fmt: skip
        assert run(file, expect=None).returncode in (1, 2)


def test_it_names_what_no_case_reaches(run, tmp_path):
    entries = [y(f"names: [{name}], mainContainer: {{tty: true}}") for name in ("head", "trainer", "none")]  # fmt: skip
    (tmp_path / "o.yaml").write_text(yaml.safe_dump_all([overlay(roles=entries), OVERLAYS[2]]))
    other = one_case("leftOut: []", overlays=["o.yaml"], objects=[one_task()])
    (tmp_path / "u.yaml").write_text(yaml.safe_dump(other))
    done = run(one_case("leftOut: []", overlays=["o.yaml"]), "u.yaml", "-o", "json")
    assert json.loads(done.stdout)["unreached"] == [
        "o.yaml:15: PodTemplateOverlay/patch: spec.roles[2]: no case reaches this entry",
        "o.yaml:20: PodTemplateOverlay/elsewhere: no case reaches this overlay",
    ]
    assert done.stderr.count("no case reaches") == 2


def test_cases_do_not_see_each_others_objects(run):
    team = y("apiVersion: v1, kind: Namespace, metadata: {name: default, labels: {a: b}}")
    own = [ray_cluster(), team, env("own")]
    file = one_case("applied: [patch, own]", overlays=[pool(cluster=True, namespaceSelector={"matchLabels": {"a": "b"}})], objects=own)  # fmt: skip
    file["cases"] += one_case("applied: []", objects=[ray_cluster()])["cases"]
    assert "add the Namespace object to the input" in run(file).stderr


def test_a_kind_of_ones_own_comes_from_the_files_objects(run):
    file = one_case("applied: [patch]", overlays=[pool(selector={"kinds": ["Sweep"]})], objects=[sweep()])  # fmt: skip
    run(file | {"objects": [sweep_kind()]})
    file = one_case("applied: []", objects=[sweep_kind(), sweep()])
    assert "move this to the top-level `objects`" in run(file, expect=2).stderr


def test_junit_and_json_keep_a_users_text_as_text(run):
    file = one_case("applied: []", name='<a b="c"> & \x1b')
    file["cases"] += one_case("refused: false")["cases"]
    [suite] = ElementTree.fromstring(run(file, "-o", "junit", expect=1).stdout)
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert [(it.get("name"), len(it)) for it in suite] == [('<a b="c"> & \ufffd', 1), ("it works", 0)]  # fmt: skip
    assert "overlay cluster/site" in suite[0][0].text
    found = json.loads(run(file, "-o", "json", expect=1).stdout)
    assert (found["summary"], found["cases"][0]["name"]) == ({"passed": 1, "failed": 1}, '<a b="c"> & \x1b')  # fmt: skip


def test_the_fleets_tests_pass_and_reach_everything():
    done = podoverlay("test", ROOT / "examples/fleet")
    assert done.stderr == "8 cases: 8 passed, 0 failed\n"
