import json

import pytest
import yaml

from tests.support.api import Refusal, eventually
from tests.support.builders import (
    BATCH_JOBS,
    GPU_TOLERATION,
    HOST_ACCESS,
    RECORD,
    ROOT,
    SKIP,
    UPSTREAM,
    applied,
    batch_job,
    env,
    meaning,
    overlay,
    owned_by,
    pods,
    pool,
    pool_of,
    ray_cluster,
    ray_job,
    ray_service,
    torchx_job,
    volcano_job,
    y,
)
from tests.support.commands import rendered

needs_upstream = pytest.mark.skipif(
    not UPSTREAM.exists(), reason="the upstream samples are not given"
)


@pytest.mark.anywhere
@pytest.mark.parametrize("build", [ray_cluster, ray_job, ray_service, volcano_job])
def test_each_kind_is_admitted_as_render_says(api, build):
    api.create(pool())
    stored, [offline] = api.create(build()), rendered(stdin=[pool(), build()])
    assert pool_of(stored) == "gpu"
    assert meaning(stored) == meaning(offline)
    assert stored["metadata"]["annotations"] == offline["metadata"]["annotations"]


@needs_upstream
def test_every_upstream_sample_comes_back_with_the_overlay(api):
    patch = overlay(template={"spec": {"tolerations": [{"key": "checked"}]}}, **env()["spec"])
    files = sorted((UPSTREAM / "samples").rglob("*.yaml"))
    samples = [obj for file in files for obj in yaml.safe_load_all(file.read_text()) if obj]
    for number, sample in enumerate(samples):
        sample["metadata"] |= {"name": f"sample-{number}", "namespace": api.namespace}
    api.create(patch)
    answers = api.kubectl("apply", "--dry-run=server", "-o", "json", objects=samples).stdout
    stored, offline = (
        json.loads(answers)["items"],
        rendered("-n", api.namespace, stdin=[patch, *samples]),
    )
    assert len(stored) == len(samples) >= 104
    assert list(map(meaning, stored)) == list(map(meaning, offline))
    assert all(
        {"key": "checked"} in pod["tolerations"] for obj in stored for pod in pods(obj).values()
    )


@needs_upstream
def test_the_torchx_sample_gets_probes_on_its_servers_alone(api):
    patch = yaml.safe_load((ROOT / "examples/torchx-probes/overlay.yaml").read_text())
    api.create(overlay(**patch["spec"]))
    stored = api.create(yaml.safe_load((UPSTREAM / "samples/torchx/rollout.yaml").read_text()))
    for task, pod in pods(stored).items():
        for container in pod["containers"]:
            probes = {key for key in container if key.endswith("Probe")}
            assert probes == (
                {"livenessProbe", "readinessProbe"} if task.startswith("server") else set()
            )


@pytest.mark.anywhere
def test_an_overlay_is_in_force_for_the_very_next_request(api):
    missed = 0
    for number in range(200):
        patch = api.create(pool(name=f"o{number}", selector={"names": [f"j{number}"]}))
        missed += applied(api.try_out(volcano_job(f"j{number}"))) != [f"o{number}"]
        api.delete(patch)
        missed += applied(api.try_out(volcano_job(f"j{number}"))) != []
    assert missed == 0


@pytest.mark.anywhere
@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (
            "mainContainer: {livenesProbe: {}}",
            'spec.mainContainer.livenesProbe: unknown field; did you mean "livenessProbe"',
        ),
        ("selecter: {}, mainContainer: {tty: true}", 'did you mean "selector"'),
        ("selector: {kinds: [Job]}, mainContainer: {tty: true}", "VolcanoJob"),
        ("template: {spec: {hostIPC: true}}", "podoverlay.dev/host-access"),
    ],
)
def test_kubectl_apply_refuses_a_bad_overlay(api, spec, words):
    done = api.kubectl("apply", objects=[overlay(**y(spec))], check=False)
    assert done.returncode
    assert words in done.stderr


@pytest.mark.anywhere
def test_kubectl_apply_shows_warnings(api):
    broken = overlay(mainContainer=y("volumeMounts: [{name: none, mountPath: /m}]"))
    assert (
        "Warning: podoverlay: overlay patch is left out"
        in api.kubectl("apply", objects=[broken, ray_cluster()]).stderr
    )


def test_host_access_comes_and_goes_with_the_label(api):
    api.label_namespace(HOST_ACCESS)
    patch = api.create(overlay(template={"spec": {"hostIPC": True}}))
    stored = api.create(ray_cluster())
    assert applied(stored) == ["patch"]
    api.label_namespace(dict.fromkeys(HOST_ACCESS))
    eventually(lambda: not applied(api.get(stored)))
    api.kubectl("wait", "--for=condition=Stalled", "pto/patch")
    conditions = api.settled(patch, matched=0)["conditions"]
    assert [(c["type"], c["status"], c["reason"]) for c in conditions] == [
        ("Ready", "False", "Forbidden"),
        ("Stalled", "True", "Forbidden"),
    ]


@pytest.mark.parametrize("build", [ray_job, ray_service])
def test_a_child_cluster_is_not_patched_again(api, build):
    api.create(pool())
    parent = api.create(build())
    api.create(env("later"))
    spec = parent["spec"].get("rayClusterSpec") or parent["spec"]["rayClusterConfig"]
    child = owned_by(
        ray_cluster("child", annotations=parent["metadata"]["annotations"]), parent
    ) | {"spec": spec}
    stored = api.create(child)
    api.settled(pool(), matched=1)
    assert api.get(stored) == stored
    assert (stored["spec"], applied(stored)) == (spec, ["patch"])


@pytest.mark.anywhere
def test_a_plain_job_is_patched_once_its_namespace_opts_in_and_can_be_applied_again(api):
    sidecar = y("containers: [{name: side, image: s}], hostname: h")
    patch = api.create(overlay(selector={"kinds": ["BatchJob"]}, template={"spec": sidecar}))
    assert not applied(api.try_out(batch_job()))
    api.label_namespace(BATCH_JOBS)
    eventually(lambda: applied(api.try_out(batch_job())))
    stored = api.apply(batch_job())
    api.settled(patch, matched=0)
    api.delete(patch)
    api.kubectl("apply", objects=[batch_job(labels={"a": "b"})])
    assert api.get(stored)["spec"] == stored["spec"]


def test_kube_system_is_never_touched(api):
    patch = api.create(pool(name=api.namespace, cluster=True, selector={"names": [api.namespace]}))
    for namespace, expected in (
        (api.namespace, "gpu"),
        ("kube-system", None),
        ("podoverlay-system", None),
    ):
        workload = ray_cluster(api.namespace)
        workload["metadata"]["namespace"] = namespace
        assert pool_of(api.create(workload)) == expected
    api.settled(patch, matched=1)
    api.delete(patch)


def test_a_job_of_1024_tasks_has_a_small_record(api):
    api.create(
        overlay(
            template={"spec": {"tolerations": [GPU_TOLERATION]}},
            mainContainer=y("livenessProbe: {tcpSocket: {port: 1}}"),
        )
    )
    stored = api.try_out(torchx_job(1024))
    assert all(pod["tolerations"] == [GPU_TOLERATION] for pod in pods(stored).values())
    assert len(stored["metadata"]["annotations"][RECORD]) <= 32 * 1024


def test_the_largest_object_can_be_updated(api):
    api.create(pool())
    huge = volcano_job()
    # Go writes each of these as six bytes.
    pods(huge)["trainer"]["containers"][0]["args"] = ["<" * 250_000]
    stored = api.create(huge)
    assert pool_of(api.patch(stored, {"metadata": {"labels": {"a": "b"}}})) == "gpu"
    api.delete(stored)


def test_a_broken_workload_is_refused_by_its_crd_and_not_by_us(api):
    api.create(pool())
    broken = ray_cluster()
    pods(broken)["head"]["containers"] = {"name": "main"}
    with pytest.raises(Refusal, match="must be of type array"):
        api.create(broken)


@pytest.mark.anywhere
def test_kubectl_explains_and_lists_overlays(api):
    api.settled(api.create(pool()))
    assert "OnCreate" in api.kubectl("explain", "pto.spec.rollout").stdout
    assert api.kubectl("get", "pto").stdout.split()[:5] == [
        "NAME",
        "MODE",
        "ROLLOUT",
        "READY",
        "REASON",
    ]


def test_a_remembered_answer_serves_only_a_workload_that_would_get_the_same(api):
    api.apply(pool("first", selector={"names": ["a*"]}))
    seen = [pool_of(api.try_out(ray_cluster(name))) for name in ("a1", "a2", "b1")]
    seen.append(pool_of(api.try_out(ray_cluster("a1", annotations={SKIP: "*"}))))
    api.apply(pool("second", selector={"names": ["a*"]}))
    assert [*seen, pool_of(api.try_out(ray_cluster("a1")))] == [
        "first",
        "first",
        None,
        None,
        "second",
    ]
