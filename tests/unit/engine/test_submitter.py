"""What a RayJob's submitter takes from the top-level patch, and what it lacks once it exists."""

import pytest

from podoverlay.status.tasks import changes_to_task
from tests.support.builders import (
    QUEUE,
    applied,
    as_workload,
    computed,
    overlay,
    pod_of,
    pool,
    ray_job,
    redis_cleanup,
    submitter,
    template,
    y,
)
from tests.support.steps import assessed, context, create, undone

TOLERATIONS, SECRETS = y("tolerations: [{key: a}]"), y("imagePullSecrets: [{name: registry}]")
BOTH = TOLERATIONS | SECRETS
EVERYTHING = {"template": {"spec": BOTH | y("nodeSelector: {pool: gpu}"), "metadata": y("labels: {a: b}")}} | y("mainContainer: {workingDir: /w}, remove: [spec.restartPolicy]")  # fmt: skip
OTHER_IMAGE = {"spec": {"containers": [{"name": "submit", "image": "other:1"}]}}


def gained(owner, *overlays, job=None):
    job = job or submitter(owner)
    result = create(job, *overlays, owner=owner)
    assert (undone(result.obj), result.refusals) == (job, [])
    assert result.obj["spec"]["template"].keys() == {"spec"}
    return {key: it for key, it in pod_of(result.obj).items() if it != pod_of(job).get(key)}


@pytest.mark.parametrize(
    ("owner", "expected"),
    [
        (ray_job(), BOTH),
        (ray_job(submitterPodTemplate=template()), TOLERATIONS),
        (ray_job(labels=QUEUE, submitterPodTemplate=template()), BOTH),
        (None, TOLERATIONS),
    ],
    ids=["KubeRay's default", "a template of its own", "the default as Kueue writes it", "no RayJob"],
)  # fmt: skip
def test_it_takes_tolerations_and_where_it_runs_the_heads_image_pull_secrets(owner, expected):
    assert gained(owner, overlay(**EVERYTHING)) == expected


def test_under_kueue_another_image_gets_no_pull_secret():
    owner = ray_job(labels=QUEUE, submitterPodTemplate=OTHER_IMAGE)
    job = submitter(owner)
    pod_of(job).update(OTHER_IMAGE["spec"])
    assert gained(owner, overlay(**EVERYTHING), job=job) == TOLERATIONS


@pytest.mark.parametrize("entry", [{}, {"names": ["*"]}])
def test_an_entry_of_roles_does_not_reach_it(entry):
    assert gained(ray_job(), overlay(roles=[entry | EVERYTHING])) == {}


def test_nor_does_it_when_only_the_record_is_left():
    patch = overlay(roles=[EVERYTHING], auxiliary=[{"tasks": ["submitter"], **pool()["spec"]}])
    stored = create(submitter(ray_job()), patch, owner=ray_job()).obj
    replayed = assessed(stored, owner=ray_job()).result.replayed
    assert replayed.value("submitter") == stored["spec"]["template"]


def test_a_clean_up_job_takes_nothing_and_an_overlay_with_neither_field_is_not_recorded():
    assert applied(create(redis_cleanup(), overlay(**EVERYTHING)).obj) == []
    assert applied(create(submitter(ray_job()), pool(), owner=ray_job()).obj) == []


@pytest.mark.parametrize("mode", ["Override", "Default"])
def test_an_auxiliary_entry_beats_what_it_takes(mode):
    def lasting(seconds):
        return y(f"tolerations: [{{key: a, effect: NoExecute, tolerationSeconds: {seconds}}}]")

    entry = {"tasks": ["submitter"], "template": {"spec": lasting(2)}}
    patch = overlay(mode=mode, template={"spec": lasting(1)}, auxiliary=[entry])
    assert gained(ray_job(), patch) == lasting(2)


def test_an_auxiliary_entry_can_remove_it():
    entry = y("tasks: [submitter], remove: [spec.tolerations]")
    assert gained(ray_job(), overlay(template={"spec": BOTH}, auxiliary=[entry])) == SECRETS


@pytest.mark.parametrize(
    ("patch", "value"),
    [
        ("{tolerations: [{key: $(variables.x)}], hostname: $(variables.x)}", "'a'"),
        ("$(variables.x)", "{'tolerations': dyn([{'key': 'a'}]), 'hostname': dyn('a')}"),
    ],
)
def test_computed_tolerations_reach_it_and_nothing_else_that_is_computed(patch, value):
    assert gained(ray_job(), computed(f"template: {{spec: {patch}}}", x=value)) == TOLERATIONS


@pytest.mark.parametrize(
    ("patch", "expected"),
    [
        ("template: {spec: {tolerations: [{key: a}], hostname: $(variables.x)}}", TOLERATIONS),
        ("template: {spec: {tolerations: [{key: $(variables.x)}], imagePullSecrets: [{name: registry}]}}", SECRETS),
        ("when: \"variables.x == 'a'\", template: {spec: {tolerations: [{key: a}]}}", {}),
    ],
)  # fmt: skip
def test_an_expression_that_was_written_for_roles_never_has_it_refused(patch, expected):
    required = computed(f"required: true, {patch}", x="template.metadata.labels['only-on-roles']")
    assert gained(ray_job(), required) == expected


def test_one_that_exists_lacks_only_the_overlays_that_would_change_it():
    def lacks(stored, *overlays):
        known = context(overlays, owner=ray_job())
        return [it.overlay for it in changes_to_task(as_workload(stored), known)]  # fmt: skip

    had, new = overlay("had", template={"spec": SECRETS}), overlay("new", template={"spec": TOLERATIONS})  # fmt: skip
    edited_for_roles = overlay("had", template={"spec": SECRETS | {"hostname": "h"}})
    stored = create(submitter(ray_job()), had, owner=ray_job()).obj
    assert lacks(stored, had, pool()) == lacks(stored, edited_for_roles) == []
    assert lacks(stored, edited_for_roles, new) == ["new"]
    assert lacks(stored) == ["had"]
