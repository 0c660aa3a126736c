"""Status, Events, logs and metrics."""

import json

from tests.support.api import eventually
from tests.support.builders import (
    SKIP,
    env,
    overlay,
    pool,
    ray_cluster,
    ray_service,
    volcano_job,
    y,
)
from tests.support.clusters import metric


def told(api, obj):
    return sorted(event["reason"] for event in api.events(obj))


def test_status_counts_every_state(api):
    for workload in (
        ray_cluster("plain"),
        ray_cluster("rival"),
        ray_service(),
        ray_cluster("out", annotations={SKIP: "*"}),
    ):
        api.create(workload)
    api.create(pool("other", "stronger", selector={"names": ["rival"]}))
    patch = api.create(pool())
    assert patch["status"] == {"observedGeneration": -1}
    status = api.settled(patch, matched=4, applied=2, held=1, skipped=1, conflicts=1)
    assert [(w["name"], w["reason"]) for w in status["workloads"]] == [
        ("rival", "Conflict"),
        ("serve", "WouldRestart"),
        ("out", "OptedOut"),
    ]
    api.kubectl("wait", "--for=condition=Ready", "pto/patch")
    api.delete(ray_cluster("rival"))
    api.settled(patch, matched=3, conflicts=0)


def test_a_part_that_is_skipped_shows_in_status_and_events(api):
    stored = api.create(ray_cluster())
    patch = api.create(overlay(template={"spec": y("containers: [{name: other, tty: true}]")}))
    [entry] = api.settled(patch, applied=1)["workloads"]
    assert (entry["reason"], "no container other" in entry["message"]) == ("Adjusted", True)
    eventually(lambda: told(api, stored) == ["Adjusted", "Applied"])


def test_status_lists_at_most_twenty_workloads(api):
    for number in range(22):
        api.create(volcano_job(f"j{number}"))
    assert len(api.settled(api.create(pool(rollout="OnCreate")), held=22)["workloads"]) == 20


def test_events_say_each_thing_once_and_nothing_of_a_dry_run(api):
    patch, service = api.create(pool()), api.create(ray_service("held", labels={"a": "b"}))
    api.try_out(ray_cluster("tried"))
    stored = api.apply(ray_cluster())
    eventually(lambda: told(api, stored) == told(api, service) == ["Applied"])
    eventually(lambda: told(api, patch) == ["Applied", "Applied"])
    api.settled(api.create(env("dry", dryRun=True)), matched=2)
    for number in range(3):
        api.apply(ray_cluster(labels={"round": str(number)}))
    api.create(
        overlay(
            "broken",
            selector={"names": ["train"]},
            mainContainer=y("volumeMounts: [{name: v, mountPath: /v}]"),
        )
    )
    api.delete(patch)
    eventually(lambda: told(api, stored) == ["Applied", "Skipped", "Undone"])
    eventually(lambda: told(api, service) == ["Applied", "Held"])
    assert told(api, ray_cluster("tried")) == told(api, env("dry")) == []


def test_env_values_appear_nowhere(api, cluster):
    api.create(ray_service())
    rivals = [
        env("a", value="s3cret-a"),
        env("b", value="s3cret-b"),
        env("c", value="s3cret-c", dryRun=True),
    ]
    rivals.append(env("d", "REDIS_USERNAME", "s3cret-d"))
    said = api.kubectl("apply", objects=[*rivals, ray_cluster()]).stderr
    said += json.dumps([api.settled(patch, matched=2) for patch in rivals])
    eventually(lambda: told(api, ray_cluster()) == ["Applied", "Applied", "Conflict", "Skipped"])
    said += json.dumps(api.list("v1", "Event")) + cluster.replica.log.read_text()
    assert "LEVEL" in said
    assert "s3cret" not in said


def test_logs_are_json_and_metrics_count(api, cluster):
    patched = 'podoverlay_admissions_total{result="patched",webhook="mutate"}'
    api.settled(api.create(pool()))
    before = metric(cluster.replica, patched)
    api.create(ray_cluster())
    api.settled(pool(), applied=1)
    assert metric(cluster.replica, patched) > before
    assert metric(cluster.replica, 'podoverlay_workloads{state="applied"}') >= 1
    assert metric(cluster.replica, "podoverlay_leader") == 1
    assert metric(cluster.replica, "podoverlay_queue_depth") is not None
    assert metric(cluster.replica, "podoverlay_certificate_expiry_timestamp_seconds") > 1e9
    assert all(
        {"time", "level", "message"} <= json.loads(line).keys()
        for line in cluster.replica.log.read_text().splitlines()
    )
