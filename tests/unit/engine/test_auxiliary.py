import pytest

from tests.support.builders import (
    SKIP,
    checkpoint_gc,
    main_of,
    overlay,
    owned_by,
    pod_of,
    pool,
    pool_of,
    ray_cluster,
    ray_job,
    ray_service,
    redis_cleanup,
    submitter,
    template,
    y,
)
from tests.support.steps import create, undone

INHERITED = """
nodeSelector: {a: b}, tolerations: [{key: a}], priority: 1, priorityClassName: high, runtimeClassName: nvidia,
topologySpreadConstraints: [{topologyKey: a, maxSkew: 1, whenUnsatisfiable: DoNotSchedule}],
affinity: {podAffinity: {}}, resourceClaims: [{name: c, resourceClaimName: c}],
serviceAccountName: own, volumes: [{name: v, emptyDir: {}}], initContainers: [{name: i, image: i}],
containers: [
  {name: main, image: a, env: [{name: A}], startupProbe: {exec: {command: [a]}},
   resources: {requests: {cpu: 32}, claims: [{name: c}]}},
  {name: side, image: s}]
"""
KEPT = """
serviceAccountName: own, volumes: [{name: v, emptyDir: {}}], initContainers: [{name: i, image: i}],
restartPolicy: Never, containers: [{name: main, image: a, env: [{name: A}]%s}]
"""


def task(*tasks, name="patch", selector=None, **patch):
    patch = patch or pool()["spec"]
    return overlay(
        name,
        auxiliary=[{"tasks": list(tasks), **patch}],
        **({"selector": selector} if selector else {}),
    )


@pytest.mark.parametrize(
    ("job", "resources"),
    [(checkpoint_gc, ""), (redis_cleanup, ", resources: {requests: {cpu: 32}}")],
)
def test_reset_drops_only_what_the_task_can_do_without(job, resources):
    original = job(pod=template(**y(INHERITED)))
    merged = create(original, task("gc", strategy="Reset")).obj
    assert pod_of(merged) == y(KEPT % resources)
    assert undone(merged) == original


def test_reset_runs_before_even_weaker_overlays():
    weaker = task("gc", name="a")
    merged = create(
        checkpoint_gc(template(**y(INHERITED))), weaker, task("gc", name="b", strategy="Reset")
    ).obj
    assert pod_of(merged)["nodeSelector"] == {"pool": "gpu"}


def test_roles_and_tasks_never_get_each_others_patches():
    assert create(submitter(), pool(), task("gc", name="b")).obj == submitter()
    assert create(ray_job(), task("gc", "submitter")).obj == ray_job()


@pytest.mark.parametrize(
    ("selector", "reached"),
    [
        ("kinds: [RayJob], names: [nightly], matchLabels: {team: rl}", True),
        ("kinds: [RayCluster]", False),
        ("names: [nightly-abcde]", False),
        ("podSelector: {matchLabels: {team: rl}}", False),
    ],
)
def test_redis_cleanup_is_selected_as_the_top_level_workload(selector, reached):
    cluster = owned_by(ray_cluster("nightly-abcde", {"team": "rl"}), ray_job("nightly"))
    merged = create(redis_cleanup(cluster), task("gc", selector=y(selector)), owner=cluster).obj
    assert bool(pool_of(merged)) is reached


def test_an_owner_that_skips_an_overlay_does_so_for_its_task():
    cluster = ray_cluster(annotations={SKIP: "patch"})
    assert not pool_of(create(redis_cleanup(cluster), task("gc"), owner=cluster).obj)


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        (
            "limits: {memory: 2Gi}",
            "limits: {cpu: 500m, memory: 2Gi}, requests: {cpu: 500m, memory: 512Mi}",
        ),
        (
            "requests: {cpu: 1}",
            "limits: {cpu: 1, memory: 512Mi}, requests: {cpu: 1, memory: 512Mi}",
        ),
    ],
)
def test_autoscaler_resources_start_from_kuberays_default(resources, expected):
    cluster = ray_cluster(enableInTreeAutoscaling=True, autoscalerOptions={"version": "v2"})
    merged = create(cluster, task("autoscaler", mainContainer={"resources": y(resources)})).obj
    assert merged["spec"]["autoscalerOptions"] == {"version": "v2", "resources": y(expected)}
    assert undone(merged) == cluster


def test_no_autoscaler_no_options():
    assert (
        create(ray_cluster(), task("autoscaler", mainContainer={"image": "x"})).obj == ray_cluster()
    )


@pytest.mark.parametrize(
    ("volumes", "state"), [([y("name: v, emptyDir: {}")], "applied"), ([], "skipped")]
)
def test_the_autoscaler_mounts_the_heads_volumes(volumes, state):
    cluster = ray_cluster(head=template(volumes=volumes), enableInTreeAutoscaling=True)
    patch = task("autoscaler", mainContainer=y("volumeMounts: [{name: v, mountPath: /v}]"))
    assert create(cluster, patch).outcomes["patch"].state == state


def pinned_to_no_gpus():
    cluster = ray_cluster()
    cluster["spec"]["workerGroupSpecs"][0]["rayStartParams"] = {"num-gpus": "0"}
    return cluster


@pytest.mark.parametrize(
    ("workload", "patch", "words"),
    [
        (
            ray_service(),
            overlay(mainContainer=y("readinessProbe: {tcpSocket: {port: 1}}")),
            "Serve check",
        ),
        (
            pinned_to_no_gpus(),
            overlay(mainContainer=y("resources: {limits: {nvidia.com/gpu: 1}}")),
            "num-gpus",
        ),
        (ray_job(submissionMode="SidecarMode"), task("submitter"), "SidecarMode"),
    ],
)
def test_surprises_get_one_warning(workload, patch, words):
    [warning] = create(workload, patch).warnings
    assert words in warning


def test_a_submitter_takes_its_patch():
    job = ray_job(labels={"team": "rl"})
    patch = task("submitter", selector={"matchLabels": {"team": "rl"}}, mainContainer={"tty": True})
    assert main_of(create(submitter(job), patch, owner=job).obj)["tty"]


def scaling(**cluster):
    return ray_cluster(enableInTreeAutoscaling=True, **cluster)


@pytest.mark.parametrize(("labels", "reached"), [({"a": "b"}, True), ({"a": "c"}, False)])
def test_a_pod_selector_sees_the_head_for_the_autoscaler(labels, reached):
    patch = overlay(
        selector=y("podSelector: {matchLabels: {a: b}}"),
        auxiliary=[y("tasks: [autoscaler], mainContainer: {image: 'scaler:2'}")],
    )
    spec = create(scaling(head=template(labels=labels)), patch).obj["spec"]
    assert ("autoscalerOptions" in spec) is reached


def test_a_default_volume_that_only_the_autoscaler_mounts_stays():
    head = template(volumes=[y("name: own, emptyDir: {}")])
    head["spec"]["containers"][0]["volumeMounts"] = [y("name: own, mountPath: /c")]
    mount = y("mainContainer: {volumeMounts: [{name: c, mountPath: /c}]}")
    volume = y("template: {spec: {volumes: [{name: c, emptyDir: {}}]}}")
    patch = overlay(
        mode="Default", auxiliary=[{"tasks": ["autoscaler"], **mount}], **mount, **volume
    )
    result = create(scaling(head=head, workers={}), patch)
    assert result.warnings == []
    assert [each["name"] for each in pod_of(result.obj)["volumes"]] == ["own", "c"]
    assert result.obj["spec"]["autoscalerOptions"] == mount["mainContainer"]
