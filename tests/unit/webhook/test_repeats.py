"""A replica that has seen like requests answers as one that has seen none."""

from functools import partial
from types import SimpleNamespace

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from podoverlay.engine import Requester, seen_values
from podoverlay.names import PATCH
from podoverlay.webhook import repeats
from podoverlay.webhook.mutation import _run_engine
from podoverlay.webhook.repeats import RepeatedRequests, Request
from podoverlay.webhook.review import parse_review
from tests.support.builders import (
    INLINE_PATCHES,
    as_workload,
    edited,
    fresh,
    main_of,
    overlay,
    pods,
    pool,
    ray_cluster,
    template,
    y,
)
from tests.support.steps import context, create
from tests.support.strategies import SEEDED, overlay_sets, workloads

NOW = 1_800_000_000


class WarmReplica:
    def __init__(self, overlays, room=2**23, **options):
        self.context = context(overlays, requester=Requester(field_manager="git"), now=NOW, **options)  # fmt: skip
        self.repeats, self.hits = RepeatedRequests(room), 0

    def run(self, review):
        return _run_engine(review, as_workload(review.obj), None, self.context)

    def check(self, obj, old=None):
        """Sends a request, whose answer must be the engine's."""
        request = {"uid": "1", "operation": "UPDATE" if old else "CREATE", "object": obj, "oldObject": old}  # fmt: skip
        review = parse_review(orjson.dumps({"request": request | {"options": {"fieldManager": "git"}}}))  # fmt: skip
        workload = as_workload(review.obj)
        request = Request(review, workload, "", NOW if old else None)
        cold, result = self.run(review)
        if warm := self.repeats.answer(request):
            self.hits += 1
            assert warm == cold
        else:
            find_seen = partial(seen_values, workload, result, self.context)
            self.repeats.note(request, cold, find_seen, lambda it: self.run(it)[0])
        assert (review.obj, review.old) == (obj, old or {}), "a placeholder stayed in the request"
        return fresh(result.obj)


def like(workload, name, words):
    """The workload under another name, with these words for its variables and arguments."""
    words, copy = iter(words * 50), fresh(workload)
    copy["metadata"] |= {"name": name, "uid": f"uid-{name}"}
    for container in (it for pod in pods(copy).values() for it in pod["containers"]):
        for variable in container.get("env", ()):
            if "value" in variable and "$(" not in variable["value"]:
                variable["value"] = next(words)
        if "args" in container:
            container["args"] = [next(words) for _ in container["args"]]
    return copy


def from_git(manifest, stored):
    return stored | {"spec": manifest["spec"]}


# Overlays write x and z, so those must not pass for any other word.
WORDS = st.lists(st.sampled_from(["x", "z", "a", 'q"\\\n', "é<"]), min_size=1, max_size=2)


@settings(SEEDED, max_examples=120)
@given(workloads, overlay_sets, st.lists(WORDS, min_size=3, max_size=3))
def test_a_warm_replica_answers_as_a_cold_one(workload, overlays, runs):
    replica = WarmReplica(overlays)
    for number, words in enumerate([*(["1", "2"], ["3", "4"], ["5"], ["6"]), *runs, *runs]):
        stored = replica.check(manifest := like(workload, f"run-{number}", words))
        replica.check(from_git(manifest, stored), stored)
        replica.check(stored, stored)


def worker(**main):
    pod = template()
    pod["spec"]["containers"][0] |= main
    return ray_cluster(workers={"small": pod})


SWEEP = worker(env=[{"name": "RATE", "value": "0"}], args=["0"])


THREADS = y("variables: [{name: v, expression: \"container.limit('cpu')\"}], mainContainer: {env: [{name: THREADS, value: $(variables.v)}]}")  # fmt: skip


@pytest.mark.parametrize(
    "patch",
    [pool(), overlay(**THREADS), pool(selector={"names": ["other-*"]})],
    ids=["constant", "computed", "for another name"],
)
def test_from_the_third_on_the_runs_of_a_sweep_need_no_engine(patch):
    replica = WarmReplica([patch])
    for number in range(10):
        stored = replica.check(manifest := like(SWEEP, f"run-{number}", [f"0.{number}", f"s{number}"]))  # fmt: skip
        replica.check(from_git(manifest, stored), stored)
    assert replica.hits == 2 * 8


@pytest.mark.parametrize(
    "spec",
    [
        "selector: {names: [odd]}, mainContainer: {tty: true}",
        "percent: 50, mainContainer: {tty: true}",
        "when: \"object.metadata.name == 'odd'\", mainContainer: {tty: true}",
        "mainContainer: {env: [{name: RATE, value: odd}]}",
        "mainContainer: {args: [odd]}",
        "variables: [{name: v, expression: \"'RA' + 'TE'\"}], mainContainer: {env: [{name: $(variables.v), value: odd}]}",
        "variables: [{name: v, expression: \"[{'name': 'RA' + 'TE', 'value': 'odd'}]\"}], mainContainer: {env: $(variables.v)}",
        "when: \"container.?env.orValue([]).exists(e, e.value == 'odd')\", mainContainer: {tty: true}",
        "when: \"'odd' in original.container.?args.orValue([])\", mainContainer: {tty: true}",
        "when: \"template.spec.containers.exists(c, 'odd' in c.?args.orValue([]))\", mainContainer: {tty: true}",
        "remove: ['mainContainer.env[value=odd]']",
    ],
)  # fmt: skip
def test_a_value_that_an_overlay_sees_has_an_answer_of_its_own(spec):
    replica = WarmReplica([overlay(**y(spec))])
    for word in ("a", "b", "c", "odd", "d", "odd", "odd", "e"):
        replica.check(like(SWEEP, word, [word]))
    assert replica.hits


@pytest.mark.parametrize("glob", ["odd", "*", "[0-9]*", "*x", "[!o]*"])
def test_a_glob_may_match_a_name_or_its_placeholder(glob):
    replica = WarmReplica([pool(selector={"names": [glob]})])
    for name in ("odd", "odd", "odd", "a", "b", "c", "odd", "1x", "1x", "1x", "d", "2x"):
        replica.check(like(SWEEP, name, ["1"]))


def test_so_has_one_that_an_inline_patch_sees():
    replica = WarmReplica([], labels=INLINE_PATCHES)
    patched = edited(SWEEP, lambda it: it["metadata"].update(annotations={PATCH: "mainContainer: {args: [odd]}"}))  # fmt: skip
    for word in ("a", "b", "c", "odd"):
        replica.check(like(patched, "run", [word]))


def test_so_has_one_that_the_platform_sees():
    head = template()
    head["spec"]["containers"][0]["env"] = [{"name": "RAY_enable_autoscaler_v2", "value": "0"}]
    cluster = ray_cluster(head=head, enableInTreeAutoscaling=True)
    replica = WarmReplica(
        [
            overlay(
                selector={"kinds": ["RayCluster"]},
                workload={"spec": {"enableInTreeAutoscaling": False}},
            )
        ]
    )
    stored = [replica.check(like(cluster, "run", [word])) for word in ("0", "no", "off", "1")]
    assert [it["spec"]["enableInTreeAutoscaling"] for it in stored] == [False, False, False, True]


def test_so_has_one_that_a_recorded_overlay_sees():
    level = overlay(mainContainer={"env": [{"name": "RATE", "value": "odd"}]})
    replica = WarmReplica([edited(level, lambda it: it["spec"].update(dryRun=True))])
    stored = create(SWEEP, level).obj
    for word in ("a", "b", "c", "odd"):
        replica.check(*[like(stored, "run", [word])] * 2)


def test_so_has_the_name_where_only_the_authors_labels_are_selected():
    tier = overlay("tier", workload={"metadata": {"labels": {"tier": "x"}}})
    selector = y("names: [odd], matchExpressions: [{key: tier, operator: DoesNotExist}]")
    replica = WarmReplica([tier, overlay(selector=selector, mainContainer={"tty": True})])
    for name in ("a", "b", "c", "odd"):
        stored = create(like(SWEEP, name, ["1"]), tier).obj
        sent = edited(stored, lambda it: (it["metadata"].pop("annotations"), main_of(it).update(image="new")))  # fmt: skip
        assert main_of(replica.check(sent, stored)).get("tty", False) == (name == "odd")


def test_a_long_value_is_held_to_the_limit_on_the_objects_size():
    replica = WarmReplica([overlay(mainContainer={"workingDir": "/" + "w" * 60_000})])
    stored = [replica.check(like(SWEEP, "run", [word, "x"])) for word in ("a", "b", "c", "&" * 255_000)]  # fmt: skip
    assert ["workingDir" in main_of(it) for it in stored] == [True, True, True, False]


def test_no_placeholder_stands_in_an_object_that_the_engine_has_seen(monkeypatch):
    """The role cache may have kept parts of it, for other threads to read."""
    review = parse_review(orjson.dumps({"request": {"uid": "1", "operation": "CREATE", "object": SWEEP}}))  # fmt: skip
    meanwhile = []

    def dumps(value):
        meanwhile.append(review.obj == SWEEP)
        return orjson.dumps(value)

    monkeypatch.setattr(repeats, "orjson", SimpleNamespace(dumps=dumps, loads=orjson.loads))
    RepeatedRequests().note(Request(review, as_workload(review.obj), "", None), None, None, None)
    assert set(meanwhile) == {True}


def test_a_fresh_time_of_an_apply_is_told_from_an_old_one():
    replica, patch = WarmReplica([pool()]), pool()

    def timed(obj, time):
        entry = {"manager": "git", "operation": "Apply", "time": time, "fieldsV1": {"f:spec": {"f:workerGroupSpecs": {}}}}  # fmt: skip
        return edited(obj, lambda it: it["metadata"].update(managedFields=[entry], generation=1))

    for time in (*(f"2026-01-0{day}T00:00:00Z" for day in (1, 2, 3)), "2027-01-15T08:00:00Z"):
        stored = timed(create(SWEEP, patch).obj, time)
        replica.check(from_git(SWEEP, stored), stored)
    assert replica.hits == 1


@pytest.mark.parametrize(
    "main", ["env: 1", "env: [1]", "env: [{name: A, value: 1}]", "env: [{name: A, value: [a]}]", "args: text", "args: {a: b}", "args: [a, 1]"]
)  # fmt: skip
def test_a_misshapen_workload_has_no_pattern_and_stays_as_it_came(main):
    obj = worker(**y(main))
    review = parse_review(orjson.dumps({"request": {"uid": "1", "operation": "CREATE", "object": obj}}))  # fmt: skip
    assert repeats._pattern_of(Request(review, as_workload(review.obj), "", None)) is None
    assert review.obj == obj


def test_a_sweep_is_noticed_after_many_requests_that_never_repeat():
    replica = WarmReplica([pool()])
    for number in range(100):
        other = worker(env=[{"name": f"ONLY_{number}", "value": "0"}], args=["0"])
        replica.check(like(other, "run", ["0", "s"]))
    for number in range(30):
        replica.check(like(SWEEP, f"run-{number}", [f"0.{number}", "s"]))
    assert replica.hits >= 14


def test_old_answers_make_room_for_new_ones():
    replica = WarmReplica([pool()], room=2**18)
    clusters = [ray_cluster(labels={"team": f"t{number}"}) for number in range(200)]
    for cluster in clusters:
        for _ in range(3):
            replica.check(cluster)
    hits = replica.hits
    replica.check(clusters[0])
    assert replica.hits == hits > 150
