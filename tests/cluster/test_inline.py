"""A job's own patch, and overlays together, on a real API server."""

import json

import pytest

from tests.support.api import Api, Refusal, eventually
from tests.support.builders import (
    INLINE_PATCHES,
    PATCH,
    USE,
    annotate,
    applied,
    env,
    fresh,
    main_of,
    overlay,
    pool,
    pool_of,
    ray_cluster,
    ray_job,
    template,
    volcano_job,
    y,
)
from tests.support.clusters import team_login
from tests.support.commands import podoverlay
from tests.support.kinds import catalogued

ON_GPUS = "template: {spec: {nodeSelector: {pool: gpu}}}"


def test_a_patch_is_refused_until_the_namespace_allows_it_and_undone_when_it_no_longer_does(api):
    workload = ray_cluster(annotations={PATCH: ON_GPUS})
    with pytest.raises(Refusal) as refusal:
        api.create(workload)
    assert refusal.value.code == 403 and "inline-patches=enabled" in refusal.value.message
    api.label_namespace(INLINE_PATCHES)
    assert pool_of(api.create(workload)) == "gpu"

    assert pool_of(api.patch(workload, annotate({}, PATCH, ON_GPUS.replace("gpu", "cpu")))) == "cpu"
    with pytest.raises(Refusal) as refusal:
        api.patch(workload, annotate({}, PATCH, "mainContainer: {tty: 1}"))
    assert refusal.value.code == 403 and "mainContainer.tty" in refusal.value.message

    api.label_namespace(dict.fromkeys(INLINE_PATCHES))
    eventually(lambda: not applied(api.get(workload)))
    assert pool_of(api.get(workload)) is None
    api.patch(workload, {"metadata": {"labels": {"still": "editable"}}})
    assert eventually(
        lambda: [it for it in api.events(workload) if "inline-patches" in it["message"]]
    )


def test_a_bad_patch_on_a_submitters_template_refuses_the_create_and_the_edit(api):
    api.label_namespace(INLINE_PATCHES)
    good = ray_job(submitterPodTemplate=annotate(template(), PATCH, ON_GPUS))
    bad = {"submitterPodTemplate": annotate(template(), PATCH, "mainContainer: {tty: 1}")}
    with pytest.raises(Refusal, match=r"on submitter: mainContainer\.tty"):
        api.create(ray_job(**bad))
    api.create(good)
    with pytest.raises(Refusal, match=r"on submitter: mainContainer\.tty"):
        api.patch(good, {"spec": bad})


def test_a_preset_that_comes_later_reaches_the_role_that_names_it(api):
    workload = api.create(ray_cluster(workers={"small": annotate(template(), USE, "fast")}))
    api.settled(api.create(pool(name="fast", optIn=True)), applied=1)
    stored = api.get(workload)
    assert pool_of(stored) == "gpu" and "nodeSelector" not in stored["spec"]["headGroupSpec"]["template"]["spec"]  # fmt: skip


@pytest.mark.parametrize("verbs", ["create,get,list", "get,list"])
def test_an_author_with_no_right_to_overlays_can_run_status_and_explain(
    api, cluster, tmp_path, verbs
):
    api.label_namespace(INLINE_PATCHES)
    api.create(env(name="team"))
    api.create(volcano_job(annotations={PATCH: ON_GPUS}))
    login = team_login(api, cluster.plane, tmp_path, f"{verbs}:jobs.batch.volcano.sh")
    with pytest.raises(Refusal):
        Api(login, api.namespace).list("podoverlay.dev/v1alpha1", "PodTemplateOverlay")

    def run(*arguments, **options):
        return podoverlay(*arguments, "-n", api.namespace, "--kubeconfig", login, "-o", "json", **options)  # fmt: skip

    done = run("explain", "volcanojob/train")
    assert (
        "you may not list overlays, so only those that a workload already has are shown"
        in done.stderr
    )
    [group] = json.loads(done.stdout)["roles"]
    assert {it["overlay"] for it in group["fields"]} == {"(inline)", "team"}
    [listed] = json.loads(run("status").stdout)["workloads"]
    assert {it["overlay"]: it["state"] for it in listed["overlays"]} == {"(inline)": "applied", "team": "applied"}  # fmt: skip
    assert "forbidden" in run("explain", "pto/team", expect=2).stderr


@pytest.mark.usefixtures("catalogue_on")
def test_a_second_request_of_a_claim_is_added_only_where_the_api_server_takes_it(api):
    pod = template(**y("resourceClaims: [{name: dev, resourceClaimTemplateName: t}]"))
    pod["spec"]["containers"][0] |= y("resources: {claims: [{name: dev, request: gpu}]}")
    patch = api.create(overlay(selector={"kinds": ["*"]}, rollout="Always", **y("mainContainer: {resources: {claims: [{name: dev, request: nic}]}}")))  # fmt: skip
    assert not applied(api.create(ray_cluster(head=pod, workers={})))
    assert "only one entry for each name" in api.warnings

    def requests(obj):
        return [it["request"] for it in main_of(obj)["resources"]["claims"]]

    deployment = catalogued("Deployment", fresh(pod), fresh(pod))
    assert requests(api.apply(deployment)) == requests(api.apply(deployment)) == ["gpu", "nic"]
    api.delete(patch)
    eventually(lambda: requests(api.get(deployment)) == ["gpu"])
