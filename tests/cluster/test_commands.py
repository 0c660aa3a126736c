"""diff, explain and validate against a cluster."""

import json
from pathlib import Path

import pytest

from podoverlay.sandbox.process import free_port
from tests.support.api import eventually
from tests.support.builders import (
    HOST_ACCESS,
    edited,
    env,
    main_of,
    overlay,
    owned_by,
    pool,
    pool_of,
    ray_cluster,
    ray_job,
    ray_service,
    volcano_job,
    y,
)
from tests.support.clusters import refuse_template_changes, team_login
from tests.support.commands import from_scratch, on_cluster, podoverlay


@pytest.mark.anywhere
def test_diff_shows_what_would_change_and_what_would_be_held(api):
    stored = api.create(ray_cluster())
    api.create(ray_service())
    done = on_cluster(api, "diff", "-f", "-", stdin=[pool()], expect=1)
    assert f"RayCluster {api.namespace}/train\n  roles head, worker/small\n" in done.stdout
    assert "+       pool: gpu" in done.stdout
    assert "overlay patch is held (WouldRestart)" in done.stdout
    assert "2 workloads: 1 would change, 1 held" in done.stderr
    assert api.get(stored)["spec"] == stored["spec"]
    api.settled(api.create(pool()), applied=1)
    assert "0 would change, 1 held" in on_cluster(api, "diff", "-f", "-", stdin=[pool()]).stderr
    assert "WouldRestart" in on_cluster(api, "diff").stdout


def test_diff_keeps_a_patched_rollout_as_apply_does_and_warns_of_the_restart(api):
    def apply(value):
        api.kubectl("apply", objects=[pool(value)])

    apply("old")
    service = api.create(ray_service())
    api.settled(api.patch(pool(), {"spec": {"rollout": "Always"}}), applied=1)
    done = on_cluster(api, "diff", "-f", "-", stdin=[pool("new")], expect=1)
    assert "1 would change, 0 held" in done.stderr
    assert "disturbs running pods: KubeRay would build a second cluster" in done.stderr
    apply("new")
    eventually(lambda: pool_of(api.get(service)) == "new")


@pytest.mark.anywhere
def test_explain_tells_the_recorded_version_and_why_others_missed(api):
    api.apply(pool("old"))
    api.create(env("other", selector={"matchLabels": {"team": "cv"}}))
    api.create(ray_service())
    api.apply(pool("new"))
    arguments = ("explain", "rayservice/serve", "-o", "json", "-n", api.namespace)
    done = from_scratch(*arguments, program="kubectl-overlay", KUBECONFIG=api.kubeconfig)
    answer = json.loads(done.stdout)
    own = [o for o in answer["overlays"] if not o["overlay"].startswith("cluster/")]
    assert [(o["overlay"], o["state"]) for o in own] == [("patch", "held"), ("other", "unmatched")]
    assert own[1]["message"] == "selector wants team=cv, found no such label"
    assert answer["roles"][0]["fields"] == [
        {"path": "spec.nodeSelector.pool", "value": "old", "overlay": "patch", "losers": []}
    ]
    assert (
        "there is no raycluster/serve"
        in on_cluster(api, "explain", "raycluster/serve", expect=2).stderr
    )


def test_validate_uses_the_clusters_namespaces_and_overlays(api):
    granting = overlay(template={"spec": {"hostPID": True}})
    arguments = ("validate", "-f", "-", "--context", "sandbox")
    assert "host-access" in on_cluster(api, *arguments, stdin=[granting], expect=2).stderr
    api.label_namespace(HOST_ACCESS)
    assert "no problems" in on_cluster(api, *arguments, stdin=[granting]).stdout
    api.create(granting)
    api.label_namespace(dict.fromkeys(HOST_ACCESS))
    assert (
        "PodTemplateOverlay/patch: spec.template.spec.hostPID"
        in on_cluster(api, "validate", expect=2).stderr
    )


@pytest.mark.parametrize(
    "command",
    [
        ["diff"],
        ["explain", "raycluster/train"],
        ["validate"],
        ["status"],
        ["refresh", "raycluster/train"],
    ],
)
def test_no_cluster_or_no_rights_is_one_line(api, cluster, tmp_path, command):
    api.kubectl("create", "serviceaccount", "nobody")
    token = api.kubectl("create", "token", "nobody").stdout.strip()
    cases = [
        (token, None, "forbidden"),
        ("wrong", None, "credentials"),
        (token, f"https://127.0.0.1:{free_port()}", "cannot reach"),
    ]
    # They share their client, so one of them shows any noise at the interpreter's exit.
    run = from_scratch if command == ["status"] else podoverlay
    for token, url, words in cases:
        cluster.plane.write_kubeconfig(tmp_path / "config", {"token": token}, url)
        [line] = run(*command, "--kubeconfig", tmp_path / "config", expect=2).stderr.splitlines()
        assert words in line


def test_a_context_can_be_chosen_where_none_is_current(api, tmp_path):
    config = json.loads(Path(api.kubeconfig).read_text())
    config["current-context"], config["contexts"][0]["context"]["namespace"] = "", api.namespace
    (tmp_path / "config").write_text(json.dumps(config))
    api.create(ray_cluster())
    arguments = ("explain", "raycluster/train", "--kubeconfig", tmp_path / "config")
    assert api.namespace in podoverlay(*arguments, "--context=sandbox").stdout
    (tmp_path / "later").write_text('{"current-context": "other"}')
    files = f"{tmp_path / 'config'}:{api.kubeconfig}:{tmp_path / 'later'}"
    assert api.namespace in podoverlay(*arguments[:2], KUBECONFIG=files).stdout
    assert "no current context" in podoverlay(*arguments, expect=2).stderr
    assert 'did you mean "sandbox"' in podoverlay(*arguments, "--context=sandbx", expect=2).stderr


def test_a_team_with_rights_in_its_namespace_alone_can_explain(api, cluster, tmp_path):
    shared = api.create(pool(name=api.namespace, cluster=True, selector={"names": [api.namespace]}))
    api.create(ray_cluster(api.namespace))
    login = team_login(api, cluster.plane, tmp_path, "get,list:rayclusters,pto,namespaces")
    done = on_cluster(api, "explain", f"raycluster/{api.namespace}", "--kubeconfig", login)
    api.delete(shared)
    assert f"overlay cluster/{api.namespace} is applied" in done.stdout
    assert "may not list cluster overlays" in done.stderr


def test_diff_compares_a_file_with_the_live_workload_of_its_name(api):
    cluster = ray_cluster(labels={"team": "rl"})
    main_of(cluster)["ports"] = [{"containerPort": 80}]
    patch = pool(selector={"matchLabels": {"team": "rl"}})
    api.kubectl("apply", objects=[patch, cluster])

    def diff(*files, expect=1):
        return on_cluster(api, "diff", "-f", "-", "--context=sandbox", stdin=files, expect=expect)

    assert diff(cluster, patch, expect=0).stderr == "1 workload: 0 would change, 0 held\n"
    lines = diff(edited(cluster, lambda obj: main_of(obj).update(image="app:2")), patch).stdout
    assert [line for line in lines.splitlines() if line[:1] in ("+", "-")] == [
        "-       image: app:1",
        "+       image: app:2",
    ]
    assert (
        "-       pool: gpu"
        in diff(edited(cluster, lambda obj: obj["metadata"].pop("labels"))).stdout
    )
    assert "2 workloads: 1 would change" in diff(ray_cluster("new", {"team": "rl"})).stderr


def test_diff_warns_of_a_file_that_volcano_would_refuse(api):
    refuse_template_changes(api)
    api.create(volcano_job())
    other = edited(volcano_job(), lambda obj: main_of(obj).update(image="app:2"))
    assert (
        "Volcano refuses"
        in on_cluster(api, "diff", "-f", "-", "--context=sandbox", stdin=[other], expect=1).stderr
    )


def test_a_deletion_can_be_previewed_and_an_overlay_explained(api):
    api.create(pool())
    for workload in (ray_cluster(), ray_service()):
        api.create(workload)
    done = on_cluster(api, "diff", "--delete", "pto/patch", expect=1)
    assert "-       pool: gpu" in done.stdout
    assert "overlay patch is held (WouldRestart)" in done.stdout
    assert (
        'did you mean "patch"' in on_cluster(api, "diff", "--delete", "pto/pacth", expect=2).stderr
    )
    assert "expected pto/NAME" in on_cluster(api, "diff", "--delete", "patch", expect=2).stderr
    reached = json.loads(on_cluster(api, "explain", "pto", "patch", "-o", "json").stdout)[
        "workloads"
    ]
    assert [(it["name"], it["state"], it["roles"]) for it in reached] == [
        (name, "applied", ["head", "worker/small"]) for name in ("train", "serve")
    ]


def test_a_task_overlay_that_is_applied_already_is_no_change(api):
    api.create(ray_job())
    patch = overlay(auxiliary=[{"tasks": ["submitter"], **pool()["spec"]}])
    assert "task submitter" in on_cluster(api, "diff", "-f", "-", stdin=[patch], expect=1).stdout
    api.create(patch)
    assert (
        on_cluster(api, "diff", "-f", "-", stdin=[patch]).stderr
        == "1 workload: 0 would change, 0 held\n"
    )


def test_a_kind_that_the_caller_may_not_list_is_left_out_with_a_warning(api, cluster, tmp_path):
    for workload in (
        ray_cluster(),
        volcano_job(),
        owned_by(ray_cluster("child"), api.create(ray_job())),
    ):
        api.create(workload)
    login = team_login(
        api, cluster.plane, tmp_path, "get,list:rayclusters,jobs.batch.volcano.sh,pto"
    )
    done = on_cluster(api, "diff", "-f", "-", "--kubeconfig", login, stdin=[pool()], expect=1)
    assert "may not list RayJobs or RayServices" in done.stderr
    assert "cannot check whether Volcano's webhook" in done.stderr
    assert "2 workloads: 1 would change, 1 held" in done.stderr


def test_validate_and_diff_refuse_what_only_the_cluster_refuses(api):
    rule = y(
        "apiGroups: [podoverlay.dev], apiVersions: ['*'], resources: ['*'], operations: [CREATE]"
    )
    checks = [{"expression": f"request.namespace != '{api.namespace}'", "message": "not here"}]
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": api.namespace}}
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"scope": "Namespaced"}]},
        "validations": checks,
    }
    api.create(head | {"kind": "ValidatingAdmissionPolicy", "spec": policy})
    binding = api.create(
        head
        | {
            "kind": "ValidatingAdmissionPolicyBinding",
            "spec": {"policyName": api.namespace, "validationActions": ["Deny"]},
        }
    )
    eventually(
        lambda: api.kubectl("create", "--dry-run=server", objects=[pool()], check=False).returncode
    )
    for command in ("validate", "diff"):
        assert (
            "not here"
            in on_cluster(
                api, command, "-f", "-", "--context=sandbox", stdin=[pool()], expect=2
            ).stderr
        )
    api.delete(binding)


@pytest.mark.parametrize("command", ["diff", "explain raycluster/train", "status --pods", "validate -f -", "refresh raycluster/train --yes", "presets"])  # fmt: skip
def test_a_command_says_the_same_in_a_process_of_its_own(api, command):
    api.create(pool())
    api.create(ray_cluster())
    api.settled(pool(), applied=1)
    here = on_cluster(api, *command.split(), stdin=[pool()])
    apart = from_scratch(*command.split(), "-n", api.namespace, stdin=[pool()], KUBECONFIG=api.kubeconfig)  # fmt: skip
    assert (apart.stdout, apart.stderr) == (here.stdout, here.stderr) != ("", "")
