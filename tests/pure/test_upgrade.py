"""An upgrade alone changes no template."""

import pytest

from tests.builders import applied, edited, first_release, main_of, pod_of, pool, pool_of
from tests.pure.steps import create, reconcile, update

CASES = first_release()


@pytest.fixture(params=CASES)
def case(request):
    return [CASES[request.param][key] for key in ("overlay", "authored", "stored")]


def test_it_stands_through_the_reconciler_and_a_reapply(case):
    overlay, authored, stored = case
    assert pod_of(create(authored, overlay, from_before=True).obj) != pod_of(stored)
    assert reconcile(stored, overlay, from_before=True).obj == stored
    assert update(authored, stored, overlay, from_before=True).obj == stored


def test_it_stands_while_another_overlay_comes_and_goes(case):
    overlay, _, stored = case
    both = reconcile(stored, overlay, pool(name="other"), from_before=True).obj
    assert (pool_of(both), set(applied(both))) == ("gpu", {"other", "patch"})
    assert reconcile(both, overlay, from_before=True).obj["spec"] == stored["spec"]


def test_an_edit_to_the_role_brings_todays_rules(case):
    overlay, authored, stored = case
    changed = edited(authored, lambda obj: main_of(obj).update(image="app:2"))
    today = create(changed, overlay, from_before=True).obj
    assert update(changed, stored, overlay, from_before=True).obj["spec"] == today["spec"]


def test_deleting_the_overlay_gives_the_authors_object_back(case):
    _, authored, stored = case
    assert reconcile(stored).obj == authored
