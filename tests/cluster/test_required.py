"""What a required overlay refuses, and all that it never does."""

import json

import pytest

from tests.support import queue
from tests.support.api import Refusal, eventually
from tests.support.builders import (
    QUEUE,
    applied,
    audit,
    checkpoint_gc,
    main_of,
    overlay,
    pod_of,
    ray_cluster,
    ray_job,
    ray_service,
    ray_spec,
    redis_cleanup,
    volcano_job,
    with_http_port,
)
from tests.support.commands import on_cluster, podoverlay

FINALIZER = {"metadata": {"finalizers": ["example.com/keep"]}}


def refusal_of(action, *arguments):
    with pytest.raises(Refusal) as raised:
        action(*arguments)
    assert raised.value.code == 403
    assert "immutable" not in raised.value.message.lower()
    return raised.value.message


@pytest.fixture
def misfit(api):
    """From before the overlay, which would break it."""
    stored = api.apply(with_http_port(ray_cluster()))
    api.settled(api.create(audit()), skipped=1)
    return stored


@pytest.mark.parametrize("build", [ray_cluster, ray_job, ray_service, volcano_job])
def test_a_create_is_refused_in_the_words_of_render(api, build):
    api.create(audit())
    message = refusal_of(api.create, with_http_port(build()))
    done = podoverlay("render", stdin=[audit(), with_http_port(build())], expect=2)
    assert done.stdout == ""
    assert message.endswith(done.stderr.partition("default/")[2].partition(": ")[2].strip())
    assert all(part in message for part in ("overlay audit", "ports[", "change the workload"))
    assert applied(api.create(build())) == ["audit"]


def test_a_name_never_brings_the_word_that_flux_deletes_for(api):
    api.create(audit("immutable-root"))
    assert "imm*table-root" in refusal_of(api.create, with_http_port(ray_cluster()))


def test_an_authors_update_of_templates_or_labels_is_refused_until_it_fits(api, misfit):
    refusal_of(api.patch, misfit, {"metadata": {"labels": {"team": "rl"}}})
    refusal_of(api.edit, misfit, lambda obj: main_of(obj).update(image="app:2"))
    assert api.get(misfit)["spec"] == misfit["spec"]
    assert applied(stored := api.apply(ray_cluster())) == ["audit"]
    refusal_of(api.apply, with_http_port(ray_cluster()))
    assert api.get(stored)["spec"] == stored["spec"]


def test_scaling_and_a_reapply_go_through(api, misfit):
    scale = [{"op": "replace", "path": "/spec/workerGroupSpecs/0/replicas", "value": 4}]
    scaled = with_http_port(ray_cluster())
    scaled["spec"]["workerGroupSpecs"][0]["replicas"] = 4
    # The annotation has the webhook called, which scaling alone does not.
    scaled["metadata"]["annotations"] = {"podoverlay.dev/skip": "other"}
    assert api.apply(scaled)["spec"]["workerGroupSpecs"][0]["replicas"] == 4
    assert "overlay audit is left out" in api.warnings
    scale[0]["value"] = 0
    assert api.patch(misfit, scale)["spec"]["workerGroupSpecs"][0]["replicas"] == 0
    assert api.set_status(misfit, state="ready")["status"]["state"] == "ready"


def test_finalizers_and_deletion_go_through(api, misfit):
    def as_a_go_controller(obj):
        obj["metadata"] |= FINALIZER["metadata"]
        main_of(obj)["resources"] = {}

    api.edit(misfit, as_a_go_controller)
    api.delete(misfit)
    api.patch(misfit, {"metadata": {"labels": {"state": "going"}}})
    api.patch(misfit, {"metadata": {"finalizers": None}})
    eventually(lambda: not api.list("ray.io/v1", "RayCluster"))


def test_a_finished_workload_can_be_labelled(api):
    job = api.create(with_http_port(ray_job()))
    api.set_status(job, jobDeploymentStatus="Complete")
    api.create(audit())
    assert api.patch(job, {"metadata": {"labels": {"keep": "no"}}})["metadata"]["labels"]


def test_kueue_admits_and_evicts(api):
    waiting = api.create(with_http_port(ray_cluster(labels=QUEUE, suspend=True)))
    api.settled(api.create(audit()), skipped=1)
    running = api.replace(queue.admitted(api.get(waiting)))
    assert pod_of(running)["nodeSelector"] == queue.FLAVOR
    assert api.replace(queue.evicted(api.get(running), waiting))["spec"] == waiting["spec"]


def test_a_multikueue_copy_is_admitted_and_listed(api):
    api.create(audit())
    copy = ray_job(labels={"kueue.x-k8s.io/multikueue-origin": "manager"}, cluster=ray_spec())
    api.create(with_http_port(copy))
    assert api.settled(audit(), skipped=1)["workloads"][0]["reason"] == "MultiKueue"


@pytest.mark.parametrize("build", [redis_cleanup, checkpoint_gc])
def test_a_gc_job_is_admitted(api, build):
    patch = {"mainContainer": audit()["spec"]["mainContainer"]}
    api.create(overlay(required=True, auxiliary=[{"tasks": ["gc"], **patch}]))
    assert not applied(api.create(with_http_port(build())))
    assert "overlay patch is left out" in api.warnings


def test_status_is_an_audit(api, misfit):
    api.delete(audit())
    api.create(ray_service())
    api.create(ray_cluster("fits"))
    status = api.settled(api.create(audit()), applied=1, held=1, skipped=1)
    assert [(it["name"], it["reason"]) for it in status["workloads"]] == [("train", "WouldBreak"), ("serve", "WouldRestart")]  # fmt: skip
    workloads = json.loads(on_cluster(api, "status", "-o", "json").stdout)["workloads"]
    assert {it["name"]: it["lacksRequired"] for it in workloads} == {"fits": [], "train": ["audit"], "serve": ["audit"]}  # fmt: skip
    done = on_cluster(api, "status")
    table = done.stdout.partition("REQUIRED OVERLAY THAT IT LACKS")[2].splitlines()[1:]
    assert [line.split() for line in table] == [["raycluster/train", "audit", "WouldBreak"], ["rayservice/serve", "audit", "WouldRestart"]]  # fmt: skip
    assert "a required overlay is missing from 2" in done.stderr


def test_diff_predicts_the_audit(api):
    api.create(with_http_port(ray_cluster()))
    api.create(ray_cluster("fits"))
    done = on_cluster(api, "diff", "-o", "json", "-f", "-", stdin=[audit()], expect=1)
    workloads = json.loads(done.stdout)["workloads"]
    assert {it["name"]: it["lacksRequired"] for it in workloads} == {"fits": [], "train": ["audit"]}
    assert "1 workload would lack the current version of a required overlay" in done.stderr


def test_diff_predicts_a_refused_update(api, misfit):
    file = with_http_port(ray_cluster(labels={"team": "rl"}))
    done = on_cluster(
        api, "diff", "-f", "-", "--kubeconfig", api.kubeconfig, stdin=[file], expect=2
    )
    assert refusal_of(api.apply, file).endswith(done.stderr.rpartition("/train: ")[2].strip())
