"""An upgrade alone changes no template."""

import pytest
import yaml

from podoverlay.engine.record.codec import record_json
from tests.support.builders import (
    RECORD,
    ROOT,
    applied,
    cluster_of,
    computed,
    edited,
    first_release,
    first_release_cluster,
    main_of,
    meaning,
    pod_of,
    pods,
    pool,
    pool_of,
    release_9522dac,
)
from tests.support.steps import (
    assessed,
    create,
    reconcile,
    record_of,
    settled,
    standing,
    undone,
    update,
)

CASES = first_release()


@pytest.fixture(params=CASES)
def case(request):
    return [CASES[request.param][key] for key in ("overlay", "authored", "stored")]


def test_it_stands_through_the_reconciler_and_a_reapply(case):
    overlay, authored, stored = case
    assert pod_of(create(authored, overlay, from_before=True).obj) != pod_of(stored)
    assert reconcile(stored, overlay, from_before=True).obj == stored
    assert update(authored, stored, overlay, from_before=True).obj == stored


def test_another_overlay_that_moves_on_its_role_brings_todays_rules(case):
    overlay, authored, stored = case
    both = overlay, pool(name="other")
    moved, today = (it.obj for it in (reconcile(stored, *both, from_before=True), create(authored, *both, from_before=True)))  # fmt: skip
    assert pool_of(moved) == "gpu"
    # A fault that it let in is no cause to take it out.
    assert moved["spec"] == today["spec"] or "patch" not in applied(today)


def test_rollout_judges_the_whole_difference():
    overlay, _, stored = CASES["a variable that names itself"].values()
    stored = edited(stored, lambda obj: obj["spec"].update(upgradeStrategy={"type": "Recreate"}))
    harmless = edited(overlay, lambda obj: obj["spec"].update(priority=1))
    assert standing(stored, harmless) == {"patch": ("held", "WouldRestart")}


def test_an_edit_beside_its_containers_keeps_what_was_merged(case):
    overlay, authored, stored = case
    changed, expected = (edited(it, lambda obj: pod_of(obj).update(hostname="a")) for it in (authored, stored))  # fmt: skip
    result = update(changed, stored, overlay, from_before=True)
    if "patch" in applied(create(authored, overlay, from_before=True).obj):
        assert result.obj["spec"] == expected["spec"]
        assert standing(result.obj, overlay, from_before=True) == {"patch": ("applied", "Outdated")}
    assert settled(result.obj) == changed


def test_an_edit_to_the_role_brings_todays_rules(case):
    overlay, authored, stored = case
    changed = edited(authored, lambda obj: main_of(obj).update(image="app:2"))
    today = create(changed, overlay, from_before=True).obj
    assert update(changed, stored, overlay, from_before=True).obj["spec"] == today["spec"]


def test_deleting_the_overlay_gives_the_authors_object_back(case):
    _, authored, stored = case
    assert reconcile(stored).obj == authored


def test_status_says_outdated(case):
    overlay, _, stored = case
    found = assessed(stored, overlay, from_before=True)
    assert (found.intent, found.outcomes["patch"][:2]) == (None, ("applied", "Outdated"))


def test_an_edit_to_the_overlay_brings_todays_rules(case):
    overlay, authored, stored = case
    edit = edited(overlay, lambda obj: obj["spec"].update(priority=1))
    today = create(authored, edit, from_before=True).obj
    assert settled(stored, edit, from_before=True)["spec"] == today["spec"]


def test_it_still_stands_once_its_record_has_format_6(case):
    overlay, authored, stored = case
    on_the_head = pool(name="other") | {"spec": {"roles": [{"names": ["head"], **pool()["spec"]}]}}
    overlays = overlay, on_the_head
    stored = settled(stored, *overlays, from_before=True)
    assert stored["metadata"]["annotations"][RECORD].startswith("6:")
    assert assessed(stored, *overlays, from_before=True).outcomes["patch"].reason == "Outdated"
    assert update(authored, stored, *overlays, from_before=True).obj == stored
    assert undone(stored) == authored


def test_a_value_that_was_lost_before_the_upgrade_is_reported_and_not_put_back():
    before = first_release_cluster()
    stored = edited(
        before["stored"][0], lambda obj: pod_of(obj)["nodeSelector"].update(pool="stale")
    )
    found = assessed(stored, *before["overlays"], from_before=True)
    assert (found.intent, found.outcomes["team"][:2]) == (None, ("held", "Outdated"))


def test_a_stored_reference_in_an_overlay_without_variables_stays_text():
    file = ROOT / "tests/fixtures/literal-references.yaml"
    overlay, authored, stored = yaml.safe_load_all(file.read_text())
    assert create(authored, overlay).obj["spec"] == stored["spec"]
    assert reconcile(stored, overlay).obj == update(authored, stored, overlay).obj == stored
    # It is also text beside an overlay that has variables, and when only the record holds it.
    main_of(authored)["image"] = "app:2"
    other = computed(
        "rollout: Always, mainContainer: {workingDir: /$(variables.x)}", "other", x="1"
    )
    main = main_of(update(authored, stored, overlay, other).obj)
    assert (main["args"], main["workingDir"]) == (main_of(stored)["args"], "/1")
    main_of(authored)["image"] = "app:1"
    pod_of(authored)["hostname"] = "edited"
    assert main_of(update(authored, stored).obj) == main_of(stored)


RELEASE = release_9522dac()


@pytest.mark.parametrize("at", range(len(RELEASE["stored"])))
def test_what_9522dac_stored_keeps_its_templates_and_is_then_edited_and_undone(at):
    overlays, authored, stored = RELEASE["overlays"], RELEASE["authored"][at], RELEASE["stored"][at]
    assert update(authored, stored, *overlays).obj == stored
    upgraded = settled(stored, *overlays)
    assert upgraded["spec"] == stored["spec"]
    # The reconciler takes the patches for other roles out of its record.
    assert [b"for-others" in record_json(record_of(it)) for it in (stored, upgraded)] == [
        True,
        False,
    ]
    assert update(authored, upgraded, *overlays).obj == upgraded
    changed = edited(authored, lambda obj: [pod["containers"][0].update(image="app:2") for pod in pods(obj).values()])  # fmt: skip
    for before in (stored, upgraded):
        after = settled(update(changed, before, *overlays).obj, *overlays)
        assert after["spec"] == create(changed, *overlays).obj["spec"]
        assert meaning(settled(after)) == meaning(changed)


def test_a_rayjobs_cluster_loses_the_patches_for_other_roles_too():
    [job] = (it | {"status": {"rayClusterName": "child"}} for it in RELEASE["stored"] if it["kind"] == "RayJob")  # fmt: skip
    job = edited(job, lambda obj: obj["metadata"].update(uid="u-1"))
    child = cluster_of(job)
    upgraded = reconcile(child, owner=job).obj
    assert [b"for-others" in record_json(record_of(it)) for it in (child, upgraded)] == [True, False]  # fmt: skip
    assert (upgraded["spec"], applied(upgraded)) == (child["spec"], applied(child))
    assert record_of(upgraded).entries() == record_of(child).entries()
    assert record_of(upgraded).targets == record_of(child).targets
    assert assessed(upgraded, owner=job).intent is None
