"""What an expression sees, and what it is refused or fails with."""

import pytest

from podoverlay.errors import InvalidObject
from podoverlay.expressions.functions import image
from tests.support.builders import (
    SKIP,
    computed,
    main_of,
    one_task,
    overlay,
    ray_cluster,
    ray_job,
    redis_cleanup,
    torchx_job,
    y,
)
from tests.support.steps import compiled, create

SHOWS = "mainContainer: {args: [$(variables.x)]}"


def value_of(expression, workload=None, **options):
    result = create(workload or one_task(), computed(SHOWS, x=f"'%s'.format([{expression}])"), **options)  # fmt: skip
    assert not result.warnings
    return main_of(result.obj)["args"][0]


def failure_of(expression, workload=None):
    result = create(workload or one_task(), computed(SHOWS, x=expression))
    assert result.outcomes["patch"][:2] == ("skipped", "ExpressionFailed")
    assert result.obj == (workload or one_task())
    return result.outcomes["patch"].message


def refusal_of(manifest):
    with pytest.raises(InvalidObject) as refusal:
        compiled(manifest)
    return str(refusal.value)


SIZED = one_task(main="resources: {limits: {cpu: 7500m, memory: 1024Mi, a.io/gpu: 2}, requests: {cpu: 100m}}, ports: [{containerPort: 1}], tty: false, securityContext: {}")  # fmt: skip
SEEN = {
    "object.kind + ' ' + object.metadata.namespace + ' ' + object.metadata.name": "VolcanoJob default train",
    "[object.metadata.labels, object.metadata.annotations, template.metadata]": "[{}, {}, {annotations: {}, labels: {}}]",
    "[namespaceObject.metadata.name, namespaceObject.metadata.annotations]": "[default, {}]",
    "[container.limit('cpu'), container.request('cpu')]": "[8, 1]",
    "[container.limit('memory'), container.request('a.io/gpu'), container.limit('x')]": "[1073741824, 2, 0]",
    "template.spec.containers.map(c, c.request('a.io/' + 'gpu'))": "[2]",
    "container.resources.limits": "{a.io/gpu: 2, cpu: 7500m, memory: 1Gi}",
    "[container.ports[0].protocol, has(container.tty), has(container.securityContext)]": "[TCP, false, false]",
    "[container.resources.?limits.?x.hasValue(), container.?securityContext.?runAsUser.orValue(1)]": "[false, 1]",
    "[math.greatest(1, 2), 'a,b'.split(',').join('-'), duration('1h').getSeconds()]": "[2, a-b, 3600]",
    "{'h': 1, 'g': 1, 'a': 1, 'f': 1, 'b': 1, 'e': 1}.map(key, key).join()": "abefgh",
    "container.resources.limits.filter(key, true)": "[a.io/gpu, cpu, memory]",
}


@pytest.mark.parametrize("expression", SEEN)
def test_it_sees(expression):
    assert value_of(expression, SIZED) == SEEN[expression]


@pytest.mark.parametrize(
    ("workload", "names"),
    [(ray_cluster(), "[small, [worker, small]]"), (ray_cluster(workers={}), "[head, [head]]"), (torchx_job(1), "[server-0, [server-0, server]]")],
)  # fmt: skip
def test_a_role_has_a_name_of_its_own(workload, names):
    assert value_of("[role.name, role.names]", workload) == names


def test_it_sees_the_name_that_selectors_see_and_none_of_our_annotations():
    workload = ray_cluster(annotations={"a": "b", SKIP: "x", "kubectl.kubernetes.io/last-applied-configuration": "{}"})  # fmt: skip
    workload["metadata"]["generateName"] = "run-"
    result = create(workload, computed(SHOWS, x="object.metadata.name"))
    assert main_of(result.obj)["args"] == ["run-"]
    assert ["generateName, which is not unique" in it for it in result.warnings] == [True]
    assert value_of("object.metadata.annotations", workload) == "{a: b}"
    assert value_of("namespaceObject.metadata.annotations.a", namespace_annotations={"a": "c"}) == "c"  # fmt: skip


def test_a_task_sees_its_own_pod_and_the_workload_that_selectors_see():
    entry = y(SHOWS) | {"tasks": ["gc", "autoscaler"], "when": "object.metadata.labels.team == 'rl'"}  # fmt: skip
    patch = computed("", x="object.kind + ' ' + role.name + ' ' + container.name")
    patch["spec"]["auxiliary"] = [entry]
    cluster = ray_cluster(labels={"team": "rl"}, enableInTreeAutoscaling=True)
    assert main_of(create(redis_cleanup(cluster), patch, owner=cluster).obj)["args"] == ["RayCluster gc main"]  # fmt: skip
    options = create(cluster, patch).obj["spec"]["autoscalerOptions"]
    assert options == {"args": ["RayCluster autoscaler autoscaler"]}
    assert not create(ray_job(labels={"team": "other"}), patch).outcomes


SPELLINGS = [
    "resources: {limits: {cpu: 1, memory: 2Gi}}, ports: [{containerPort: 1}]",
    "resources: {limits: {cpu: 1000m, memory: 2147483648}, requests: {}}, ports: [{containerPort: 1, protocol: TCP}], tty: false, workingDir: '', env: []",
]


@pytest.mark.parametrize("expression", ["container", "template", "container.resources.?requests.hasValue()", "container.resources.limits.memory"])  # fmt: skip
def test_spelling_changes_no_result(expression):
    assert len({value_of(expression, one_task(main=text)) for text in SPELLINGS}) == 1


@pytest.mark.parametrize(
    ("reference", "parts"),
    {
        "busybox": "docker.io|library/busybox|latest||library/busybox:latest",
        "rayproject/ray:2.52.0": "docker.io|rayproject/ray|2.52.0||rayproject/ray:2.52.0",
        "index.docker.io/busybox:1@sha256:ab": "docker.io|library/busybox|1|sha256:ab|library/busybox:1@sha256:ab",
        "localhost:5000/a/b@sha256:ab": "localhost:5000|a/b||sha256:ab|a/b@sha256:ab",
        "localhost/a:1": "localhost|a|1||a:1",
        "nvcr.io/nvidia/pytorch:25.01": "nvcr.io|nvidia/pytorch|25.01||nvidia/pytorch:25.01",
        "my.image:1": "docker.io|library/my.image|1||library/my.image:1",
    }.items(),
)
def test_image(reference, parts):
    assert "|".join(image(reference).values()) == parts


DOES_NOT_COMPILE = {
    "contianer.image": 'line 1, column 1: unknown name "contianer"; did you mean "container"?',
    "1 > 0 &&\n  container.imge == ''": 'line 2, column 13: container has no field "imge"; did you mean "image"?',
    "container.?imge.orValue('')": 'column 12: container has no field "imge"',
    "template.spec.containers.exists(c, has(c.imge))": 'has no field "imge"; did you mean "image"?',
    "object.spec.replicas": 'object has no field "spec"; expected one of kind, metadata',
    "image(container.image).regstry": 'did you mean "registry"?',
    "container.limits('cpu')": 'column 11: unknown function "limits"; did you mean "limit"?',
    "ceil(1.5)": 'did you mean "math.ceil"?',
    "container.limit()": "limit has the wrong number of arguments",
    "variables.frist": 'column 11: there is no variable "frist"; did you mean "first"?',
    "variables.last": 'variable "last" must be listed before the one that uses it',
    "variables.x": 'variable "x" must be listed before',
    "variables['first']": "a variable is written as variables.NAME",
    "variables.first + 'Gi'": "column 17: `+` does not take (int, string); convert with string() or int()",
    "['a'].contains('a')": "`contains` does not take (list(string), string); write VALUE in LIST",
    "1 +* 2": "line 1, column 4: syntax error",
    "[container.?args]": "a list or map holds an optional value; end that with .orValue(…)",
    "first > 0": 'did you mean "variables.first"?',
    "$(variables.first) > 0": "write variables.NAME with no $( ) around it",
    "true and false": "write &&, || and !",
    "object.metadata.labels.cost-centre": "as labels['a-b']",
    "has(object.metadata.labels['a/b'])": "write 'KEY' in MAP",
    "namespace.metadata.name": "the namespace is namespaceObject",
    "max(1, 2)": "math.greatest",
    " ": "the expression is empty",
    "[" * 40 + "]" * 40: "nested too deep",
    "1+" * 1024 + "1": "2049 characters, and the limit is 2048",
    "timestamp(0).getHours('UTC')": "getHours is not offered with a time zone",
    "[1].sort()": 'unknown function "sort"',
    "google.protobuf.Int32Value{value: 1}": "write a map as",
    "'a'.matches(string(1))": "cannot estimate the cost of matches()",
}


@pytest.mark.parametrize("expression", DOES_NOT_COMPILE, ids=lambda text: text[:40])
def test_it_does_not_compile(expression):
    message = refusal_of(computed(SHOWS, first="1", x=expression, last="1"))
    assert message.startswith("spec.variables[1].expression: ")
    assert DOES_NOT_COMPILE[expression] in message


X = "variables: [{name: team, expression: '1'}]"
TTY = "mainContainer: {tty: true}"
REFUSED = {
    f"when: '1', {TTY}": "spec.when: a condition must give true or false, and this gives type int",
    f"when: true, {TTY}": "spec.when: expected a string, got a boolean; put it in quotes",
    f"roles: [{{when: rol.name, {TTY}}}]": 'spec.roles[0].when: line 1, column 1: unknown name "rol"',
    f"auxiliary: [{{tasks: [gc], containerSelector: {{when: x}}, {TTY}}}]": "spec.auxiliary[0].containerSelector.when: line 1",
    f"containerSelector: {{types: [init]}}, {TTY}": 'did you mean "Init"?',
    f"roles: [{{{X}, {TTY}}}]": "spec.roles[0].variables: unknown field; it belongs directly under spec",
    f"variables: [{{name: a-b, expression: '1'}}], {TTY}": "spec.variables[0].name: needs a name of",
    f"variables: [{{name: a, expression: '1'}}, {{name: a, expression: '2'}}], {TTY}": "an earlier variable has this name",
    f"{X}, mainContainer: {{args: [a, /$(variables.taem)]}}": 'spec.mainContainer.args[1]: there is no variable "taem"; did you mean "team"?',
    f"{X}, mainContainer: {{args: [$(variables.team.a)]}}": "a reference takes only a name",
    f"variables: {{a: role.name}}, {TTY}": "entries such as {name: team",
    f"{X}, mainContainer: {{tty: a$(variables.team)}}": "must be its whole value",
    f"{X}, template: {{spec: {{nodeSelector: {{$(variables.team): a}}}}}}": "a key can't hold a variable",
    f"{X}, remove: ['spec.volumes[name=$(variables.team)]']": "a path can't hold a variable",
    f"{X}, template: {{spec: {{volumes: [{{name: a_b, secret: {{secretName: $(variables.team)}}}}]}}}}": "volumes[0].name",
    "mainContainer: {tty: $(variables.team)}": "expected true or false",
}


@pytest.mark.parametrize("spec", REFUSED)
def test_the_overlay_is_refused(spec):
    assert REFUSED[spec] in refusal_of(overlay(**y(spec)))


WARNED = {
    f"{X}, {TTY}": "spec.variables[0]: nothing uses this variable",
    "mainContainer: {args: [$(variables.x)]}": "this overlay has no `variables`",
    "mainContainer: {args: [$(role.name)]}": "args[0]: this is written as it is; only $(variables.NAME)",
    "mainContainer: {args: ['${variables.x}']}": "this is written as it is",
    f"containerSelector: {{types: [Init]}}, {TTY}": "spec.containerSelector: has no effect",
    f"initContainersFirst: true, {TTY}": "spec.initContainersFirst: has no effect",
}


@pytest.mark.parametrize("spec", WARNED)
def test_a_part_that_does_nothing_warns(spec):
    [warning] = compiled(overlay(**y(spec))).warnings
    assert WARNED[spec] in str(warning)


FAILS = {
    "object.metadata.labels['cost-centre']": "on trainer, variables.x (`object.metadata.labels['cost-centre']`) failed: object.metadata.labels has no key \"cost-centre\"; for a default, write object.metadata.labels[?'cost-centre'].orValue('')",
    "container.args[0]": "for a default, write container.?args.orValue([])",
    "container.resources.limits['a.io/b']": "write container.?resources.?limits[?'a.io/b'].orValue(''), or for a number container.limit('a.io/b')",
    "template.spec.containers.map(c, c.workingDir)": 'there is no key "workingDir"; for a default, write .?workingDir.orValue(…)',
    "template.spec.hostNetwork": "write template.spec.?hostNetwork.orValue(false)",
    "role.names.contains('a')": "`contains` does not take (list, string); write VALUE in LIST",
    "dyn(container.limit('cpu')) * 0.8": "convert with double() or int()",
    "container.name + 1": "`+` does not take (string, int)",
    "1 / container.limit('cpu')": "divide by zero",
    "1.0 / 0.0": "not finite",
    "duration('1h')": "it gives a duration",
    "{1: 2}": "keys are not strings",
    "image('').tag": "no name of an image",
    "[dyn(container.?args)]": "holds an optional value",
}


@pytest.mark.parametrize("expression", FAILS)
def test_it_fails_and_the_overlay_is_left_out(expression):
    assert FAILS[expression] in failure_of(expression)


@pytest.mark.parametrize("expression", list(FAILS)[:2])
def test_the_default_that_a_failure_shows_works(expression):
    assert value_of(failure_of(expression).partition("for a default, write ")[2]) in ("", "[]")


def test_text_that_the_library_would_cut_short_is_not_evaluated():
    assert "NUL" in failure_of("container.image", one_task(main=r'image: "a\0b"'))
    assert value_of("container.image", one_task(main=r"image: 'a\u0000b'")) == r"a\u0000b"


def test_a_variable_fails_only_where_it_is_used():
    def outcome(x):
        patch = computed(SHOWS, cost="object.metadata.labels.cost", x=x, idle="1 / 0")
        return create(one_task(), patch).outcomes["patch"]

    assert outcome("has(object.metadata.labels.cost) ? variables.cost : 'none'").state == "applied"
    assert outcome("variables.cost + 'a'").message.startswith("on trainer, variables.cost (`")


def test_a_condition_that_gives_no_boolean_fails():
    outcome = create(one_task(), computed(f"when: role.name, {TTY}")).outcomes["patch"]
    assert outcome.message == "on trainer, spec.when (`role.name`) gives neither true nor false"
