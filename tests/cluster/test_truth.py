"""Status is true of the stored templates, by whatever path they came to be."""

import json

from tests.cluster.other_webhook import other_webhook, overwrites_the_pool
from tests.support.api import eventually
from tests.support.builders import (
    RECORD,
    applied,
    env,
    overlay,
    owned_by,
    pod_of,
    pool,
    pool_of,
    ray_cluster,
    ray_job,
    ray_service,
    torchx_job,
    volcano_job,
)
from tests.support.clusters import metric, refuse_template_changes, webhooks_pass_over
from tests.support.commands import podoverlay


def listed(status):
    return [(entry["name"], entry["state"], entry["reason"]) for entry in status["workloads"]]


def for_this_namespace(api, patch):
    here = {"matchLabels": {"kubernetes.io/metadata.name": api.namespace}}
    return api.create(overlay(api.namespace, True, namespaceSelector=here, **patch["spec"]))


def unseen(api, workload, change):
    """An edit that does not pass the webhook."""

    def stored_as_sent():
        sent = api.get(workload)
        change(sent)
        tried = api.send("PUT", api.path(sent), sent, dryRun="All")
        assert (tried["spec"], tried["metadata"].get("annotations")) == (
            sent["spec"],
            sent["metadata"].get("annotations"),
        )
        return api.replace(sent)

    return eventually(stored_as_sent)


def test_a_lost_value_is_put_back_where_rollout_allows_and_reported_elsewhere(api):
    api.create(pool())
    cluster, service = api.create(ray_cluster()), api.create(ray_service())
    with webhooks_pass_over(api):
        for workload in (cluster, service):
            unseen(api, workload, lambda obj: pod_of(obj)["nodeSelector"].update(pool="other"))
        eventually(lambda: api.get(pool())["status"]["pending"] == 1)
    assert listed(api.settled(pool(), applied=1, held=1)) == [("serve", "held", "WouldRestart")]
    assert (pool_of(api.get(cluster)), pool_of(api.get(service))) == ("gpu", "other")


def test_another_webhook_that_keeps_overwriting_is_reported_and_not_fought(api, cluster, tmp_path):
    api.create(pool())
    with other_webhook(api, tmp_path, overwrites_the_pool, reinvocation="IfNeeded"):
        eventually(lambda: pool_of(api.try_out(volcano_job())) == "theirs")
        job = api.create(volcano_job())
        assert listed(api.settled(pool(), held=1)) == [("train", "held", "Overwritten")]
        before = api.get(job)
        api.settled(api.create(env("marker", selector={"names": ["none"]})), matched=0)
        eventually(lambda: metric(cluster.replica, "podoverlay_queue_depth") == 0)
        assert api.get(job) == before


def test_a_hand_written_owner_reference_is_reported(api):
    must, parent = for_this_namespace(api, pool()), api.create(ray_job("parent"))
    child = api.create(owned_by(ray_cluster("child"), parent))
    assert applied(child) == []
    status = api.settled(must, applied=1, skipped=1)
    assert listed(status) == [("child", "skipped", "UnknownOwner")]
    assert "UnknownOwner" in explained(api, "raycluster/child")[f"cluster/{api.namespace}"]
    api.set_status(parent, rayClusterName="child")
    api.settled(must, matched=1)
    api.delete(must)


def test_a_newer_record_that_got_past_the_webhook_is_reported_and_can_be_removed(api):
    with webhooks_pass_over(api):
        eventually(lambda: "annotations" in api.try_out(ray_cluster(annotations={RECORD: "9:x"}))["metadata"])  # fmt: skip
        stored = api.create(ray_cluster(annotations={RECORD: "9:x"}))
    must = for_this_namespace(api, pool())
    assert listed(api.settled(must, held=1)) == [("train", "held", "UnreadableRecord")]
    api.kubectl("annotate", "raycluster/train", f"{RECORD}-")
    api.settled(must, applied=1)
    assert pool_of(api.get(stored)) == "gpu"
    api.delete(must)


def explained(api, reference):
    arguments = ("explain", reference, "-n", api.namespace, "-o", "json")
    overlays = json.loads(podoverlay(*arguments, KUBECONFIG=api.kubeconfig).stdout)["overlays"]
    return {it["overlay"]: (it["state"], it["reason"], it["message"]) for it in overlays}


def test_status_diff_and_explain_give_one_outcome(api):
    refuse_template_changes(api, message="the pool s3cret is closed")
    workloads = {"raycluster/plain": ray_cluster("plain"), "rayservice/serve": ray_service()}
    workloads |= {"rayjob/job": ray_job("job"), "vcjob/refused": volcano_job("refused")}
    for workload in workloads.values():
        api.create(workload)
    status = api.settled(api.create(env(value="s3cret")), applied=1, held=3)
    said = {it["name"]: (it["state"], it["reason"], it["message"]) for it in status["workloads"]}
    assert said["refused"][1] == "Refused"
    assert "the pool ... is closed" in said["refused"][2]
    shown = podoverlay("diff", "-n", api.namespace, KUBECONFIG=api.kubeconfig).stdout
    for reference, workload in workloads.items():
        outcome = said.get(workload["metadata"]["name"], ("applied", "", ""))
        assert explained(api, reference)["patch"] == outcome
        assert not outcome[1] or "overlay patch is {} ({}): {}".format(*outcome) in shown


def test_the_first_status_counts_workloads_that_are_slow_to_assess(api):
    api.settled(api.create(overlay("seen", mainContainer={"tty": True})), matched=0)
    for name in "abc":
        api.create(torchx_job(300, name))
    api.settled(overlay("seen"), applied=3)
    new = api.create(overlay("new", mainContainer={"stdin": True}))
    assert eventually(lambda: api.get(new).get("status", {}).get("matched")) == 3
