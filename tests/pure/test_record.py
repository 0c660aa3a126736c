import base64
import json
import random
import zlib

import pytest
import yaml

from tests.builders import (
    RECORD,
    ROOT,
    applied,
    edited,
    fresh,
    main_of,
    overlay,
    places,
    pool,
    pool_of,
    ray_cluster,
    torchx_job,
    y,
)
from tests.pure.steps import create, reconcile, undone, update


def packed(body):
    text = body if isinstance(body, bytes) else json.dumps(body).encode()
    return "1:" + base64.b64encode(zlib.compress(text)).decode()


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
    "oversized": "1:" + "A" * 300_000,
    "newer": "3:whatever",
}


def carrying(text):
    stored = create(ray_cluster(), pool()).obj
    stored["metadata"]["annotations"][RECORD] = text
    return stored


@pytest.mark.parametrize("damage", UNREADABLE)
def test_an_unreadable_record_warns_and_loses_nothing(damage):
    stored = carrying(UNREADABLE[damage])
    reset = stored | {"spec": ray_cluster()["spec"]}
    for result in (
        update(stored, stored, pool()),
        update(reset, stored, pool()),
        reconcile(stored, pool()),
    ):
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


def test_a_newer_record_is_kept_for_the_release_that_wrote_it():
    stored = carrying("3:whatever")
    assert reconcile(stored, pool("new")).obj == stored
    assert update(ray_cluster(), stored, pool()).obj == stored


def test_no_change_to_a_records_content_blocks_a_workload():
    chance = random.Random(1)
    stored, _ = fixture()
    body = json.loads(
        zlib.decompress(base64.b64decode(stored["metadata"]["annotations"][RECORD][2:]))
    )

    for _ in range(600):
        damaged = fresh(body)
        parent, key = chance.choice(list(places(damaged)))
        parent[key] = chance.choice([None, 5, "x", [], {}, [5], {"a": 5}, [{}], True])
        workload = fresh(stored)
        workload["metadata"]["annotations"][RECORD] = packed(damaged)
        changed = edited(workload, lambda o: main_of(o).update(image="other"))
        assert pool_of(create(workload, pool()).obj) == "gpu"
        assert update(changed, workload).obj["spec"]["headGroupSpec"]["template"]["spec"][
            "containers"
        ]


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


def fixture():
    return tuple(yaml.safe_load_all((ROOT / "tests/fixtures/record-format-1.yaml").read_text()))


def test_format_1_is_undone_whole():
    stored, original = fixture()
    assert stored["metadata"]["annotations"][RECORD].startswith("1:")
    assert undone(stored) == original


def test_format_1_is_repeated_after_its_overlays_are_gone():
    stored, original = fixture()
    for obj in (stored, original):
        obj["spec"]["headGroupSpec"]["template"]["spec"]["hostname"] = "changed"
    assert update(original, fixture()[0]).obj["spec"] == stored["spec"]
