"""`replaces` and `percent`."""

import itertools
import json

import pytest
import yaml

from podoverlay.engine.pod_checks import Cause, PodChecks
from podoverlay.engine.record.codec import record_json
from podoverlay.engine.select.index import OverlayIndex
from podoverlay.engine.select.match import bucket_of
from podoverlay.errors import InvalidObject
from podoverlay.lint.canaries import replacing_warnings
from tests.support.builders import (
    BATCH_JOBS,
    ROOT,
    SKIP,
    USE,
    applied,
    audit,
    batch_job,
    edited,
    env,
    main_of,
    meaning,
    overlay,
    pods,
    pool,
    pool_of,
    ray_cluster,
    ray_job,
    ray_service,
    submitter,
    template,
    volcano_job,
    with_http_port,
    y,
)
from tests.support.steps import (
    assessed,
    compiled,
    create,
    lacking,
    reconcile,
    record_of,
    settled,
    standing,
    undone,
    update,
)

REPLACED = ("skipped", "Replaced")


def stable(**spec):
    return pool("old", "stable", **spec)


def canary(name="next", **spec):
    return pool(name, name, replaces="stable", **spec)


def test_the_percent_hash_is_as_it_has_always_been():
    pinned = yaml.safe_load((ROOT / "tests/fixtures/percent-buckets.yaml").read_text())
    assert len(pinned) > 10
    for name, namespace, workload, bucket in pinned:
        assert bucket_of(name, namespace, workload) == bucket
        for cluster, percent in itertools.product((False, True), (bucket, bucket + 1)):
            share = pool(name=name, cluster=cluster, percent=percent)
            if namespace == "default":
                assert bool(applied(create(ray_cluster(workload), share).obj)) == (percent > bucket)


def test_a_share_is_about_its_size_and_differs_between_overlays():
    one, other = ({n for n in range(5000) if bucket_of(it, "ml", f"job-{n}") < 10} for it in "ab")
    assert 430 < len(one) < 570
    assert len(one & other) < 90


def test_a_share_goes_by_the_name_that_selectors_see():
    share = overlay(percent=50, template=stable()["spec"]["template"], auxiliary=[y("tasks: [submitter], mainContainer: {tty: true}")])  # fmt: skip
    for name in "abcdef":
        job, generated = ray_job(name), ray_job(f"{name}-x7k2")
        generated["metadata"]["generateName"] = name
        results = create(job, share), create(generated, share), create(submitter(job), share, owner=job)  # fmt: skip
        assert {bool(applied(it.obj)) for it in results} == {bucket_of("patch", "default", name) < 50}  # fmt: skip


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("percent: 101", "must be less than or equal to 100"),
        ("percent: 10%", "with no quotes and no %"),
        ("replaces: patch", "can't replace itself"),
        ("replaces: cluster/stable", "give only the name"),
        ("replaces: ''", "give only the name"),
        ("roles: [{percent: 5}]", "it belongs directly under spec"),
    ],
)
def test_bad_fields_are_refused(spec, message):
    with pytest.raises(InvalidObject, match=message):
        compiled(pool(**y(spec)))


REACH = {
    "where the other would": ("", "", {}, ["next"]),
    "not beyond its selector": ("selector: {names: [other]}", "", {}, []),
    "nor its percent": ("percent: 0", "", {}, []),
    "nor where its condition fails": ("when: 'false'", "", {}, []),
    "its own selector narrows": ("", "selector: {names: [other]}", {}, ["stable"]),
    "and its own condition": ("", "when: 'false'", {}, ["stable"]),
    "who skips the other skips both": ("", "", {SKIP: "stable"}, []),
    "even if it is required": ("", "required: true", {SKIP: "stable"}, []),
    "who skips it keeps the other": ("", "", {SKIP: "next"}, ["stable"]),
    "a preset that nobody asks for": ("optIn: true", "", {USE: "next"}, []),
    "a preset that is asked for": ("optIn: true", "", {USE: "stable"}, ["next"]),
    "for volunteers": ("", "optIn: true", {USE: "next"}, ["next"]),
    "and only them": ("", "optIn: true", {}, ["stable"]),
    "as a preview": ("", "dryRun: true", {}, ["stable"]),
    "of a dry run": ("dryRun: true", "", {}, []),
    "in another mode": ("mode: Default", "", {}, ["stable"]),
    "of a required one": ("required: true", "", {}, ["stable"]),
    "both required": ("required: true", "required: true", {}, ["next"]),
    "of another kind": ("cluster: true", "", {}, ["cluster/stable"]),
    "both of the cluster": ("cluster: true", "cluster: true", {}, ["cluster/next"]),
}


@pytest.mark.parametrize("case", REACH)
def test_whom_a_canary_reaches(case):
    first, second, annotations, expected = REACH[case]
    workload, pair = ray_cluster(annotations=annotations), [stable(**y(first)), canary(**y(second))]
    for overlays in (pair, pair[::-1]):
        assert applied(create(workload, *overlays).obj) == expected
        assert applied(settled(workload, *overlays)) == expected


def test_it_takes_the_others_kinds_roles_and_place():
    kinds = stable(selector={"kinds": ["BatchJob"]})
    assert applied(create(batch_job(), kinds, canary(), labels=BATCH_JOBS).obj) == ["next"]
    labelled = stable(selector=y("podSelector: {matchLabels: {gpu: 'yes'}}"))
    narrower = canary(selector=y("podSelector: {matchLabels: {size: big}}"))
    workers = {name: template(labels=y(labels)) for name, labels in (("a", "gpu: 'yes', size: big"), ("b", "size: big"), ("c", "gpu: 'yes'"))}  # fmt: skip
    merged = create(ray_cluster(workers=workers), labelled, narrower).obj
    assert [key for key, pod in pods(merged).items() if "nodeSelector" in pod] == [
        "worker/a",
        "worker/c",
    ]
    for rival, wins in ((pool("r", "r"), False), (pool("r", "t"), True), (pool("r", "a", priority=1), True)):  # fmt: skip
        merged = create(ray_cluster(), stable(), canary(priority=9), rival).obj
        assert pool_of(merged) == ("r" if wins else "next")


def test_of_several_the_strongest_that_fits_applies():
    several = [stable(), canary("a", priority=1), canary("b"), canary("c")]
    assert applied(create(ray_cluster(), *several).obj) == ["a"]
    several[1] = audit("a", required=False, replaces="stable", priority=1)
    result = create(with_http_port(ray_cluster()), *several)
    assert {key: it[:2] for key, it in result.outcomes.items()} == {
        "a": ("skipped", "WouldBreak"),
        "b": REPLACED,
        "c": ("applied", ""),
        "stable": REPLACED,
    }


def test_a_chain_and_a_circle_are_stalled():
    index = OverlayIndex(map(compiled, [pool(name="last", replaces="next"), canary(), stable()]))
    assert [it.id for it in index if it.stall({})] == ["last"]
    assert applied(create(ray_cluster(), index=index).obj) == ["next"]
    index.put(compiled(stable(replaces="last")))
    assert all(it.stall({}) for it in index)
    index.drop(("default", "next"))
    assert [it.id for it in index if it.stall({})] == ["stable"]


def test_the_road_is_one_move_at_each_step_and_promoting_changes_no_template():
    stored = create(ray_cluster(), stable()).obj
    new = canary()["spec"]["template"]
    for overlays, carried, moved in (
        ([stable(), canary(dryRun=True)], "stable", []),
        ([stable(), canary()], "next", ["stable", "next"]),
        ([stable()], "stable", ["next", "stable"]),
        ([stable(), canary()], "next", ["stable", "next"]),
        ([overlay("stable", template=new), canary()], "next", []),
        ([overlay("stable", template=new)], "stable", ["next", "stable"]),
    ):
        before, result = stored, reconcile(stored, *overlays)
        stored = result.obj
        assert (applied(stored), result.moved) == ([carried], moved)
        assert not assessed(stored, *overlays).intent
        assert undone(stored) == ray_cluster()
    assert stored["spec"] == before["spec"]


def test_a_preview_says_what_the_swap_would_change():
    preview = env("next", replaces="stable", dryRun=True)
    outcomes = assessed(create(ray_cluster(), stable()).obj, stable(), preview).outcomes
    assert outcomes["stable"].state == "applied"
    assert outcomes["next"][1:] == ("DryRun", "would change spec.nodeSelector.pool, mainContainer.env[name=LEVEL] on head, worker/small")  # fmt: skip


@pytest.mark.parametrize(("first", "second"), [*itertools.product(["Always", "Safe", "OnCreate"], repeat=2)])  # fmt: skip
def test_the_stricter_rollout_judges_the_swap_in_both_directions(first, second):
    one, other = stable(rollout=first), canary(rollout=second)
    for workload, moves in ((ray_service(), first == second == "Always"), (ray_cluster(), "OnCreate" not in (first, second))):  # fmt: skip
        there = settled(create(workload, one).obj, one, other)
        back = settled(create(workload, one, other).obj, one)
        assert (applied(there), applied(back))[:: 1 if moves else -1] == (["next"], ["stable"])
        assert applied(settled(workload, one, other)) == ["next"] * moves


def test_a_held_swap_is_not_split_by_other_overlays_that_move():
    others = [env(f"o{n}", f"V{n}", rollout="Always") for n in range(10)]
    stored = create(ray_service(), stable(rollout="Always")).obj
    stored = settled(stored, stable(rollout="Always"), canary(), *others)
    assert (len(applied(stored)), pool_of(stored)) == (11, "old")


def test_if_it_is_left_out_the_other_stays_follows_its_edits_or_comes_back():
    misfit, workload = audit("next", False, replaces="stable"), with_http_port(ray_cluster())
    for carried in ([], [stable()], [stable(), canary()]):
        stored = settled(create(workload, *carried).obj, pool("new", "stable"), misfit)
        assert (applied(stored), pool_of(stored)) == (["stable"], "new")
        assert standing(stored, pool("new", "stable"), misfit) == {
            "stable": ("applied", ""),
            "next": ("skipped", "WouldBreak"),
        }
    stored = create(ray_cluster(), stable(), misfit).obj
    assert applied(update(workload, stored, stable(), misfit).obj) == ["stable"]


def test_the_other_stays_where_the_api_server_refuses_the_canary():
    stored, asked = create(volcano_job(), stable()).obj, PodChecks({})
    reconcile(stored, stable(), canary(), answers=asked)
    known = dict.fromkeys(asked.questions, (Cause("spec", "Invalid", "no"),))
    reconcile(stored, stable(), canary(), answers=(asked := PodChecks(known)))
    answers = PodChecks(known | dict.fromkeys(asked.questions, ()))
    assert standing(stored, stable(), canary(), answers=answers) == {
        "stable": ("applied", ""),
        "next": ("skipped", "WouldBreak"),
    }


def test_a_required_pair_refuses_only_what_neither_fits():
    workload, misfit = with_http_port(ray_cluster()), audit("next", replaces="stable")
    assert not create(workload, stable(required=True), misfit).refusals
    assert not create(workload, audit("stable"), canary(required=True)).refusals
    assert len(create(workload, audit("stable"), misfit).refusals) == 2
    assert create(workload, stable(), misfit).refusals, "a canary of `required` itself"


def test_a_required_pair_lacks_nothing_while_one_of_them_is_there():
    pair = stable(required=True), canary(required=True)
    assert lacking(create(ray_service(), *pair).obj, *pair) == []
    assert lacking(create(ray_service(), pair[0]).obj, *pair) == []
    assert lacking(ray_service(), *pair) == ["next"]


def test_going_back_to_a_required_one_that_does_not_fit_is_held():
    stored = create(with_http_port(ray_cluster()), audit("stable"), canary(required=True)).obj
    assert applied(settled(stored, audit("stable"))) == ["next"]


def test_a_carried_canary_stays_as_a_dry_run_or_while_either_is_invalid():
    stored = create(ray_cluster(), stable(), canary()).obj
    assert settled(stored, stable(), canary(dryRun=True)) == stored
    for invalid in ("stable", "next"):
        index = OverlayIndex(map(compiled, [stable(), canary()]))
        index.put_invalid(("default", invalid))
        assert settled(stored, index=index) == stored
    assert settled(stored, canary()) == ray_cluster()


def test_replaces_can_be_added_changed_and_taken_off():
    stored, other = ray_cluster(), env("other")
    for spec, carried in (
        ({}, "next other stable"),
        ({"replaces": "stable"}, "other next"),
        ({"replaces": "other"}, "next stable"),
        ({}, "next other stable"),
    ):
        overlays = stable(), other, pool("next", "next", **spec)
        stored = reconcile(stored, *overlays).obj
        assert applied(stored) == carried.split()
        assert stored == create(ray_cluster(), *overlays).obj


def test_a_new_role_of_a_held_workload_gets_the_one_that_the_others_have():
    overlays = stable(rollout="OnCreate"), canary()
    stored = create(ray_cluster(), overlays[0]).obj
    group = {"groupName": "more", "template": template("other")}
    grown = update(edited(stored, lambda it: it["spec"]["workerGroupSpecs"].append(group)), stored, *overlays)  # fmt: skip
    assert pool_of(grown.obj) == "old"


def test_format_4_is_read_whole():
    stored, original = yaml.safe_load_all((ROOT / "tests/fixtures/record-format-4.yaml").read_text())  # fmt: skip
    assert undone(stored) == original
    entries = json.loads(record_json(record_of(stored)))["overlays"]
    assert [(it["id"], it.get("replaces"), it.get("hadHostAccess")) for it in entries] == [("other", None, True), ("next", "stable", None)]  # fmt: skip
    index = OverlayIndex()
    for name in ("other", "next"):
        index.put_invalid(("default", name))
    main_of(original)["image"] = main_of(expected := edited(stored, dict))["image"] = "app:2"
    assert meaning(update(original, stored, index=index).obj) == meaning(expected)


@pytest.mark.parametrize("name", ["a", "z"])
def test_a_third_overlay_that_pushes_one_out_waits_for_the_other(name):
    third = overlay(name, priority=9, mainContainer=y("ports: [{name: http, containerPort: 9}]"))
    image = {"mainContainer": {"image": "app:2"}}
    for carried, other in (
        (audit("next", False, replaces="stable"), overlay("stable", **image)),
        (audit("stable", False), overlay("next", replaces="stable", **image)),
    ):
        has, gets = (it["metadata"]["name"] for it in (carried, other))
        first = [carried, other] if has == "next" else [carried]
        stored = create(ray_cluster(), *first).obj
        assert applied(settled(stored, carried, other, third)) == [has]
        assert standing(stored, carried, other, third)[name] == ("held", "ImageSkew")
        stored["spec"]["suspend"] = True
        assert applied(settled(stored, carried, other, third)) == [gets, name]


@pytest.mark.parametrize("rollout", ["Safe", "OnCreate"])
def test_the_others_rollout_outlasts_its_deletion(rollout):
    pair = stable(rollout=rollout), canary(rollout="Always")
    loose = create(ray_service(), stable(rollout="Always"), pair[1]).obj
    assert applied(settled(loose, pair[1])) == []
    relabelled = edited(loose, lambda it: it["metadata"].update(labels={"a": "b"}))
    for stored in (create(ray_service(), *pair).obj, update(relabelled, loose, *pair).obj):
        assert applied(settled(stored, pair[1])) == applied(settled(stored)) == ["next"]


@pytest.mark.parametrize("rollout", ["Safe", "OnCreate"])
def test_a_canary_that_is_frozen_does_not_switch_required_off(rollout):
    first, second = audit("stable", rollout=rollout), audit("next", replaces="stable")
    stored = create(ray_cluster(), first, second).obj
    invalid = OverlayIndex(map(compiled, [first, second]))
    invalid.put_invalid(("default", "next"))
    dry = OverlayIndex(map(compiled, [first, audit("next", replaces="stable", dryRun=True)]))
    for index in (invalid, dry):
        assert lacking(stored, index=index) == ["stable"]
        [refusal] = update(with_http_port(ray_cluster()), stored, index=index).refusals
        assert refusal.startswith("overlay stable is required")


def test_a_required_canary_refuses_no_update_that_the_other_fits():
    pair = stable(required=True), audit("next", replaces="stable")
    stored = with_http_port(ray_service())
    relabelled = edited(stored, lambda it: it["metadata"].update(labels={"a": "b"}))
    assert not update(relabelled, stored, *pair).refusals


def test_an_author_cannot_push_out_a_required_canary_while_the_other_is_held():
    pair = stable(required=True, rollout="OnCreate"), audit("next", replaces="stable")
    assert update(with_http_port(ray_cluster()), create(ray_cluster(), *pair).obj, *pair).refusals


GPUS = "selector: {podSelector: {matchLabels: {gpu: 'yes'}}}"


@pytest.mark.parametrize(
    ("first", "second", "warning"),
    [
        ("when: 'true'", "", "does not inherit the `when` of stable"),
        ("when: 'true'", "when: 'false'", None),
        ("", GPUS, None),
        (GPUS, GPUS, None),
        (GPUS, "", None),
    ],
)
def test_a_canary_warns_if_it_is_for_other_roles(first, second, warning):
    index = OverlayIndex(map(compiled, [stable(**y(first)), canary(**y(second))]))
    warnings = replacing_warnings(index.get(("default", "next")), index, {})
    assert [warning in it.message for it in warnings] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("others", "hint"),
    [
        ([], "; the caller's hint"),
        ([pool(name="stabel")], '; did you mean "stabel"?'),
        ([stable(cluster=True)], "; only a cluster overlay can replace cluster/stable"),
    ],
)
def test_a_canary_of_nothing_gets_the_likeliest_cause(others, hint):
    index = OverlayIndex(map(compiled, [canary(), *others]))
    [warning] = replacing_warnings(index.get(("default", "next")), index, {}, "; the caller's hint")
    assert warning.message.endswith(f"reaches nothing{hint}")


def test_a_canary_stays_frozen_until_it_has_its_place_again():
    seen = []

    class Watched(OverlayIndex):
        def placed(self, overlay):
            if overlay.id == "next":
                seen.append(self.is_invalid(("default", "stable")))
            return super().placed(overlay)

    index = Watched(map(compiled, [stable(), canary()]))
    index.put_invalid(("default", "stable"))
    index.put(compiled(stable()))
    assert (seen[-1], index.is_invalid(("default", "stable"))) == (True, False)


def on_gpus(**spec):
    return canary(selector=y("podSelector: {matchLabels: {gpu: 'yes'}}"), **spec)


def pools_of(obj):
    return [pod.get("nodeSelector", {}).get("pool") for pod in pods(obj).values()]


@pytest.mark.parametrize(
    "narrow",
    [on_gpus(), canary(when="'gpu' in template.metadata.labels")],
    ids=["podSelector", "when"],
)
def test_a_role_that_the_canary_does_not_reach_keeps_the_other(narrow):
    cluster = ray_cluster(workers={"a": template(labels={"gpu": "yes"})})
    before = create(cluster, stable()).obj
    swapped = settled(before, stable(), narrow)
    assert swapped == create(cluster, stable(), narrow).obj
    assert pools_of(swapped) == [pools_of(before)[0], "next"]
    assert standing(swapped, stable(), narrow) == dict.fromkeys(("stable", "next"), ("applied", ""))
    assert settled(swapped, stable()) == before


@pytest.mark.parametrize("change", ["no longer selects it", "would break it"])
def test_and_so_does_one_that_its_author_takes_from_the_canary(change):
    pair = stable(rollout="OnCreate"), on_gpus(mainContainer=audit()["spec"]["mainContainer"])
    cluster = ray_cluster(head=template(labels={"gpu": "yes"}), workers={"a": template(labels={"gpu": "yes"})})  # fmt: skip
    stored = create(cluster, *pair).obj
    if change == "would break it":
        with_http_port(cluster)
    else:
        del cluster["spec"]["workerGroupSpecs"][0]["template"]["metadata"]
    assert pools_of(update(cluster, stored, *pair).obj) == ["next", pool_of(create(cluster, stable()).obj)]  # fmt: skip


def test_a_role_that_a_canary_gives_back_moves_only_as_the_replaced_overlay_allows():
    replaced = env("p", "P", rollout="OnCreate")
    on_the_head = {"roles": [{"names": ["head"], **env(variable="Q")["spec"]}], "rollout": "Always"}
    stored = create(ray_cluster(), replaced, overlay("q", replaces="p", **on_the_head)).obj
    assert reconcile(stored, replaced, overlay("q", **on_the_head)).obj["spec"] == stored["spec"]
