"""`refresh --held`, and the documented way to take every overlay out."""

import json
import re

import pytest

from podoverlay.engine.record.codec import our_annotations
from podoverlay.names import REFRESH
from podoverlay.tree import annotations_of
from tests.faults.test_leading import LEASE
from tests.support.api import eventually
from tests.support.builders import (
    ROOT,
    applied,
    env,
    meaning,
    pool,
    ray_cluster,
    ray_job,
    ray_service,
    y,
)
from tests.support.clusters import metric, team_login
from tests.support.commands import in_a_shell, in_this_process, on_cluster
from tests.support.pods import WORKER, is_gone, make_pod


@pytest.fixture
def services(api, deployment):
    """Each is held with two overlays that it lacks."""
    deployment.start("--request-rate=0")
    stored = [api.create(ray_service(name)) for name in ("a", "b")]
    for each in (env(), pool(name="other")):
        api.settled(api.create(each), held=2)
    return stored


def test_it_lists_what_would_restart_asks_and_moves_only_what_was_named(api, services):
    declined = on_cluster(api, "refresh", "pto/patch", "--held", stdin="n\n", expect=1)
    assert declined.stdout.count("its pods will restart: KubeRay would build a second cluster") == 2
    assert "Update 2 workloads, of which 2 will restart?" in declined.stderr
    assert [api.get(it) for it in services] == services

    done = on_cluster(api, "refresh", "pto/patch", "--held", stdin="y\n")
    assert done.stderr.endswith("2 workloads updated, 0 not updated\n")
    on_cluster(api, "refresh", "rayservice/a", "--held", "--yes")
    assert [applied(api.get(it)) for it in services] == [["other", "patch"], ["patch"]]
    api.settled(api.apply(env(value="2"), force="true"), held=2)


def test_it_has_the_callers_rights_and_no_more(api, cluster, services, tmp_path):
    login = team_login(api, cluster, tmp_path, "get,list:rayservices,pto")
    done = on_cluster(
        api, "refresh", "pto/patch", "--held", "--yes", "--kubeconfig", login, expect=1
    )
    assert 'cannot patch resource "rayservices"' in done.stderr
    assert [api.get(it) for it in services] == services


def test_a_move_that_is_refused_is_left_and_lets_no_later_edit_through(api, services):
    head = y("apiVersion: admissionregistration.k8s.io/v1") | {"metadata": {"name": api.namespace}}
    rule = y(
        "apiGroups: [ray.io], apiVersions: [v1], operations: [UPDATE], resources: [rayservices]"
    )
    check = {"expression": "object.spec == oldObject.spec", "message": "not today"}
    api.create(head | {"kind": "ValidatingAdmissionPolicy", "spec": {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}})  # fmt: skip
    binding = api.create(head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": {"policyName": api.namespace, "validationActions": ["Deny"]}})  # fmt: skip
    try:
        eventually(lambda: api.kubectl("patch", "rayservice/a", "--dry-run=server", "--type=merge", "-p", "spec: {serveConfigV2: x}", check=False).returncode)  # fmt: skip
        done = on_cluster(api, "refresh", "pto/patch", "--held", "--yes", expect=1)
    finally:
        api.delete(binding)
    assert (done.stderr, "not today" in done.stdout) == (
        "0 workloads updated, 2 not updated\n",
        True,
    )
    assert not [it for it in map(api.get, services) if applied(it) or REFRESH in annotations_of(it)]


def test_the_documented_uninstall_undoes_all_that_it_can_and_says_what_is_left(api, deployment):
    deployment.start("--request-rate=0")
    api.create(env())
    api.create(pool(name="stays", rollout="OnCreate"))
    authored = [ray_cluster(), ray_service(), ray_cluster("recreated", upgradeStrategy={"type": "Recreate"})]  # fmt: skip
    for workload in (*authored, ray_job("started")):
        assert applied(api.create(workload)) == ["patch", "stays"]
    page = (ROOT / "docs/install.md").read_text().partition("## Uninstall")[2]
    delete, refresh = re.search(r"```sh\n(.*?)\n```", page, re.DOTALL)[1].splitlines()
    in_a_shell(api, delete)
    refresh = refresh.split()[1:]
    assert "rollout Always" not in on_cluster(api, "status").stdout

    done = in_this_process(*refresh, "--yes", "-o", "json", KUBECONFIG=api.kubeconfig, expect=1)
    [left] = json.loads(done.stdout)["left"]
    assert (left["name"], [it["reason"] for it in left["overlays"]]) == ("started", ["Started"] * 2)
    for workload in authored:
        now = api.get(workload)
        assert (meaning(now), our_annotations(now)) == (meaning(workload), {})
    again = in_this_process(*refresh, KUBECONFIG=api.kubeconfig, expect=1)
    assert "rayjob/started" in again.stdout
    assert again.stderr == "0 workloads updated, 1 not updated\n"


def test_refresh_of_all_namespaces_replaces_every_stuck_pod(api, deployment):
    deployment.start()
    pod = make_pod(api, api.create(ray_cluster()), WORKER, "w")
    api.settled(api.create(pool()), stuckPods=1)
    done = in_this_process("refresh", "-A", "--yes", KUBECONFIG=api.kubeconfig)
    assert done.stdout.splitlines()[1].split() == [api.namespace, "w", WORKER, "stuck", "replace"]
    assert is_gone(api, pod)


def test_a_replica_leads_though_the_cluster_refuses_an_owner_for_an_older_lease(api, deployment, follows):  # fmt: skip
    deployment.admin.create(LEASE)
    deployment.start()
    follows(api.create(ray_cluster()), "gpu")
    assert "ownerReferences" not in deployment.admin.get(LEASE)["metadata"]


def test_the_lease_goes_with_the_operators_account(deployment):
    admin, replica = deployment.admin, deployment.start()
    eventually(lambda: metric(replica, "podoverlay_leader"))
    lease = admin.get(LEASE)
    replica.kill()
    admin.kubectl("delete", "serviceaccount", "podoverlay")
    try:
        eventually(lambda: is_gone(admin, lease))
    finally:
        admin.kubectl("create", "serviceaccount", "podoverlay")
