import pytest

from podoverlay.engine.annotations import offered_presets, preset_entry
from podoverlay.engine.select.index import OverlayIndex
from tests.support.builders import (
    PATCH,
    SKIP,
    USE,
    applied,
    as_workload,
    audit,
    edited,
    env,
    overlay,
    pool,
    ray_cluster,
    ray_job,
    submitter,
    template,
    with_http_port,
    y,
)
from tests.support.steps import compiled, context, create, update

PRESETS = [
    pool("a100", "a100-rdma", optIn=True, description="A100s with RDMA"),
    env("spot", cluster=True, optIn=True),
    env("debug", "DEBUG", optIn=True, selector={"kinds": ["VolcanoJob"]}),
    env("elsewhere", cluster=True, optIn=True, namespaceSelector=y("matchLabels: {tier: gold}")),
]


def using(text):
    return create(ray_cluster(annotations={USE: text}), *PRESETS)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []),
        ("a100-rdma", ["a100-rdma"]),
        (" spot ,\na100-rdma,,spot", ["a100-rdma", "cluster/spot"]),
        ("cluster/spot", ["cluster/spot"]),
    ],
)
def test_a_preset_reaches_who_names_it(text, expected):
    assert (applied(using(text).obj), using(text).warnings) == (expected, [])


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("a100-rmda", 'there is no such overlay; did you mean "a100-rdma"?'),
        ("cluster/a100-rdma", 'did you mean "a100-rdma"?'),
        ("spot debug", "put commas between the names"),
        ("*", "expected one of a100-rdma, debug, spot"),
        ("debug", "does not reach this workload: selector.kinds wants VolcanoJob"),
        ("elsewhere", "namespaceSelector wants tier=gold"),
    ],
)
def test_a_name_that_gives_nothing_warns(text, warning):
    result = using(text)
    assert not applied(result.obj)
    assert [warning in it for it in result.warnings] == [True]


def test_the_warnings_are_few_however_many_names_there_are():
    result = using(",".join([*(f"n{n}" for n in range(20_000)), "spot"]))
    assert (len(result.warnings), applied(result.obj)) == (8, ["cluster/spot"])


def test_an_invalid_preset_and_an_empty_menu_are_named():
    index = OverlayIndex()
    index.put_invalid(("default", "bad"))
    first, second = create(ray_cluster(annotations={USE: "bad,none"}), index=index).warnings
    assert "bad, which is invalid" in first
    assert "namespace default offers no preset" in second


@pytest.mark.parametrize(
    ("workload", "warning"),
    [
        (ray_cluster(annotations={"podoverlay.dev/uses": "spot"}), f'did you mean "{USE}"?'),
        (ray_cluster(annotations={"podoverlay.dev/xyz": "1"}), f"expected {SKIP}, {USE} or {PATCH}"),
        (ray_cluster(labels={USE: "spot"}), "does nothing as a label"),
        (ray_cluster(head=template() | {"metadata": {"annotations": {SKIP: "*"}}}), "does nothing in the template of head"),
    ],
)  # fmt: skip
def test_a_misspelt_or_misplaced_annotation_warns(workload, warning):
    assert [warning in it for it in create(workload, *PRESETS).warnings] == [True]
    assert [warning in it for it in update(workload, ray_cluster(), *PRESETS).warnings] == [True]


def test_changing_the_annotation_moves_the_workload_at_once():
    stored = using("spot").obj
    sent = edited(stored, lambda obj: obj["metadata"]["annotations"].update({USE: "a100-rdma"}))
    assert update(sent, stored, *PRESETS).obj == using("a100-rdma").obj


def test_skip_beats_use_and_a_task_asks_through_its_owner():
    assert not applied(create(ray_cluster(annotations={USE: "a100-rdma", SKIP: "*"}), *PRESETS).obj)
    job = ray_job()
    job["metadata"]["annotations"] = {USE: "patch,typo"}
    preset = overlay(optIn=True, auxiliary=[y("tasks: [submitter], mainContainer: {tty: true}")])
    result = create(submitter(job), preset, owner=job)
    assert (applied(result.obj), result.warnings) == (["patch"], [])


def test_presets_that_are_not_asked_for_cost_nothing():
    index = OverlayIndex(compiled(pool(name=f"p{n}", optIn=True)) for n in range(100))
    workload = as_workload(ray_cluster(annotations={USE: "p7"}))
    found = index.candidates(workload.selector_input(), (), "default", {})
    assert [it.id for it in found] == ["p7"]


def test_a_namespace_offers_those_that_are_in_force_there():
    others = [pool(), pool(name="soon", optIn=True, dryRun=True), pool(name="theirs", namespace="other", optIn=True)]  # fmt: skip
    others.append(overlay("host", optIn=True, template=y("spec: {hostPID: true}")))
    assert list(map(preset_entry, offered_presets(context([*PRESETS, *others], labels={})))) == [
        {"overlay": "a100-rdma", "description": "A100s with RDMA", "onlyFor": []},
        {"overlay": "debug", "description": "", "onlyFor": ["VolcanoJob"]},
        {"overlay": "cluster/spot", "description": "", "onlyFor": []},
    ]


def test_a_canary_that_is_a_preset_says_whose_users_it_is_for():
    canary = pool(name="next", optIn=True, replaces="a100-rdma")
    entries = map(preset_entry, offered_presets(context([PRESETS[0], canary])))
    assert [it["onlyFor"] for it in entries] == [[], ["users of a100-rdma"]]


@pytest.mark.parametrize(
    ("skip", "spec", "warning"),
    [
        ("patch", "cluster: true", "cluster/patch, which can't be skipped, as it is a cluster overlay in Override mode"),
        ("patch", "required: true", "patch, which can't be skipped, as it is required"),
        ("patch", "cluster: true, mode: Default", None),
        ("patch", "required: true, selector: {kinds: [RayJob]}", None),
        ("*", "required: true", None),
    ],
)  # fmt: skip
def test_a_skip_that_does_nothing_warns(skip, spec, warning):
    result = create(ray_cluster(annotations={SKIP: skip}), pool(**y(spec)))
    assert result.warnings == [f"{SKIP} names {warning}"] * bool(warning)


def test_an_existing_workload_that_asks_for_a_required_misfit_is_told_and_not_refused():
    stored = with_http_port(ray_cluster())
    sent = with_http_port(ray_cluster(annotations={USE: "audit"}))
    preset = audit(optIn=True)
    result = update(sent, stored, preset)
    assert (result.refusals, bool(create(sent, preset).refusals)) == ([], True)
    assert result.warnings[0].startswith("required overlay audit is left out")
