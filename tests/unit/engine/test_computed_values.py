"""Computed values, conditions and container selectors in patches, on a create and over time."""

import pytest

from podoverlay.engine.select.index import OverlayIndex
from podoverlay.expressions.program import Program
from tests.support.builders import (
    HOST_ACCESS,
    RECORD,
    applied,
    computed,
    edited,
    env,
    fresh,
    main_of,
    one_task,
    overlay,
    pod_of,
    pods,
    pool,
    pool_of,
    ray_cluster,
    ray_service,
    template,
    torchx_job,
    volcano_job,
    y,
)
from tests.support.steps import assessed, compiled, create, settled, standing, undone, update

X = "$(variables.x)"


def merged(workload, *overlays, **options):
    result = create(workload, *overlays, **options)
    assert undone(result.obj) == workload
    return result.obj


# The field of the main container, the expression, and what is written.
WRITTEN = [
    (f"workingDir: {X}", "8", "workingDir: '8'"),
    (f"workingDir: /{X}/{X}", "true", "workingDir: /true/true"),
    (f"workingDir: {X}", "3.0 / 2.0", "workingDir: '1.5'"),
    (f"workingDir: {X}0", "math.ceil(9.5)", "workingDir: '100'"),
    (f"tty: {X}", "1 < 2", "tty: true"),
    (f"resources: {{limits: {{cpu: {X}}}}}", "0.5", "resources: {limits: {cpu: '0.5'}}"),
    (f"resources: {{limits: {{memory: {X}Gi}}}}", "4", "resources: {limits: {memory: 4Gi}}"),
    (f"resources: {X}", "{'limits': {'cpu': 2}}", "resources: {limits: {cpu: 2}}"),
    (f"env: {X}", "[{'name': 'A', 'value': dyn(1)}]", "env: [{name: A, value: '1'}]"),
    (f"env: [{{name: A}}, {X}]", "{'name': 'B'}", "env: [{name: A}, {name: B}]"),
    (f"env: [{{name: {X}, value: a}}]", "'N'", "env: [{name: 'N', value: a}]"),
    (f"env: {X}", "[]", ""),
    (f"workingDir: {X}", "container.?name", "workingDir: main"),
    (
        f"resources: {{limits: {X}}}",
        "{?'cpu': container.?args[?0], ?'memory': optional.of(1), 'a': null}",
        "resources: {limits: {memory: 1}}",
    ),
    (f"args: {X}", "[?object.metadata.labels[?'a'], 'b']", "args: [b]"),
    (f"imagePullPolicy: {X}", "'Always'", "imagePullPolicy: Always"),
    (f"args: [${X}, $${X}, $(A)]", "1", f"args: [${X}, $$1, $(A)]"),
]


@pytest.mark.parametrize(("field", "expression", "written"), WRITTEN)
def test_a_value_keeps_its_type_or_takes_the_fields(field, expression, written):
    patch = computed(f"mainContainer: {{{field}}}", x=expression)
    assert main_of(merged(one_task(), patch)) == main_of(one_task(main=written))


@pytest.mark.parametrize("text", [X, "$$(a)", "$(A)", "'\"\\", "a: [b]\n- c # d", "{{ .x }}", "null", "é<&>"])  # fmt: skip
def test_a_computed_value_is_data(text):
    workload = ray_cluster(annotations={"a": text})
    for each in pods(workload).values():
        each["containers"][0]["env"] = [{"name": "A", "value": "own"}]
    patch = computed(f"mainContainer: {{env: [{{name: A, value: {X}}}], args: [-{X}]}}", x="object.metadata.annotations.a")  # fmt: skip
    main = main_of(merged(workload, patch))
    assert (main["env"], main["args"]) == ([{"name": "A", "value": text}], [f"-{text}"])


OWN = (
    "serviceAccountName: own, tolerations: [{key: a}]",
    "args: [own], env: [{name: A, value: own}]",
)
# A patch with a value that is null, and the same without what that takes along.
UNSET = {
    f"template: {{spec: {{serviceAccountName: {X}, hostname: h}}}}": "template: {spec: {hostname: h}}",
    f"template: {{spec: {{tolerations: [{{key: {X}, operator: Exists}}, {{key: b}}]}}}}": "template: {spec: {tolerations: [{key: b}]}}",
    f"mainContainer: {{env: [{{name: A, value: {X}}}], args: [--a, {X}], tty: true}}": "mainContainer: {tty: true}",
    f"template: {{spec: {{containers: [{X}, {{name: b, image: b, workingDir: {X}}}]}}}}": "template: {spec: {containers: [{name: b, image: b}]}}",
    f"mainContainer: {{lifecycle: {{preStop: {{exec: {{command: {X}}}}}}}, tty: true}}": "mainContainer: {tty: true}",
}


@pytest.mark.parametrize("patch", UNSET)
@pytest.mark.parametrize("expression", ["object.metadata.labels[?'a']", "null"])
def test_a_value_that_is_not_there_sets_nothing(patch, expression):
    expected = create(one_task(*OWN), computed(UNSET[patch])).obj
    assert pod_of(merged(one_task(*OWN), computed(patch, x=expression))) == pod_of(expected)


def test_only_a_written_reference_extends_a_variable():
    patch = computed(f"mainContainer: {{env: [{{name: A, value: '{X}:$(A)'}}]}}", x="'$(A)'")
    own = one_task(main="env: [{name: A, value: /own}]")
    assert main_of(merged(own, patch))["env"][0]["value"] == "$(A):/own"
    patch["spec"] |= {"mode": "Default", "priority": 2}
    weaker = [env(name, "A", value, mode="Default", priority=n) for name, value, n in (("b", "/b:$(A)", 1), ("c", "/c", 0))]  # fmt: skip
    assert main_of(merged(one_task(), patch, *weaker))["env"][0]["value"] == "$(A):/b:/c"


def test_without_variables_a_reference_is_text_even_beside_a_condition():
    patch = computed(f"when: 'true', mainContainer: {{args: [{X}]}}")
    assert main_of(merged(one_task(), patch))["args"] == [X]


BAD_VALUES = [
    (f"template: {{metadata: {{labels: {{a: {X}}}}}}}", "'b c'", "labels.a: not a valid label value"),
    (f"mainContainer: {{resources: {{limits: {{a.io/gpu: {X}}}}}}}", "0.5", 'limits["a.io/gpu"]'),
    (f"mainContainer: {{securityContext: {{runAsUser: {X}}}}}", "'1'", "convert it with int()"),
    (f"mainContainer: {{readinessProbe: {{tcpSocket: {{port: {X}}}}}}}", "'80'", "convert it with int()"),
    (f"mainContainer: {{workingDir: /{X}}}", "container.?workingDir", "variables.x is null"),
    (f"mainContainer: {{imagePullPolicy: {X}}}", "'always'", 'did you mean "Always"'),
    (f"mainContainer: {{resources: {X}}}", "{'limts': {}}", 'did you mean "limits"'),
    (f"mainContainer: {{resources: {X}}}", "{'$patch': 'delete'}", "directives"),
    (f"mainContainer: {{env: [{{name: A}}, {{name: {X}}}]}}", "'A'", "an earlier entry has the same name"),
    (f"mainContainer: {{workingDir: /{X}}}", "[1]", "variables.x is a list, which can't be part of a text"),
    (f"mode: Default, mainContainer: {{image: {X}}}", "[1]", "expected a string"),
    (f"template: {{spec: {{tolerations: [{{key: a, operator: {X}, value: b}}]}}}}", "'Exists'", "takes no value"),
]  # fmt: skip


@pytest.mark.parametrize(("patch", "expression", "words"), BAD_VALUES)
def test_a_value_that_could_not_be_written_leaves_the_overlay_out(patch, expression, words):
    result = create(one_task(), computed(patch, x=expression), pool(name="other"))
    state, reason, message = result.outcomes["patch"]
    assert (state, reason, words in message) == ("skipped", "ExpressionFailed", True), message
    assert applied(result.obj) == ["other"]


@pytest.mark.parametrize("mounts", [f"[{{name: {X}, mountPath: /a}}]", "$(variables.all)", "[$(variables.one)]"])  # fmt: skip
def test_a_value_that_breaks_the_pod_only_once_merged_is_blamed(mounts):
    patch = computed(f"mainContainer: {{tty: true, volumeMounts: {mounts}}}", x="'v'", one="{'name': 'v', 'mountPath': '/a'}", all="[variables.one]")  # fmt: skip
    _, reason, message = create(one_task(), patch).outcomes["patch"]
    assert (reason, "(from its spec.mainContainer.volumeMounts" in message) == ("WouldBreak", True)


GRANTS = [
    (f"mainContainer: {{securityContext: {{privileged: {X}}}}}", "true"),
    (f"allContainers: {{securityContext: {X}}}", "{'capabilities': {'add': ['NET_ADMIN']}}"),
    (f"template: {{spec: {{volumes: [{X}]}}}}", "{'name': dyn('v'), 'hostPath': dyn({'path': '/'})}"),
    (f"template: {{spec: {X}}}", "{'hostPID': true}"),
]  # fmt: skip


@pytest.mark.parametrize(("patch", "expression"), GRANTS)
def test_computed_host_access_needs_the_label(patch, expression):
    def outcome(labels, cluster=False):
        manifest = computed(patch, cluster=cluster, x=expression)
        return next(iter(create(one_task(), manifest, labels=labels).outcomes.values()))

    assert outcome(HOST_ACCESS).state == outcome({}, cluster=True).state == "applied"
    assert outcome({}).reason == "ExpressionFailed"
    assert "podoverlay.dev/host-access=allowed" in outcome({}).message


def test_once_the_label_goes_computed_host_access_is_undone_and_reaches_no_new_role():
    patch = computed(GRANTS[0][0], x="true")
    stored = create(ray_cluster(), patch).obj
    assert settled(stored, patch, labels={}) == ray_cluster()
    patch["spec"]["rollout"] = "OnCreate"
    grown = update(ray_cluster(workers={"small": template(), "new": template()}), stored, patch, labels={}).obj  # fmt: skip
    assert ["securityContext" in it["containers"][0] for it in pods(grown).values()] == [True, True, False]  # fmt: skip


CROWD = one_task("containers: [{name: app, image: a}, {name: log, image: b}], initContainers: [{name: fetch, image: b}, {name: logs, image: a, restartPolicy: Always}]")  # fmt: skip
SELECTED = {
    "types: [Regular]": "app log",
    "types: [Init]": "fetch",
    "types: [Sidecar, Init]": "fetch logs",
    "names: [log*]": "log logs",
    "names: [log*], types: [Sidecar]": "logs",
    "when: container.image == 'b'": "log fetch",
    "names: [none]": "",
}


@pytest.mark.parametrize("selector", SELECTED)
def test_a_container_selector_narrows_all_containers_and_their_removals(selector):
    workload = fresh(CROWD)
    for each in (*pod_of(workload)["containers"], *pod_of(workload)["initContainers"]):
        each["workingDir"] = "/own"
    patch = computed(f"containerSelector: {{{selector}}}, allContainers: {{tty: true}}, remove: [allContainers.workingDir], mainContainer: {{stdin: true}}")  # fmt: skip
    pod = pod_of(merged(workload, patch))
    everyone = [*pod["containers"], *pod["initContainers"]]
    assert [it["name"] for it in everyone if it.get("tty")] == SELECTED[selector].split()
    assert all(("tty" in it) != ("workingDir" in it) for it in everyone)
    assert pod["containers"][0]["stdin"]


def test_container_is_the_one_being_patched_and_elsewhere_the_main_one():
    patch = computed(f"allContainers: {{args: [{X}]}}, template: {{spec: {{hostname: {X}, containers: [{{name: log, workingDir: /{X}}}, {{name: new, image: {X}}}]}}}}", x="container.name")  # fmt: skip
    pod = pod_of(merged(CROWD, patch))
    assert [it.get("args") for it in pod["containers"]] == [["app"], ["log"], None]
    assert (pod["hostname"], pod["containers"][1]["workingDir"], pod["containers"][2]["image"]) == ("app", "/log", "app")  # fmt: skip


@pytest.mark.parametrize("mode", ["Override", "Default"])
def test_only_the_init_containers_that_the_patch_adds_go_first(mode):
    first = computed(f"mode: {mode}, initContainersFirst: true, template: {{spec: {{initContainers: [{{name: a, image: a}}, {{name: logs, tty: true}}, {{name: b, image: b}}]}}}}")  # fmt: skip
    last = computed("template: {spec: {initContainers: [{name: z, image: z}]}}", "last")
    names = [it["name"] for it in pod_of(merged(CROWD, first, last))["initContainers"]]
    assert names == ["a", "b", "fetch", "logs", "z"]


def test_a_condition_on_the_spec_holds_for_its_roles_entries_too():
    patch = computed("when: role.name != 'head', roles: [{when: \"role.name != 'a'\", template: {spec: {hostname: h}}}]")  # fmt: skip
    workload = ray_cluster(workers={"a": template(), "b": template()})
    assert ["hostname" in it for it in pods(merged(workload, patch)).values()] == [False, False, True]  # fmt: skip
    assert create(ray_cluster(workers={"a": template()}), patch).outcomes == {}


def test_a_condition_is_not_judged_for_a_role_that_the_patch_would_not_reach():
    patch = computed("when: container.args.size() > 0, roles: [{names: [worker], mainContainer: {tty: true}}]")  # fmt: skip
    workload = edited(ray_cluster(), lambda it: main_of(it).update(args=["a"]))
    assert main_of(merged(workload, patch))["tty"]


def test_an_overlay_is_compiled_once_and_replicas_share_an_evaluation(monkeypatch):
    index = OverlayIndex(
        [compiled(computed(f"allContainers: {{args: [{X}]}}", x="container.image"))]
    )
    calls, evaluate = [], Program.evaluate
    monkeypatch.setattr("podoverlay.expressions.program.compiled", None)
    monkeypatch.setattr(Program, "evaluate", lambda *args: calls.append(1) or evaluate(*args))
    stored = create(torchx_job(50), index=index).obj
    assert (main_of(stored)["args"], len(calls)) == (["app:1"], 1)
    assert settled(stored, index=index) == stored


TIER = computed(f"template: {{spec: {{nodeSelector: {{pool: {X}}}}}}}, allContainers: {{image: $(variables.image)}}", x="namespaceObject.metadata.labels.tier", image="'mirror/' + container.image")  # fmt: skip
GOLD, SILVER = {"labels": {"tier": "gold"}}, {"labels": {"tier": "silver"}}


def test_a_changed_label_moves_a_workload_as_rollout_allows():
    cluster, service = (create(it, TIER, **GOLD).obj for it in (ray_cluster(), ray_service()))
    assert standing(cluster, TIER, **SILVER) == {"patch": ("pending", "")}
    assert pool_of(settled(cluster, TIER, **SILVER)) == "silver"
    assert standing(service, TIER, **SILVER) == {"patch": ("held", "WouldRestart")}
    assert update(ray_service(), service, TIER, **SILVER).obj == service
    assert standing(service, TIER, **GOLD) == {"patch": ("applied", "")}


def test_a_label_that_nothing_reads_changes_no_record():
    stored = create(ray_cluster(labels={"a": "b"}), TIER, labels={"tier": "gold", "c": "d"}).obj
    assert stored["metadata"]["annotations"][RECORD] == create(ray_cluster(), TIER, **GOLD).obj["metadata"]["annotations"][RECORD]  # fmt: skip


@pytest.mark.parametrize("exists", [True, False])
def test_the_authors_new_image_and_new_role_are_computed_afresh_from_the_held_labels(exists):
    patch = TIER | {"spec": TIER["spec"] | {"rollout": "OnCreate"}}
    stored, live = create(ray_cluster(), patch, **GOLD).obj, [patch] * exists
    git = ray_cluster(workers={"small": template(), "new": template(hostname="new")})
    pods(git)["worker/small"]["containers"][0]["image"] = "app:2"
    after = pods(update(git, stored, *live, **SILVER).obj).values()
    assert [it["containers"][0]["image"] for it in after] == ["mirror/app:1", "mirror/app:2", "mirror/app:1"]  # fmt: skip
    assert {it["nodeSelector"]["pool"] for it in after} == {"gold"}


def test_an_image_that_only_now_needs_the_mirror_gets_it():
    patch = computed(f"containerSelector: {{when: \"container.image == 'hub'\"}}, allContainers: {{image: {X}}}", x="'mirror/hub'")  # fmt: skip
    stored = create(ray_cluster(), patch).obj
    sent = edited(stored, lambda it: main_of(it).update(image="hub"))
    assert main_of(update(sent, stored, patch).obj)["image"] == "mirror/hub"


def test_a_label_that_goes_takes_the_overlay_out_as_rollout_allows():
    patch = computed(f"template: {{spec: {{nodeSelector: {{pool: {X}}}}}}}", x="namespaceObject.metadata.labels.tier")  # fmt: skip
    cluster, service = (create(it, patch, **GOLD).obj for it in (ray_cluster(), ray_service()))
    assert settled(cluster, patch) == ray_cluster()
    assert standing(ray_cluster(), patch) == {"patch": ("skipped", "ExpressionFailed")}
    assert standing(service, patch) == {"patch": ("held", "WouldRestart")}


def test_a_role_on_which_it_now_fails_loses_it_and_the_held_ones_keep_it():
    patch = computed(f"rollout: OnCreate, mainContainer: {{workingDir: /{X}}}", x="container.image.split(':')[1]")  # fmt: skip
    stored = create(ray_cluster(), patch).obj
    result = update(edited(stored, lambda it: main_of(it).update(image="app")), stored, patch)
    assert [it["containers"][0].get("workingDir") for it in pods(result.obj).values()] == ["/1", None]  # fmt: skip
    assert "overlay patch is left out: on worker/small, variables.x" in " ".join(result.warnings)


def test_a_dry_run_says_what_it_would_compute_or_why_it_could_not():
    def message(expression):
        patch = computed(f"dryRun: true, template: {{spec: {{hostname: {X}}}}}", x=expression)
        return create(one_task(), patch).outcomes["patch"].message

    assert message("role.name") == "would change spec.hostname on trainer"
    assert message("container.args").startswith("would be left out: on trainer, variables.x")


def test_a_computed_value_that_loses_is_a_conflict():
    patches = computed(f"allContainers: {{workingDir: /{X}}}", x="container.name"), overlay("z", **y("mainContainer: {workingDir: /z}"))  # fmt: skip
    found = assessed(create(one_task(), *patches).obj, *patches)
    assert found.conflicts == {"patch": "loses mainContainer.workingDir to overlay z"}


def test_fragments_that_differ_only_in_order_get_their_own_values():
    for fields in (["image", "workingDir"], ["workingDir", "image"]):
        text = ", ".join(f"{field}: $(variables.{field})" for field in fields)
        patch = computed(f"mainContainer: {{{text}}}", **dict(zip(fields, ("'a'", "'b'"), strict=True)))  # fmt: skip
        assert [main_of(merged(one_task(), patch))[field] for field in fields] == ["a", "b"]


def test_one_overlays_computed_text_does_not_stop_anothers_extension():
    note = computed(f"mainContainer: {{env: [{{name: NOTE, value: {X}}}]}}", "a", x="'/efa:$(LD)'")
    own = one_task(main="env: [{name: LD, value: /app}]")
    assert main_of(merged(own, note, env("b", "LD", "/efa:$(LD)")))["env"][0]["value"] == "/efa:/app"  # fmt: skip


def test_new_inputs_that_change_no_template_cause_no_write():
    patch = computed(f"when: \"object.metadata.annotations.exists(key, key == 'a')\", mainContainer: {{workingDir: /{X}}}", x="role.name")  # fmt: skip
    stored = create(ray_cluster(annotations={"a": "1"}), patch, labels={}).obj
    stored["metadata"]["annotations"]["stamp"] = "2"
    found = assessed(stored, patch, labels=HOST_ACCESS)
    assert (found.intent, found.outcomes["patch"].state) == (None, "applied")


def test_a_held_role_gets_the_overlay_back_once_its_author_mends_it():
    patch = computed(f"rollout: OnCreate, mainContainer: {{workingDir: /{X}}}", x="container.image.split(':')[1]")  # fmt: skip
    stored = create(ray_cluster(), patch).obj
    broken = update(edited(stored, lambda it: main_of(it).update(image="app")), stored, patch).obj
    mended = update(edited(broken, lambda it: main_of(it).update(image="app:2")), broken, patch).obj
    assert (main_of(mended)["workingDir"], standing(mended, patch)) == ("/2", {"patch": ("applied", "")})  # fmt: skip


def test_a_condition_that_the_authors_new_image_makes_true_is_not_held_for_image_skew():
    patch = computed(f"when: \"container.image == 'hub'\", mainContainer: {{image: {X}}}", x="'mirror/hub'")  # fmt: skip
    stored = create(ray_cluster(), patch).obj
    sent = edited(stored, lambda it: main_of(it).update(image="hub"))
    assert main_of(update(sent, stored, patch).obj)["image"] == "mirror/hub"
    assert standing(sent, patch) == {"patch": ("held", "ImageSkew")}


SECRET = "object.metadata.labels.secret"
IN_A_VALUE = "template: {spec: {hostname: $(variables.x)}}"


@pytest.mark.parametrize(
    ("patch", "expression"),
    [
        *((IN_A_VALUE, it) for it in (f"{{'a': 'b'}}[{SECRET}]", f"{{1: 'b'}}[int({SECRET})]", f"['a'][int({SECRET})]")),
        *((IN_A_VALUE, f"string({it})") for it in (f"'a'.matches('(' + {SECRET})", f"'a'.indexOf('a', int({SECRET}))", f"math.bitShiftLeft(1, -int({SECRET}))")),
        ("template: {metadata: {labels: $(variables.x)}}", f"{{'no key ' + {SECRET}: 'a'}}"),
        ("template: {spec: $(variables.x)}", f"{{{SECRET}: 'a'}}"),
        ("mainContainer: {ports: $(variables.x)}", f"[1, 2].map(n, {{'containerPort': dyn(n), 'name': dyn('p' + {SECRET})}})"),
    ],
)  # fmt: skip
def test_a_failure_repeats_nothing_that_was_read(patch, expression):
    result = create(volcano_job(labels={"secret": "424242"}), computed(patch, x=expression))
    assert result.outcomes["patch"].reason == "ExpressionFailed"
    assert "4242" not in f"{result.outcomes}{result.warnings}"
