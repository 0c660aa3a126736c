"""Editing a WorkloadKind never costs an undo."""

from dataclasses import replace

import pytest

from podoverlay.engine.assessment import assess
from podoverlay.engine.context import Intent
from podoverlay.engine.create import admit_create
from podoverlay.engine.record.codec import annotations_for
from podoverlay.engine.record.read import read_record
from podoverlay.engine.update import admit_update
from podoverlay.kinds.declaring import read_workload_kind
from podoverlay.kinds.registry import KindRegistry
from tests.support.builders import RECORD, edited, fresh, overlay, pool, template, y
from tests.support.kinds import sweep, sweep_kind
from tests.support.steps import context

TRIALS = y("each: spec.trials, nameFrom: id, template: pod")
AS_FIRST = [y("name: planner, template: spec.planner"), TRIALS]
RENAMED = [y("name: leader, template: spec.planner"), TRIALS | {"name": "trial"}]
SWAPPED = [y("name: small, template: spec.planner")]
SELECTOR = {"kinds": ["Sweep"]}
EVERY_ROLE = pool(selector=SELECTOR)
BY_NAME = overlay(selector=SELECTOR, roles=[{"names": ["planner"], **pool("a")["spec"]}, {"names": ["small"], "roleSpec": {"retries": 1}, **pool("b")["spec"]}])  # fmt: skip


def under(roles, obj):
    return KindRegistry([read_workload_kind(sweep_kind(roles=roles))]).workload(fresh(obj))


def created(patch):
    return admit_create(under(AS_FIRST, sweep()), context([patch])).obj


def followed(roles, obj, *overlays):
    for _ in range(4):
        if not (found := assess(under(roles, obj), context(overlays))).intent:
            return obj
        obj = found.result.obj
    raise AssertionError("the reconciler does not come to rest")


@pytest.mark.parametrize("patch", [EVERY_ROLE, BY_NAME], ids=["every role", "by name"])
@pytest.mark.parametrize("follows_first", [False, True])
def test_a_renamed_role_keeps_its_undo(patch, follows_first):
    stored = followed(RENAMED, created(patch), patch) if follows_first else created(patch)
    assert followed(RENAMED, stored) == sweep()


def test_a_rename_alone_changes_no_template():
    assert followed(RENAMED, stored := created(EVERY_ROLE), EVERY_ROLE)["spec"] == stored["spec"]


def test_a_patch_by_name_leaves_the_role_that_lost_the_name():
    assert (
        followed(RENAMED, created(BY_NAME), BY_NAME)["spec"]["planner"]
        == sweep()["spec"]["planner"]
    )


@pytest.mark.parametrize("roles", [AS_FIRST[:1], AS_FIRST[1:], SWAPPED], ids=["trials", "planner", "its name goes to another"])  # fmt: skip
@pytest.mark.parametrize("patch", [EVERY_ROLE, BY_NAME], ids=["every role", "by name"])
def test_a_role_that_is_taken_out_is_undone_once_it_is_back(roles, patch):
    stored = followed(roles, followed(roles, created(patch), patch))
    assert RECORD in stored["metadata"]["annotations"]
    assert followed(AS_FIRST, stored) == sweep()


def test_its_entry_goes_with_its_template():
    stored = followed(AS_FIRST[1:], created(EVERY_ROLE))
    without = edited(stored, lambda obj: obj["spec"].pop("planner"))
    assert "annotations" not in followed(AS_FIRST[1:], without)["metadata"]


TWO = [y("name: planner, template: spec.planner"), y("name: judge, template: spec.judge"), TRIALS]
EDITS = {
    "renamed": RENAMED,
    "swapped": [TWO[0] | {"name": "judge"}, TWO[1] | {"name": "planner"}, TRIALS],
    "taken out": TWO[1:],
    "another nameFrom": [*TWO[:2], TRIALS | {"nameFrom": "alias"}],
    "no nameFrom": [*TWO[:2], y("each: spec.trials, name: trial, template: pod")],
}


def with_own_pools(aliases=("one", "two")):
    obj = sweep(planner=template(nodeSelector={"pool": "p"}), judge=template(nodeSelector={"pool": "j"}))  # fmt: skip
    for trial, alias in zip(obj["spec"]["trials"], aliases, strict=True):
        trial["alias"], trial["pod"]["spec"]["nodeSelector"] = alias, {"pool": trial["id"]}
    return obj


def reordered(obj):
    return edited(obj, lambda it: it["spec"]["trials"].reverse())


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("patch", [EVERY_ROLE, BY_NAME], ids=["every role", "by name"])
class TestAnEditOfTheKindCostsNoUndo:
    def test_after_the_author_has_reordered_a_list(self, edit, patch):
        stored = admit_create(under(TWO, with_own_pools()), context([patch])).obj
        sent = under(TWO, reordered(stored))
        stored = admit_update(sent, under(TWO, stored), context([patch]), Intent.AUTHOR).obj
        assert followed(TWO, followed(EDITS[edit], stored)) == reordered(with_own_pools())

    def test_of_a_record_from_an_earlier_release(self, edit, patch):
        stored = admit_create(under(TWO, with_own_pools()), context([patch])).obj
        record = read_record(under(TWO, stored), context([patch]))
        text = annotations_for(replace(record, locations={}))[RECORD]
        stored["metadata"]["annotations"][RECORD] = "5" + text[1:]
        upgraded = followed(TWO, stored, patch)
        assert upgraded["spec"] == stored["spec"]
        assert followed(TWO, followed(EDITS[edit], upgraded)) == with_own_pools()


@pytest.mark.parametrize("edit", ["renamed", "swapped", "taken out"])
def test_nor_that_of_a_copy_which_is_made_after_it(edit):
    stored = admit_create(under(TWO, with_own_pools()), context([EVERY_ROLE])).obj
    copy = admit_create(under(EDITS[edit], stored), context([EVERY_ROLE])).obj
    assert followed(TWO, copy) == with_own_pools()


def test_nor_where_the_new_names_are_the_old_ones_in_another_order():
    sent = with_own_pools(aliases=("large", "small"))
    stored = admit_create(under(TWO, sent), context([BY_NAME])).obj
    assert followed(EDITS["another nameFrom"], stored) == sent
