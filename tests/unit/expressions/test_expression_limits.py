"""No expression takes much memory or time, whatever it reads."""

import base64
import json
import subprocess
import sys
import zlib

import pytest

from podoverlay.errors import InvalidObject
from podoverlay.expressions.program import Program
from tests.support.builders import (
    RECORD,
    ROOT,
    applied,
    computed,
    main_of,
    one_task,
    pool,
    ray_cluster,
    template,
    torchx_job,
    volcano_job,
)
from tests.support.steps import compiled, create

SHOWS = "mainContainer: {args: [$(variables.x)]}"


def under_a_cap(*arguments, expressions=()):
    command = [sys.executable, "-m", "tests.support.random_expressions", *arguments]
    done = subprocess.run(command, input=json.dumps(expressions), capture_output=True, text=True, cwd=ROOT, timeout=120)  # fmt: skip
    assert done.returncode == 0, done.stderr[-2000:]
    return [json.loads(line) for line in done.stdout.splitlines()]


def doubling(start, step, times):
    return f"[{start}]" + f".map(x, {step})" * times


PAGE, BOOK, MANY = "variables.page", "variables.book", "variables.many"
TOO_COSTLY = [
    f"{PAGE}.replace('a', {PAGE}).replace('a', {PAGE})",
    f"{BOOK}.replace('', {BOOK})",
    f"{BOOK}.split('').join({BOOK})",
    f"{MANY}.map(a, {MANY}).map(b, b.join({BOOK}))",
    f"{MANY}.map(a, {MANY}.map(b, {MANY}.map(c, a + b + c)))",
    f"{MANY}.map(a, {BOOK} + {BOOK})",
    f"{BOOK}.split(',').map(a, 1)",
    doubling(PAGE, "x + x", 25),
    doubling(1, "[x, x]", 25),
    doubling(1, "{'a': x, 'b': x}", 25) + " == []",
    doubling(PAGE, "'%s%s'.format([x, x])", 20),
    doubling(PAGE, "strings.quote(x)", 25),
    f"optional.of({PAGE})" + ".optMap(x, x + x)" * 14 + ".value()",
    rf"{PAGE}.matches('\\pL{{100}}')",
    f"{MANY}.all(a, {BOOK}.matches('(ab|,){{1,1000}}c'))",
    f"{MANY}.all(a, {BOOK}.indexOf({PAGE}) < 0)",
    f"dyn({BOOK}.split(',')).reverse().join({BOOK})",
    rf"{PAGE}.matches('([])]\\pL){{100}}')",
]
# The library's own conversion of these crashes the process.
HOLD_AN_OPTIONAL = ["{'a': dyn(optional.of(1))}", "[[dyn(optional.none())]]"]
EVERYDAY = [
    f"{MANY}.map(a, a.startsWith('n1'), {{'name': a, 'value': a + '-' + variables.word}})",
    f"{BOOK}.replace('ab', 'c').size()",
    f"{BOOK}.matches('^[a-z,]+$')",
    f"{MANY}.join(',').split(',').size()",
    "variables.word.matches('^[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}$')",
    "variables.few.all(a, a.matches('^.+@sha256:[a-f0-9]{64}$'))",
    f"{MANY}.join(' ').trim().replace(' ', ',').split(',').exists(a, a.lowerAscii() == 'n1')",
    # Going through the same values again and again must not hold up the estimate.
    f"[{MANY}]" + ".all(a, [a, a, a, a, a, a, a, a]" * 2 + ".size() > 0))",
    "variables.map.map(key, variables.map[key].a.size())",
    "{'a': dyn(optional.of(1))}.limit('cpu')",
]


def test_what_would_grow_without_bound_is_not_started():
    found = under_a_cap(expressions=[*TOO_COSTLY, *HOLD_AN_OPTIONAL, *EVERYDAY])
    failures = {it["text"]: it["failure"] for it in found}
    assert [it for it in TOO_COSTLY if "more than 4,000,000 steps" not in failures[it]] == []
    assert all("optional value" in failures[it] for it in HOLD_AN_OPTIONAL)
    assert {failures[it] for it in EVERYDAY} == {""}


def test_random_expressions_stay_within_their_estimate():
    evaluated = [it for it in under_a_cap("0", "2500") if not it["failure"]]
    assert len(evaluated) > 800
    assert [it for it in evaluated if not it["fits"]] == []


def test_a_type_that_doubles_at_each_step_is_not_checked():
    """The library's type check would take gigabytes for it."""
    assert compiled(computed(SHOWS, x=doubling("[]", "[{x: []}, {[]: x}][0]", 28))).version


def test_an_estimate_can_be_stopped_while_it_goes_through_values():
    choices = "[" + "true ? a : " * 7 + "a]"
    program = Program(f"[role.names].all(a, {choices}.all(a, {choices}.all(a, a[0] == 'a')))")
    checkpoints = []
    program.bounds({"role": {"names": list(map(str, range(2000)))}}, lambda: checkpoints.append(1))
    assert 2000 < len(checkpoints) < 20_000


def message_for(workload, patch):
    result = create(workload, patch, pool(name="other"))
    assert (result.outcomes["patch"].reason, applied(result.obj)) == ("ExpressionFailed", ["other"])
    return result.outcomes["patch"].message


def test_values_that_add_up_leave_the_overlay_out():
    large = one_task(main=f"workingDir: /{'a' * 100_000}")
    assert "larger than 128 KiB" in message_for(large, computed(SHOWS, x="container.workingDir + container.workingDir"))  # fmt: skip
    twice = computed("mainContainer: {args: [$(variables.x), $(variables.x)]}", x="container.workingDir")  # fmt: skip
    assert "would pass the limit of 128 KiB" in message_for(large, twice)
    job = volcano_job(tasks={f"t{n}": template() for n in range(100)}, annotations={"a": "a" * 100_000})  # fmt: skip
    assert "limit of 4 MiB" in message_for(job, computed(SHOWS, x="object.metadata.annotations.a + role.name"))  # fmt: skip


def test_steps_that_add_up_over_the_roles_leave_the_overlay_out():
    job = volcano_job(tasks={f"t{n}": template() for n in range(300)}, annotations={"a": "a" * 100_000})  # fmt: skip
    costly = "object.metadata.annotations.a.upperAscii().lowerAscii().reverse().contains(role.name)"
    assert "limit of 400,000,000 steps" in message_for(job, computed(SHOWS, x=costly))


def test_a_large_job_with_a_value_for_each_task_is_within_the_limits():
    patch = computed("when: \"container.limit('nvidia.com/gpu') > 0\", containerSelector: {when: \"container.name != ''\"}, allContainers: {args: [$(variables.x), $(variables.y)]}", x="role.name + '/' + image(container.image).path", y="template.metadata.labels['torchx.pytorch.org/replica-id']")  # fmt: skip
    assert main_of(create(torchx_job(1024), patch).obj)["args"] == ["server-1023/library/app:1", "1023"]  # fmt: skip


def long_overlay(name, expressions):
    return computed(SHOWS, name, **{f"x{n or ''}": repr(name.ljust(1990)) for n in range(expressions)})  # fmt: skip


def test_an_overlay_and_a_workload_have_room_for_so_much_text():
    with pytest.raises(InvalidObject, match="characters, and the limit is 8192"):
        compiled(long_overlay("a", 5))
    result = create(one_task(), *(long_overlay(name, 4) for name in "abcde"))
    assert applied(result.obj) == list("bcde")
    assert "limit of 32,768 characters" in result.outcomes["a"].message


def test_a_hand_written_record_has_no_more_room():
    contents = [compiled(long_overlay(name, 4)).version.content.body for name in "abcde"]
    overlays = [{"id": f"o{n}", "rollout": "Safe", "content": it} for n, it in enumerate(contents)]
    packed = zlib.compress(json.dumps({"overlays": overlays, "targets": []}).encode())
    workload = ray_cluster(annotations={RECORD: f"3:{base64.b64encode(packed).decode()}"})
    assert "is too large" in create(workload).warnings[0]
