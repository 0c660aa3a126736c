"""status, refresh and doctor, and the warnings about idle parts."""

import json

import pytest

from tests.support.api import Refusal, eventually
from tests.support.builders import (
    applied,
    batch_job,
    env,
    overlay,
    owned_by,
    pod_of,
    pool,
    pool_of,
    ray_cluster,
    ray_job,
    ray_service,
    template,
    volcano_job,
    y,
)
from tests.support.clusters import refuse_template_changes, team_login
from tests.support.commands import in_a_shell, on_cluster, printed_command
from tests.support.pods import MARK, RUNNING, WORKER, changes_of, make_pod, names


def fits(text):
    return max(map(len, text.splitlines())) <= 100


@pytest.fixture
def stuck(api):
    """A cluster with a stuck pod, a gated one and one that runs, all behind."""
    stored = api.create(ray_cluster())
    make_pod(api, stored, WORKER, "stuck")
    make_pod(api, stored, WORKER, "gated", schedulingGates=[{"name": "g"}])
    make_pod(api, stored, "head", "runs", RUNNING)
    api.settled(api.create(pool("cpu")), stuckPods=2)
    return stored


def test_status_lists_every_workload_and_the_pods_that_are_behind(api, stuck):
    for number in range(22):
        api.create(ray_service(f"a-service-with-a-name-as-long-as-they-come-{number}"))
    long_name = "an-overlay-with-a-very-long-name-" + "x" * 60
    api.settled(api.create(env(long_name, selector={"kinds": ["RayService"]})), held=22)
    answer = json.loads(on_cluster(api, "status", "--pods", "-o", "json").stdout)
    cluster, *services = answer["workloads"]
    assert [[it["reason"] for it in each["overlays"]] for each in services] == [["WouldRestart", ""]] * 22  # fmt: skip
    assert (cluster["stuckPods"], cluster["overlays"][0]["reason"]) == (2, "StuckPods")
    assert {pod["name"]: pod["state"] for pod in cluster["pods"]} == {"gated": "gated", "runs": "started", "stuck": "stuck"}  # fmt: skip
    done = on_cluster(api, "status", "--pods")
    assert fits(done.stdout)
    assert {long_name, f"rayservice/{services[0]['name']}"} <= set(done.stdout.split())
    assert f"`podoverlay refresh raycluster/train -n {api.namespace}`" in done.stdout
    assert done.stderr == "23 workloads, 2 stuck pods\n"
    assert ["stuck", WORKER, "stuck", "patch"] in [
        line.split() for line in done.stdout.splitlines()
    ]


def test_status_says_why_other_pods_wait_and_that_an_overlay_is_undone(api):
    assert f"no workload in namespace {api.namespace}" in on_cluster(api, "status").stderr
    api.create(pool("nowhere"))
    unschedulable = y("type: PodScheduled, status: 'False', message: no node has that label")
    make_pod(api, api.create(ray_cluster()), WORKER, "w", {"conditions": [unschedulable]})
    done = on_cluster(api, "status", "--pods")
    assert "no node has that label" in done.stdout
    assert done.stderr == "1 workload, 0 stuck pods, 1 other Pending pod\n"
    api.delete(pool())
    eventually(lambda: changes_of(api.get(ray_cluster())))
    [cluster] = json.loads(on_cluster(api, "status", "--pods", "-o", "json").stdout)["workloads"]
    assert [(it["state"], it["reason"]) for it in cluster["overlays"]] == [("undone", "StuckPods")]
    assert (cluster["stuckPods"], cluster["otherPendingPods"]["count"]) == (1, 0)


def test_diff_says_which_pods_the_apply_then_replaces(api, stuck):
    def outlook(patch, expect):
        done = on_cluster(api, "diff", "-f", "-", "-o", "json", stdin=[patch], expect=expect)
        return json.loads(done.stdout)["workloads"][0]["stuckPods"]

    assert outlook(pool("cpu", mainContainer={"workingDir": "/a"}), 1) == {
        "replaced": [],
        "left": ["gated", "stuck"],
    }
    replacing = pool("cpu", pendingPods="Replace")
    assert outlook(replacing, 0) == {"replaced": ["stuck"], "left": ["gated"]}
    assert "1 Pending pod would be replaced: stuck" in on_cluster(api, "diff", "-f", "-", stdin=[replacing]).stdout  # fmt: skip
    api.settled(api.apply(replacing), stuckPods=1)
    assert names(api) == ["gated", "runs"]
    make_pod(api, api.get(stuck), WORKER, "successor")
    assert outlook(pool("cpu", pendingPods="Replace", mainContainer={"workingDir": "/a"}), 1)[
        "replaced"
    ] == ["successor"]


def test_diff_tries_an_edit_without_the_fields_that_the_file_drops(api):
    api.apply(pool(remove=["spec.affinity"]))
    assert "denied" not in on_cluster(api, "diff", "-f", "-", stdin=[pool(mode="Default")]).stderr


def test_refresh_lists_asks_and_replaces_only_what_it_listed(api, stuck):
    declined = on_cluster(api, "refresh", "raycluster/train", stdin="n\n")
    assert ["stuck", WORKER, "stuck", "replace"] in [line.split() for line in declined.stdout.splitlines()]  # fmt: skip
    assert "Replace 1 pod?" in declined.stderr
    assert "--yes" in on_cluster(api, "refresh", "raycluster/train", expect=2).stderr
    assert names(api) == ["gated", "runs", "stuck"]
    on_cluster(api, "refresh", "raycluster", "train", stdin="y\n")
    assert names(api) == ["gated", "runs"]
    assert "work of 1 started pod will be lost" in on_cluster(api, "refresh", "raycluster/train", "--running", stdin="n\n").stderr  # fmt: skip
    done = on_cluster(api, "refresh", "raycluster/train", "--running", "--yes", "-o", "json")
    assert {pod["name"]: pod["replaced"] for pod in json.loads(done.stdout)["pods"]} == {"gated": False, "runs": True}  # fmt: skip
    assert names(api) == ["gated"]


def test_refresh_has_the_callers_rights_and_no_more(api, cluster, stuck, tmp_path):
    login = team_login(api, cluster.plane, tmp_path, "get,list:rayclusters,pods")
    done = on_cluster(api, "refresh", "raycluster/train", "--yes", "--kubeconfig", login, expect=2)
    assert 'cannot delete resource "pods"' in done.stderr
    assert len(names(api)) == 3


def test_refresh_annotates_a_volcano_jobs_pods_and_names_what_it_is_not_for(api):
    pod = make_pod(api, api.create(volcano_job()), "trainer", "t")
    api.settled(api.create(pool()), stuckPods=1)
    on_cluster(api, "refresh", "vcjob/train", "--yes")
    assert MARK in api.get(pod)["metadata"]["annotations"]
    api.create(owned_by(ray_cluster("child"), api.create(ray_job())))
    api.create(batch_job())
    assert "not of a BatchJob" in on_cluster(api, "refresh", "batchjob/step", expect=2).stderr
    assert (
        "belongs to rayjob/train" in on_cluster(api, "refresh", "raycluster/child", expect=2).stderr
    )
    assert (
        "no pod of rayjob/train with an outdated"
        in on_cluster(api, "refresh", "rayjob/train").stderr
    )


def doctor(api, *arguments):
    """Other tests leave faults behind in this cluster, so the exit status may be either."""
    done = on_cluster(api, "doctor", "-o", "json", *arguments, expect=None)
    findings = json.loads(done.stdout)["findings"]
    assert done.returncode == any(it["result"] == "fault" for it in findings)
    return {it["check"]: it for it in findings}


def test_doctor_passes_a_sound_install_and_tells_a_team_what_it_could_not_check(api, cluster, tmp_path):  # fmt: skip
    of_the_operator = ("replicas", "webhooks", "certificate", "leader", "rights")
    for_everyone = ("admission", "crds", "pendingPods")
    found = doctor(api)
    assert {found[check]["result"] for check in (*of_the_operator, *for_everyone)} == {"ok"}
    found = doctor(api, "--kubeconfig", team_login(api, cluster.plane, tmp_path, "list,create:pto"))
    assert {found[check]["result"] for check in (*for_everyone, "volcano")} == {"ok"}
    assert {(found[it]["result"], found[it]["message"][:11]) for it in of_the_operator} == {("unchecked", "you may not")}  # fmt: skip


def test_a_held_volcano_job_follows_once_the_command_from_doctor_is_run(api):
    refuse_template_changes(api)
    job = api.create(volcano_job())
    assert "held (Immutable)" in on_cluster(api, "diff", "-f", "-", stdin=[pool()]).stdout
    [entry] = api.settled(api.create(pool()), held=1)["workloads"]
    assert f"validatingadmissionpolicy/{api.namespace}" in entry["message"]
    assert "volcano-exemption.yaml" in entry["message"]

    report = on_cluster(api, "doctor", expect=1).stdout
    assert fits(report)
    in_a_shell(api, printed_command(report))
    api.settled(pool(), applied=1)
    assert (pool_of(api.get(job)), api.get(job)["metadata"]["uid"]) == (
        "gpu",
        job["metadata"]["uid"],
    )
    on_cluster(api, "diff", "-f", "-", stdin=[pool("other")], expect=1)
    with pytest.raises(Refusal, match="may not change"):
        api.edit(job, lambda obj: pod_of(obj).update(hostname="mine"))


def test_an_idle_entry_is_told_by_apply_diff_and_status_until_a_workload_meets_it(api):
    api.create(ray_cluster(workers={"gpu-workers": template()}))
    typo = pool(roles=[y("names: [gpu-worker], mainContainer: {workingDir: /w}")])
    words = 'spec.roles[0]: matches no role; none is named gpu-worker; did you mean "gpu-workers"?'
    assert words in on_cluster(api, "diff", "-f", "-", stdin=[typo], expect=1).stderr
    assert words in api.kubectl("apply", objects=[typo]).stderr
    assert api.settled(typo, applied=1)["warnings"] == [words]
    for command in (["status"], ["diff"], ["explain", "pto/patch"]):
        assert words in on_cluster(api, *command).stderr
    other = api.create(ray_cluster("other", workers={"gpu-worker": template()}))
    assert "warnings" not in api.settled(typo, applied=2)
    api.delete(other)
    assert api.settled(typo, applied=1)["warnings"] == [words]


def test_an_overlay_may_come_before_its_workloads_and_status_follows_what_then_exists(api):
    early = pool(selector={"names": ["trian"]})
    assert api.kubectl("apply", objects=[early]).stderr == ""
    assert "have none yet" in api.settled(early)["warnings"][0]
    api.create(ray_cluster())
    eventually(lambda: 'did you mean "train"' in api.settled(early)["warnings"][0])


def test_a_namespace_selector_that_matches_no_namespace_warns(api):
    api.label_namespace({api.namespace: "research"})
    typo = overlay(api.namespace, True, namespaceSelector={"matchLabels": {api.namespace: "reserch"}}, **pool()["spec"])  # fmt: skip
    done = api.kubectl("apply", "--dry-run=server", objects=[typo])
    assert f'matches no namespace; no namespace has {api.namespace}=reserch; did you mean "{api.namespace}=research"?' in done.stderr  # fmt: skip


def test_an_overlay_that_no_longer_reaches_its_stuck_pods_is_undone_in_both_places(api):
    api.create(pool())
    make_pod(api, cluster := api.create(ray_cluster()), WORKER, "stuck")
    eventually(lambda: api.get(pool())["status"]["applied"])
    listed = api.settled(api.apply(pool(selector={"names": ["other"]}), force="true"), stuckPods=1)["workloads"]  # fmt: skip
    [shown] = json.loads(on_cluster(api, "status", "-o", "json").stdout)["workloads"]
    assert not applied(api.get(cluster))
    assert [it["state"] for it in listed + shown["overlays"]] == ["undone", "undone"]


def test_status_shows_refused_workloads_beyond_those_that_an_overlay_lists(api):
    refuse_template_changes(api, message="not during the freeze")
    for number in range(25):
        api.create(volcano_job(f"job-{number}"))
    assert len(api.settled(api.create(pool()), held=25)["workloads"]) == 20
    shown = json.loads(on_cluster(api, "status", "-o", "json").stdout)["workloads"]
    assert [(it["state"], it["reason"]) for each in shown for it in each["overlays"]] == [("held", "Refused")] * 25  # fmt: skip


@pytest.mark.parametrize("flags", [[], ["--held"]])
def test_refresh_warns_of_an_overlay_that_no_workload_has(api, flags):
    api.create(pool())
    api.create(ray_cluster())

    def said(reference):
        return on_cluster(api, "refresh", reference, "--yes", *flags).stderr

    assert "no workload has" not in said("pto/patch")
    assert "no workload has overlay pach" in said("pto/pach")
    assert "for a namespaced overlay, give pto/patch -n NAMESPACE" in said("cluster/patch")


def test_diff_names_a_pruned_overlay_however_few_workloads_it_has(api):
    api.settled(api.create(pool(name="old")))
    report = on_cluster(api, "diff", "-f", "-", "--prune", stdin=[pool(name="new")]).stdout
    assert ["old", "deleted"] in [line.split()[:2] for line in report.splitlines()]
