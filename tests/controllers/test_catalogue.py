"""Kinds of the catalogue beside their own controllers."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.controllers.pods import level_in, running, succeed, uids
from tests.support.api import Api, eventually
from tests.support.builders import BATCH_JOBS, applied, env, overlay, template
from tests.support.kinds import catalogue_files, catalogued, turned_on

pytestmark = [pytest.mark.controllers, pytest.mark.usefixtures("kinds_on")]

PODS = "app=w"


@pytest.fixture(scope="module")
def kinds_on(cluster):
    with turned_on(Api(cluster.kubeconfig), catalogue_files("Deployment", "CronJob")):
        yield


def level(value, *kinds, **spec):
    return env(value=value, selector={"kinds": kinds}, **spec)


def test_a_deployment_rolls_only_when_it_is_asked_to_or_rolls_anyway(api):
    api.apply(level("1", "Deployment"))
    authored = catalogued("Deployment")
    api.create(authored)
    first = running(api, PODS)
    assert level_in(first[0]) == "1"

    [entry] = api.settled(api.apply(level("2", "Deployment")), held=1)["workloads"]
    assert entry["reason"] == "WouldRestart"
    api.kubectl("scale", "deployment/train", "--replicas=2")
    both = running(api, PODS, 2)
    assert uids(first) < uids(both)
    assert len(api.list("apps/v1", "ReplicaSet")) == 1

    api.kubectl("set", "image", "deployment/train", "main=other")
    restarted = running(api, PODS, 2, other_than=both)
    assert {level_in(pod) for pod in restarted} == {"2"}
    assert len(api.list("apps/v1", "ReplicaSet")) == 2

    api.apply(level("3", "Deployment", rollout="Always"))
    rolled = running(api, PODS, 2, other_than=restarted)
    assert {level_in(pod) for pod in rolled} == {"3"}
    api.settled(overlay(), applied=1)
    api.delete(overlay())
    assert {level_in(pod) for pod in running(api, PODS, 2, other_than=rolled)} == {None}
    assert not applied(api.get(authored))


def test_a_rollback_gets_todays_overlay_and_is_undone_whole(api):
    """`rollout undo` copies an old template and old annotations back."""
    api.apply(level("1", "Deployment", rollout="Always"))
    authored = catalogued("Deployment")
    api.create(authored)
    first = running(api, PODS)
    api.kubectl("set", "image", "deployment/train", "main=other")
    second = running(api, PODS, other_than=first)
    api.apply(level("2", "Deployment", rollout="Always"))
    third = running(api, PODS, other_than=second)

    api.kubectl("rollout", "undo", "deployment/train", "--to-revision=1")
    [pod] = running(api, PODS, other_than=third)
    assert (pod["spec"]["containers"][0]["image"], level_in(pod)) == (first[0]["spec"]["containers"][0]["image"], "2")  # fmt: skip
    api.delete(overlay())
    assert level_in(running(api, PODS, other_than=[pod])[0]) is None


def test_a_cron_jobs_next_job_has_the_overlay_once(api):
    api.label_namespace(BATCH_JOBS)
    cron_job = catalogued("CronJob", second=template(labels={"app": "w"}))
    cron_job["spec"] |= {"suspend": True, "schedule": "* * * * *"}
    api.create(cron_job)
    fields = {"spec": {"jobTemplate": {"spec": {"ttlSecondsAfterFinished": 0}}}}
    api.settled(api.apply(level("1", "CronJob", "BatchJob")), applied=1)
    api.settled(
        api.apply(overlay("ttl", selector={"kinds": ["CronJob"]}, workload=fields)), applied=1
    )

    # A run that it has missed starts at once.
    missed = datetime.now(UTC) - timedelta(minutes=2)
    api.set_status(cron_job, lastScheduleTime=f"{missed:%Y-%m-%dT%H:%M:%SZ}")
    api.patch(cron_job, {"spec": {"suspend": False, "concurrencyPolicy": "Forbid"}})
    [pod] = running(api, PODS)
    assert level_in(pod) == "1"
    [job] = api.list("batch/v1", "Job")
    assert not applied(job)

    api.patch(cron_job, {"spec": {"suspend": True}})
    succeed(api, pod)
    eventually(lambda: api.list("batch/v1", "Job") == [])


def test_a_job_set_and_its_jobs_are_patched_once(api, cluster):
    if "jobset" not in cluster.processes:
        pytest.skip("the CONTROLLERS folder has no jobset")
    with turned_on(api, catalogue_files("JobSet")):
        api.label_namespace(BATCH_JOBS)
        entry = {"names": ["small"], "roleSpec": {"template": {"spec": {"backoffLimit": 2}}}}
        api.apply(level("1", "JobSet", "BatchJob"))
        api.apply(overlay("retries", selector={"kinds": ["JobSet"]}, roles=[entry]))
        job_set = api.create(catalogued("JobSet"))
        first = running(api, "jobset.sigs.k8s.io/jobset-name=train", 2)
        assert {level_in(pod) for pod in first} == {"1"}
        jobs = api.list("batch/v1", "Job")
        assert [(job["spec"]["backoffLimit"], bool(applied(job))) for job in jobs] == [(6, False), (2, False)]  # fmt: skip

        [held] = api.settled(api.apply(level("2", "JobSet", "BatchJob", rollout="Always")), held=1)[
            "workloads"
        ]
        assert held["reason"] == "Immutable"
        # Its webhook would refuse this if we changed a template along with it.
        api.patch(job_set, {"metadata": {"labels": {"a": "b"}}})
        for pod in first:
            succeed(api, pod)
        eventually(lambda: api.get(job_set)["status"]["terminalState"] == "Completed")
