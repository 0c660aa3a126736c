import base64
import json
import os
import random
import zlib
from collections import Counter

import pytest
import yaml

from podoverlay.engine.record.codec import record_json
from podoverlay.engine.select.index import OverlayIndex
from podoverlay.recent import RecentResults
from podoverlay.schema.node import bundled_schema
from podoverlay.spec.overlay import key_of
from tests.support.builders import (
    QUEUE,
    RECORD,
    ROOT,
    applied,
    as_workload,
    edited,
    fresh,
    main_of,
    meaning,
    overlay,
    places,
    pod_label,
    pod_of,
    pool,
    pool_of,
    ray_cluster,
    torchx_job,
    y,
)
from tests.support.queue import admitted, evicted
from tests.support.steps import (
    compiled,
    create,
    reconcile,
    record_of,
    settled,
    standing,
    undone,
    update,
)

ROUNDS = int(os.environ.get("ROUNDS", "400"))


def packed(body, number=1):
    text = body if isinstance(body, bytes) else json.dumps(body).encode()
    return f"{number}:" + base64.b64encode(zlib.compress(text)).decode()


def editing_head(edit):
    return packed({"overlays": [], "edits": [{"roles": ["head"], "edit": edit}]})


UNREADABLE = {
    "noise": "hello",
    "empty": "",
    "not base64": "1:!!!",
    "cut short": packed({"overlays": [], "edits": []})[:-8],
    "not JSON": packed(b"{"),
    "another shape": packed([1]),
    "a bad edit": editing_head({"fields": {"spec": {"entries": 5}}}),
    "a bad old value": editing_head({"fields": {"spec": {"fields": {"volumes": {"old": 5}}}}}),
    "a bad overlay": packed(
        {
            "edits": [],
            "overlays": [
                y(
                    "id: a, rollout: Safe, content: {mode: Override, priority: 0, patches: [{mainContainer: {env: 5}}]}"
                )
            ],
        }
    ),
    "a bomb": packed(b" " * 100_000_000),
    "a bomb by roles": packed(
        {"overlays": [], "edits": [{"roles": ["a"] * 9999, "edit": {"old": "x" * 9999}}]}
    ),
    "a bomb by values": packed({"overlays": [], "edits": [], "more": [[]] * 200_000}),
    "no format 2": "2:x",
    "oversized": "1:" + "A" * 300_000,
    "newer": "9:whatever",
}


def carrying(text):
    stored = create(ray_cluster(), pool()).obj
    stored["metadata"]["annotations"][RECORD] = text
    return stored


@pytest.mark.parametrize("damage", UNREADABLE)
def test_an_unreadable_record_warns_and_loses_nothing(damage):
    stored = carrying(UNREADABLE[damage])
    reset = stored | {"spec": ray_cluster()["spec"]}
    resets = [] if damage == "newer" else [update(reset, stored, pool())]
    for result in (update(stored, stored, pool()), *resets, reconcile(stored, pool())):
        assert result.obj["spec"] == stored["spec"]
        assert RECORD in result.warnings[-1]
    assert create(stored, pool()).obj["spec"] == stored["spec"]


def test_a_damaged_incoming_record_gives_way_to_the_stored_one():
    stored = create(ray_cluster(), pool()).obj
    result = update(carrying("noise"), stored, pool())
    assert result.obj == stored
    assert "stored record" in result.warnings[0]


def test_a_damaged_record_is_written_anew_once():
    healed = reconcile(carrying("noise"), pool()).obj
    assert applied(healed) == ["patch"]
    assert reconcile(healed, pool()).warnings == []


def test_a_newer_record_is_never_overwritten():
    stored = carrying("9:whatever")
    assert reconcile(stored, pool("new")).obj == stored
    assert update(ray_cluster(), stored, pool()).obj["metadata"] == stored["metadata"]
    assert standing(stored, pool("new")) == {"patch": ("held", "UnreadableRecord")}


@pytest.mark.parametrize("text", ["2:x", "9:x"])
def test_a_hand_written_record_keeps_no_overlay_away(text):
    stored = create(ray_cluster(annotations={RECORD: text})).obj
    assert stored == ray_cluster()
    sent = ray_cluster(annotations={RECORD: text})
    assert update(sent, stored).obj == stored


@pytest.mark.parametrize("text", ["2:x", "9:x"])
def test_an_unreadable_record_can_be_removed(text):
    stored = carrying(text)
    removed = update(edited(stored, lambda o: o["metadata"]["annotations"].pop(RECORD)), stored).obj
    assert "annotations" not in removed["metadata"]
    assert pool_of(settled(removed, pool("new"))) == "new"


@pytest.mark.parametrize(
    "broken",
    ["merge.undo.Undo.run", "engine.merging.merger.merge_target", "engine.record.read.read_edit"],
)
def test_a_bug_of_ours_is_not_taken_for_a_damaged_record(broken, monkeypatch):
    stored = create(ray_cluster(), pool()).obj
    # An earlier test may have read the same edit, or merged a like role.
    monkeypatch.setattr("podoverlay.engine.record.read._EDITS", RecentResults(room=0))
    monkeypatch.setattr("podoverlay.engine.merging.role_cache._MODELS", RecentResults(room=0))
    monkeypatch.setattr(f"podoverlay.{broken}", lambda *_: {}["bug"])
    for run in (lambda: reconcile(stored, pool()), lambda: create(stored, pool())):
        with pytest.raises(KeyError, match="bug"):
            run()


def body_of(obj):
    return json.loads(
        zlib.decompress(base64.b64decode(obj["metadata"]["annotations"][RECORD].rpartition(":")[2]))
    )


def running_under_kueue():
    """Its record has most of what format 2 can hold."""
    stored, original = fixture()
    for obj in (stored, original):
        obj["metadata"]["labels"] |= QUEUE
        obj["spec"]["suspend"] = True
    one, two = (pod_label(value, name="stage") for value in ("one", "two"))
    keep = OverlayIndex([compiled(one)])
    for overlay_id in applied(stored):
        keep.put_invalid(key_of(overlay_id, "default"))
    stored = settled(stored, index=keep)
    keep.put(compiled(two))
    stored = settled(stored, index=keep)
    return update(admitted(stored), stored, index=keep).obj


@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_record_with_any_one_value_changed_is_refused_or_safe_to_use(number):
    stored = running_under_kueue() if number == 2 else fixture(number)[0]
    chance, body, answers = random.Random(1), body_of(stored), Counter()
    assert number != 2 or {"queueAdded", "queueStale"} <= body["targets"][0].keys()
    for _ in range(ROUNDS):
        damaged = fresh(body)
        parent, key = chance.choice(list(places(damaged)))
        parent[key] = chance.choice([None, 5, -1, "x", [], {}, [5], {"a": 5}, [{}], True])
        if chance.random() < 0.1:
            del parent[key]
        workload = fresh(stored)
        workload["metadata"]["annotations"][RECORD] = packed(damaged, number)
        changed = edited(workload, lambda o: main_of(o).update(image="other"))
        result = update(changed, workload)
        answers[bool(result.unreadable)] += 1
        if result.unreadable:
            assert result.obj["spec"] == changed["spec"]
            assert "is damaged" in result.warnings[-1]
        # Whatever it restores, the workload keeps its shape and still takes a cluster Override.
        for obj in (result.obj, create(workload).obj, reconcile(workload).obj):
            assert as_workload(obj).shape_problems(bundled_schema()) == []
        must = overlay(cluster=True, template={"spec": {"subdomain": "must"}})
        assert pod_of(create(workload, must).obj)["subdomain"] == "must"
    assert answers[True] > ROUNDS / 2 > answers[False] > ROUNDS / 20


def test_undoing_a_hand_written_record_can_be_stopped_at_each_step():
    missing = [y("key: {name: x}, edit: {fields: {env: {entries: []}}}")] * 4000
    edit = {"fields": {"spec": {"fields": {"containers": {"entries": missing}}}}}
    text = packed({"overlays": [], "targets": [{"keys": ["head"], "edit": edit}]}, 2)
    workload, steps = ray_cluster(annotations={RECORD: text}, workers={}), []
    main_of(workload)["env"] = [{"name": "A"}]
    create(workload, checkpoint=lambda: steps.append(1))
    assert 8 < len(steps) < 50


def test_the_record_holds_nothing_that_changes():
    other = ray_cluster("other")
    other["metadata"]["uid"] = "1"
    assert (
        create(other, pool()).obj["metadata"]["annotations"]
        == create(ray_cluster(), pool()).obj["metadata"]["annotations"]
    )


def test_replicas_share_their_edits():
    patch = overlay(
        mainContainer=y("env: [{name: A, value: b}], livenessProbe: {tcpSocket: {port: 1}}")
    )
    merged = create(torchx_job(1024), patch, pool(name="b")).obj
    assert len(merged["metadata"]["annotations"][RECORD]) < 4096
    assert undone(merged) == torchx_job(1024)


def fixture(number=1):
    file = ROOT / f"tests/fixtures/record-format-{number}.yaml"
    return tuple(yaml.safe_load_all(file.read_text()))


def rewritten(stored):
    """Its record's body once it is read and written again, but for the format that merged it."""
    body = json.loads(record_json(record_of(stored)))
    assert all(entry.pop("format") < 6 for entry in body["targets"]) and body.pop("rules") == 3
    return body


def test_format_1_is_undone_whole():
    stored, original = fixture()
    assert stored["metadata"]["annotations"][RECORD].startswith("1:")
    assert undone(stored) == original


def test_format_1_is_repeated_after_its_overlays_are_gone():
    stored, original = fixture()
    for obj in (stored, original):
        obj["spec"]["headGroupSpec"]["template"]["spec"]["hostname"] = "changed"
    assert update(original, fixture()[0]).obj["spec"] == stored["spec"]


def test_format_2_is_read_whole():
    stored, original = fixture(2)
    assert rewritten(stored) == body_of(stored)
    stopped = update(evicted(stored, original), stored).obj
    assert meaning(undone(stopped)) == meaning(original)


def test_format_3_is_read_whole_and_evaluated_from_the_record_alone():
    stored, original = fixture(3)
    assert rewritten(stored) == body_of(stored)
    assert undone(stored) == original
    main_of(original)["image"] = "app:2"
    index = OverlayIndex()
    index.put_invalid(key_of("patch", "default"))
    changed = update(original, stored, index=index).obj
    assert (main_of(changed)["image"], pool_of(changed)) == ("mirror/library/app:2", "rl-pool")


def test_format_6_is_read_whole():
    stored, original = fixture(6)
    assert rewritten(stored) == body_of(stored)
    assert undone(stored) == original
    assert update(original, stored).obj == stored
