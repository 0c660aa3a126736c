"""Flux's kustomize-controller and Argo CD's application controller, with the manual's settings."""

from contextlib import closing, contextmanager

import pytest

from tests.controllers.gitops import running_argo_cd, running_flux
from tests.controllers.kueue import queued
from tests.controllers.pods import running, uids
from tests.support.api import Api, eventually
from tests.support.builders import (
    HOST_ACCESS,
    QUEUE,
    applied,
    audit,
    main_of,
    one_task,
    overlay,
    pool,
    pool_of,
    ray_job,
    ray_service,
    with_http_port,
    y,
)
from tests.support.clusters import metric
from tests.support.kinds import catalogue_files, catalogued, turned_on

pytestmark = pytest.mark.controllers


@pytest.fixture(scope="module", autouse=True)
def deployments_on(cluster):
    with turned_on(Api(cluster.kubeconfig), catalogue_files("Deployment")):
        yield


@pytest.fixture(scope="module")
def flux(cluster):
    with running_flux(cluster) as make:
        yield make


@pytest.fixture(scope="module")
def argo_cd(cluster):
    with running_argo_cd(cluster) as make:
        yield make


@pytest.fixture(params=["flux", "argo_cd"])
def git(request, api, tmp_path):
    with closing(request.getfixturevalue(request.param)(api, tmp_path / "git")) as repository:
        yield repository


def busy(level, **spec):
    """It adds to lists, overrides a value of the author's, removes one, and has one respelt."""
    container = f"env: [{{name: LEVEL, value: '{level}'}}], ports: [{{containerPort: 1}}], resources: {{limits: {{cpu: 0.5}}}}"
    sidecar = {"spec": {"containers": [{"name": "logs", "image": "logs:1"}]}}
    return overlay(mainContainer=y(container), remove=["mainContainer.tty"], template=sidecar, **spec)  # fmt: skip


def authored(workload):
    main_of(workload).update(y("tty: true, env: [{name: LEVEL, value: own}]"))
    return workload


def cluster_and_job():
    job = one_task()
    # Volcano refuses to re-apply a task that lacks these, with or without us.
    job["spec"]["tasks"][0] |= {"minAvailable": 1, "maxRetry": 3}
    return authored(queued(None)), authored(job)


def level_of(workload):
    return main_of(workload)["env"][0]["value"]


def versions(api, workloads):
    return [(it["uid"], it["generation"]) for it in (api.get(w)["metadata"] for w in workloads)]


def assert_at_rest(git, *workloads):
    git.synced()
    before = git.writes(), versions(git.api, workloads)
    for _ in range(3):
        git.compare()
        git.synced()
    assert (git.writes(), versions(git.api, workloads)) == before


def test_a_patched_workload_stays_in_sync_through_an_edit_and_a_deletion(git, api):
    cluster, job = cluster_and_job()
    git.commit(overlays=[busy(1)], workloads=[cluster, job])
    pods = running(api, "", 3)
    assert {level_of(api.get(it)) for it in (cluster, job)} == {"1"}
    assert_at_rest(git, cluster, job)
    assert (writes := git.writes())

    for overlays, level in (([busy(2)], "2"), ([], "own")):
        git.commit(overlays=overlays)
        eventually(lambda level=level: level_of(api.get(cluster)) == level, 90)
        assert level_of(api.get(job)) == "1", "a Volcano Job that runs is held"
        assert_at_rest(git, cluster, job)
        assert git.writes() == writes
    assert main_of(api.get(cluster))["tty"] and not applied(api.get(cluster))
    assert uids(running(api, "", 3)) == uids(pods)


def test_other_kinds_stay_in_sync_whether_they_follow_or_are_held(git, api):
    job, service = ray_job(cluster=queued(None)["spec"]), ray_service(**queued(None)["spec"])
    workloads = [authored(it) for it in (job, service, catalogued("Deployment"))]
    everywhere = {"selector": {"kinds": ["*"]}}
    git.commit(overlays=[busy(1, **everywhere)], workloads=workloads)
    eventually(lambda: api.get(job)["status"]["jobDeploymentStatus"] == "Running", 90)
    eventually(lambda: api.get(service)["status"]["serviceStatus"] == "Running", 90)
    # Flux takes out once what a controller's rewrite has added to the groups, with or without us.
    git.compare()
    assert_at_rest(git, *workloads)
    git.commit(overlays=[busy(2, **everywhere)])
    git.synced()
    api.settled(overlay(), held=3)
    assert_at_rest(git, *workloads)
    git.commit(overlays=[busy(2, rollout="Always", **everywhere)])
    eventually(lambda: [level_of(api.get(it)) for it in workloads] == ["1", "2", "2"], 90)
    assert_at_rest(git, *workloads)


def test_fields_that_git_edits_or_drops_arrive_and_the_overlay_stays(git, api):
    cluster, _ = cluster_and_job()
    cluster["spec"]["rayVersion"] = "2"
    git.commit(overlays=[busy(1, dryRun=True)], workloads=[cluster])
    git.synced()
    git.commit(overlays=[busy(1)])
    eventually(lambda: level_of(api.get(cluster)) == "1", 90)
    del cluster["spec"]["rayVersion"]
    main_of(cluster)["image"] = "app:2"
    git.commit(workloads=[cluster])
    git.synced()
    stored = api.get(cluster)
    assert (main_of(stored)["image"], level_of(stored)) == ("app:2", "1")
    assert "rayVersion" not in stored["spec"]
    assert_at_rest(git, cluster)


def test_a_workload_that_an_overlay_queues_runs_and_stays_in_sync(git, api, queue):
    cluster, _ = cluster_and_job()
    git.commit(overlays=[busy(1, workload={"metadata": {"labels": QUEUE}})], workloads=[cluster])
    pods = running(api, "", 2)
    git.compare()
    assert_at_rest(git, cluster)
    assert pool_of(api.get(cluster)) == "cpu", "what Kueue has added stays"
    assert uids(running(api, "", 2)) == uids(pods)


def test_a_new_rule_that_a_workload_does_not_fit_fails_no_comparison(git, api):
    cluster = with_http_port(cluster_and_job()[0])
    git.commit(overlays=[busy(1)], workloads=[cluster])
    git.synced()
    git.commit(overlays=[busy(1), audit()])
    git.synced()
    api.settled(audit(), skipped=1)
    assert_at_rest(git, cluster)


def test_force_recreates_nothing(git, api):
    cluster, job = cluster_and_job()
    git.commit(overlays=[audit(), busy(1)], workloads=[cluster, job])
    pods = running(api, "", 3)
    git.synced()
    git.commit(overlays=[audit(), busy(2)])
    eventually(lambda: level_of(api.get(cluster)) == "2", 90)
    git.synced()
    before = versions(api, [cluster, job])
    git.force()
    git.synced()
    git.commit(workloads=[with_http_port(cluster), job])
    git.force()
    eventually(lambda: "overlay audit is required, and would be left out" in git.complaint())
    assert versions(api, [cluster, job]) == before
    assert uids(running(api, "", 3)) == uids(pods)


@contextmanager
def no_leader(cluster, replica):
    api = Api(cluster.kubeconfig, "podoverlay-system")
    lease = y("apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: podoverlay}")
    api.patch(lease, {"spec": {"holderIdentity": "test", "leaseDurationSeconds": 3600}})
    try:
        eventually(lambda: not metric(replica, "podoverlay_leader"))
        yield
    finally:
        api.patch(lease, {"spec": {"holderIdentity": ""}})


def test_health_follows_the_overlay(git, cluster, replica):
    with no_leader(cluster, replica):
        git.commit(overlays=[pool("cpu")])
        eventually(lambda: git.health() == "Progressing")
    eventually(lambda: git.health() == "Healthy")
    git.synced()
    git.commit(overlays=[pool("cpu"), pool("cpu", "canary", replaces="patch", mode="Default")])
    eventually(lambda: git.health() == "Degraded")
    git.commit(overlays=[pool("cpu"), pool("cpu", "canary", replaces="patch")])
    eventually(lambda: git.health() == "Healthy", 90)


@pytest.fixture
def app(argo_cd, api, tmp_path):
    with closing(argo_cd(api, tmp_path / "git")) as repository:
        yield repository


def test_argo_cd_is_never_in_sync_without_its_server_side_diff(argo_cd, api, tmp_path):
    with closing(argo_cd(api, tmp_path / "git", without="ServerSideDiff")) as app:
        app.commit(overlays=[busy(1)], workloads=cluster_and_job()[:1])
        running(api, "", 2)
        app.compare()
        assert app.status()["sync"]["status"] == "OutOfSync"


@pytest.mark.parametrize("option", ["ServerSideApply", "IncludeMutationWebhook"])
def test_argo_cd_misses_a_dropped_field_without_either_option(argo_cd, api, tmp_path, option):
    with closing(argo_cd(api, tmp_path / "git", without=option)) as app:
        for overlays in ([pool(dryRun=True)], [pool()]):
            app.commit(overlays=overlays)
            app.synced()
        assert api.get(pool())["spec"]["dryRun"]


def test_an_overlay_that_is_degraded_keeps_argo_cd_from_no_later_commit(app, api):
    api.label_namespace(HOST_ACCESS)
    app.commit(overlays=[overlay(template={"spec": {"hostPID": True}})])
    app.synced()
    api.label_namespace(dict.fromkeys(HOST_ACCESS))
    eventually(lambda: app.health() == "Degraded")
    app.commit(workloads=cluster_and_job()[:1])
    app.synced()


def test_a_refused_dry_run_is_named_by_argo_cd_until_a_commit_mends_it(app, api):
    _, job = cluster_and_job()
    app.commit(workloads=[job])
    app.synced()
    app.commit(workloads=[authored(one_task())])
    eventually(lambda: "validatejob.volcano.sh" in app.complaint())
    assert app.status()["sync"]["status"] == "Unknown"
    app.commit(workloads=[job])
    app.synced()
