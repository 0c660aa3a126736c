"""Holds and warnings for overlays that would keep pods from starting, and Pod Security as a fault."""

import pytest

from podoverlay.engine import OverlayIndex
from tests.support.builders import (
    HOST_ACCESS,
    QUEUE,
    applied,
    computed,
    edited,
    env,
    main_of,
    one_task,
    overlay,
    pod_of,
    pool,
    pool_of,
    ray_cluster,
    template,
    y,
)
from tests.support.kinds import catalogued
from tests.support.steps import assessed, compiled, create, settled, standing
from tests.support.surroundings import Given, node, placed, setting

HELD = ("held", "CannotStart")
GPU = y("resources: {limits: {nvidia.com/gpu: 1}}")
TOLERANT = setting("tolerations: [{operator: Exists}]", "tolerant")
CLASSES = {"gpu": y("scheduling: {nodeSelector: {pool: gpu}, tolerations: [{operator: Exists}]}"), "lost": y("scheduling: {nodeSelector: {pool: none}}"), "fat": y("overhead: {podFixed: {cpu: 65}}")}  # fmt: skip


def given(*running, **more):
    roles = frozenset(running or ("head", "worker/small"))
    return {"surroundings": Given(RuntimeClass=CLASSES), "started_roles": lambda _: roles} | more


def with_gpu_workers(**more):
    return edited(ray_cluster(**more), lambda it: main_of(it).update(GPU))


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (pool("gpu"), "spec.nodeSelector.pool: it does not tolerate the taint nvidia.com/gpu"),
        (setting("nodeName: cpu-3"), "spec.nodeName: no node has the name cpu-3"),
        (setting("runtimeClassName: lost"), "no node has the label pool=none"),
        (setting("runtimeClassName: fat"), "it asks for 65.5 cpu"),
        (overlay(roles=[y("names: [small], template: {spec: {serviceAccountName: none}}")]), "there is no ServiceAccount none"),
        (overlay(mainContainer=y("resources: {limits: {nvidia.com/gpus: 1}}")), 'did you mean "nvidia.com/gpu"?'),
        (overlay(mainContainer=y("resources: {requests: {cpu: 63.6}}")), "on head, resources.cpu: it asks for 64.1 cpu"),
        (overlay(auxiliary=[y("tasks: [autoscaler], mainContainer: {resources: {limits: {cpu: 99}, requests: {cpu: 99}}}")]), "on head, resources.cpu"),
        (overlay(mainContainer={"resources": {"limits": {"cpu": "1e400"}}}), "the largest node has 64"),
        (computed("template: {spec: {nodeSelector: {pool: $(variables.x)}}}", x="role.name"), "pool=head"),
    ],
)  # fmt: skip
def test_what_would_strand_a_running_role_is_held(manifest, words):
    stored = ray_cluster(enableInTreeAutoscaling=True)
    *state, message = assessed(stored, manifest, **given()).outcomes["patch"]
    assert (tuple(state), words in message) == (HELD, True), message


@pytest.mark.parametrize(
    ("stored", "overlays", "options"),
    [
        (ray_cluster(), [pool("gpuu", rollout="Always")], given()),
        (ray_cluster(suspend=True), [pool("gpuu")], given()),
        (ray_cluster(), [overlay(roles=[{"names": ["worker"], **pool("gpuu")["spec"]}])], given("head")),
        (ray_cluster(), [pool("gpu"), TOLERANT], given()),
        (ray_cluster(), [setting("runtimeClassName: gpu")], given()),
        (ray_cluster(), [setting("serviceAccountName: default")], given()),
        (ray_cluster(), [pool("gpuu")], {}),
        (ray_cluster(), [pool("gpuu")], given(surroundings=Given([]))),
        (ray_cluster(head=template(priorityClassName="gone", nodeSelector={"a": "b"})), [env()], given()),
        (catalogued("CronJob"), [pool("gpuu", selector={"kinds": ["CronJob"]})], {"surroundings": Given()}),
    ],
    ids=["always", "suspended", "no pod of the role runs", "another overlay tolerates", "the class tolerates", "default account", "unknown cluster", "no node at all", "the author's own", "separate runs"],
)  # fmt: skip
def test_what_strands_no_running_role_follows(stored, overlays, options):
    assert "patch" in applied(settled(stored, *overlays, **options))


def test_a_held_overlay_holds_up_no_other():
    overlays = pool("gpu", "a"), setting("priorityClassName: none"), TOLERANT
    stored = settled(ray_cluster(), *overlays, **given())
    assert (applied(stored), standing(stored, *overlays, **given())["patch"]) == (["a", "tolerant"], HELD)  # fmt: skip


def test_an_undo_is_never_held_though_an_edit_to_the_same_effect_is():
    stored = create(with_gpu_workers(), TOLERANT).obj
    assert standing(stored, env("tolerant"), **given())["tolerant"] == HELD
    assert "tolerations" not in pod_of(settled(stored, **given()))


def test_a_canary_that_is_promoted_with_a_typo_stays():
    canary = pool("cpu", replaces="stable")
    stored = create(ray_cluster(), env("stable"), canary).obj
    assert pool_of(settled(stored, pool("cpuu", "stable"), **given())) == "cpu"


def test_a_cordon_on_the_present_pool_neither_holds_an_overlay_nor_lets_a_bad_one_pass():
    cordoned = edited(node("cpu"), lambda it: it["spec"].update(unschedulable=True))
    options = given(surroundings=Given([cordoned, node("gpu", "gpu")]))
    assert applied(settled(ray_cluster(), pool("cpu", "good"), **options)) == ["good"]
    assert standing(ray_cluster(), pool("gpu"), **options)["patch"] == HELD


def test_a_class_that_cannot_be_seen_may_bring_the_toleration():
    options = given(surroundings=Given(RuntimeClass=None))
    manifest = setting("runtimeClassName: gpu, nodeSelector: {pool: gpu}")
    assert applied(settled(ray_cluster(), manifest, **options)) == ["patch"]


def test_a_role_whose_tolerations_come_from_elsewhere_is_still_guarded():
    """As GKE adds them for a GPU."""
    stored = with_gpu_workers()
    assert standing(stored, pool("gpuu"), **given("worker/small"))["patch"] == HELD
    assert applied(settled(stored, pool("gpu"), **given("worker/small"))) == ["patch"]


def test_a_new_workload_gets_it_with_a_warning_unless_kueue_may_add_the_toleration():
    result = create(ray_cluster(), pool("gpu"), env("innocent"), **given())
    [warning] = result.warnings
    assert warning.startswith("overlay patch on head, worker/small: its pods can't start yet")
    assert pool_of(result.obj) == "gpu"
    queueing = overlay("queue", workload={"metadata": {"labels": QUEUE}})
    assert create(ray_cluster(labels=QUEUE), pool("gpu"), **given()).warnings == []
    assert create(ray_cluster(), pool("gpu"), queueing, **given()).warnings == []


def test_a_class_that_a_volcano_job_hands_to_its_pods_is_named():
    manifest = overlay(
        selector={"kinds": ["VolcanoJob"]}, workload=y("spec: {priorityClassName: none}")
    )
    [warning] = create(one_task(), manifest, **given()).warnings
    assert "overlay patch on trainer" in warning


def test_overlays_that_each_bring_the_obstacle_are_both_named():
    overlays = pool("gpuu", "a"), setting("nodeSelector: {zone: none}", "b"), TOLERANT
    assert create(ray_cluster(), *overlays, **given()).warnings[0].startswith("overlay a, b on")


def test_a_cordoned_pool_is_named_as_such():
    cordoned = edited(node("spare"), lambda it: it["spec"].update(unschedulable=True))
    options = given(surroundings=Given([cordoned, node("cpu")]))
    assert "the node spare-1 is cordoned" in assessed(ray_cluster(), pool("spare"), **options).outcomes["patch"].message  # fmt: skip


def test_a_failing_version_is_held_only_where_it_fails_and_only_from_what_runs():
    def state(namespace, **options):
        index = OverlayIndex([compiled(placed())])
        index.failing["default", "patch"] = frozenset([namespace])
        return standing(ray_cluster(), index=index, **given() | options)["patch"]

    assert state("default") == HELD
    assert (
        state("other") == state("default", started_roles=lambda _: frozenset()) == ("pending", "")
    )


def enforcing(level, version="latest"):
    name = "pod-security.kubernetes.io/enforce"
    return {"labels": HOST_ACCESS | {name: level, f"{name}-version": version}}


LOCKED = overlay("locked", template=y("spec: {securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}}"), allContainers=y("securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}"))  # fmt: skip
SIDECAR = setting("containers: [{name: logs, image: a}]")
PROBE = overlay(mainContainer=y("readinessProbe: {tcpSocket: {port: 1, host: a}}"))


@pytest.mark.parametrize(
    ("pod", "overlays", "options", "expected"),
    [
        ("", [setting("hostPID: true")], enforcing("baseline"), []),
        ("", [setting("hostPID: true")], enforcing("privileged"), ["patch"]),
        ("hostPID: true", [setting("hostPID: true")], enforcing("baseline"), ["patch"]),
        ("", [PROBE], enforcing("baseline"), []),
        ("", [PROBE], enforcing("baseline", "v1.33"), ["patch"]),
        ("", [SIDECAR], enforcing("restricted"), []),
        ("", [overlay(allContainers=y("securityContext: {capabilities: {drop: [NET_RAW]}}"))], enforcing("restricted"), ["patch"]),
        ("", [SIDECAR, LOCKED], enforcing("restricted"), ["locked", "patch"]),
        ("volumes: [{name: a, nfs: {server: a, path: /}}]", [setting("volumes: [{name: b, nfs: {server: a, path: /}}]")], enforcing("restricted"), []),
    ],
)  # fmt: skip
def test_a_new_breach_of_pod_security_leaves_the_overlay_out(pod, overlays, options, expected):
    assert applied(create(one_task(pod), *overlays, **options).obj) == expected


def test_an_undo_that_pod_security_would_refuse_is_held():
    stored = create(ray_cluster(), LOCKED).obj
    assert standing(stored, **enforcing("restricted")) == {"locked": ("held", "WouldBreak")}


def test_a_breach_from_before_the_namespace_enforced_a_level_stands():
    stored = create(ray_cluster(), manifest := setting("hostPID: true")).obj
    assert settled(stored, manifest, **enforcing("baseline"))["spec"] == stored["spec"]
