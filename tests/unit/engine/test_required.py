import pytest

from podoverlay.errors import InvalidObject
from podoverlay.limits import ROLES
from tests.support import queue
from tests.support.builders import (
    QUEUE,
    SKIP,
    applied,
    audit,
    checkpoint_gc,
    computed,
    edited,
    env,
    main_of,
    overlay,
    owned_by,
    pod_of,
    pods,
    pool,
    pool_of,
    ray_cluster,
    ray_job,
    ray_service,
    submitter,
    template,
    volcano_job,
    with_http_port,
    y,
)
from tests.support.steps import TENANT, compiled, create, lacking, settled, standing, update


def relabel(obj):
    obj["metadata"].setdefault("labels", {})["team"] = "rl"


def test_a_create_is_refused_with_the_overlay_the_field_and_the_cure():
    [refusal] = create(with_http_port(ray_cluster()), audit()).refusals
    assert refusal == (
        "overlay audit is required, and would be left out: on worker/small, "
        "spec.containers[name=main].ports[containerPort=8081,protocol=TCP].name: another entry has "
        "this name, http; choose another "
        "(from its spec.mainContainer.ports[containerPort=8081,protocol=TCP]); "
        "change the workload so that the overlay fits, or ask the overlay's owner to change that"
    )


def test_a_failed_expression_and_a_limit_refuse_too():
    team = computed("required: true, mainContainer: {args: [$(variables.x)]}", x="object.metadata.labels.team")  # fmt: skip
    assert "variables.x" in create(ray_cluster(), team).refusals[0]
    crowded = volcano_job(tasks={f"t{n}": template() for n in range(ROLES + 1)})
    assert "more than 5,000 roles" in create(crowded, audit()).refusals[0]
    assert not update(crowded, crowded, audit()).refusals
    assert update(edited(crowded, relabel), crowded, audit()).refusals


@pytest.mark.parametrize("spec", ["dryRun: true", "required: false", "percent: 0", "optIn: true", "when: 'false'", "selector: {names: [other]}"])  # fmt: skip
def test_one_that_is_not_in_force_for_a_workload_refuses_nothing(spec):
    assert not create(with_http_port(ray_cluster()), audit(**y(spec))).refusals


def test_a_dry_run_says_that_it_would_refuse():
    [warning] = create(with_http_port(ray_cluster()), audit(dryRun=True)).warnings
    assert "it would have the workload refused: on worker/small" in warning


def test_it_needs_mode_override():
    with pytest.raises(InvalidObject, match=r"spec\.required: required needs mode Override"):
        compiled(audit(mode="Default"))


def test_it_cannot_be_skipped():
    assert pool_of(create(ray_cluster(annotations={SKIP: "*,patch"}), pool(required=True)).obj)


def test_a_gc_job_is_never_refused_but_a_submitter_is():
    patch = audit()["spec"]["mainContainer"]
    tasks = overlay(required=True, auxiliary=[{"tasks": ["gc", "submitter"], "mainContainer": patch}])  # fmt: skip
    cleanup = create(with_http_port(checkpoint_gc()), tasks)
    assert (cleanup.refusals, cleanup.outcomes["patch"].reason) == ([], "WouldBreak")
    assert create(with_http_port(submitter(ray_job())), tasks).refusals


def add_role(obj):
    obj["spec"]["workerGroupSpecs"].append({"groupName": "more", "template": template()})


UPDATES = {
    "a label": (relabel, True),
    "an image": (lambda obj: main_of(obj).update(image="app:2"), True),
    "a new role": (add_role, True),
    "the cure": (lambda obj: main_of(obj).pop("ports"), False),
    "scaling": (lambda obj: obj["spec"]["workerGroupSpecs"][0].update(replicas=5), False),
    "a role less": (lambda obj: obj["spec"]["workerGroupSpecs"].pop(0), False),
    "an annotation": (lambda obj: obj["metadata"].update(annotations={SKIP: "x"}), False),
    "a finalizer": (lambda obj: obj["metadata"].update(finalizers=["a.io/b"]), False),
    "autoscaling": (lambda obj: obj["spec"].update(enableInTreeAutoscaling=True), False),
    "Go's spelling": (lambda obj: main_of(obj).update(resources={}), False),
}  # fmt: skip


@pytest.mark.parametrize("case", UPDATES)
def test_an_update_of_one_that_lacks_it_is_refused_only_for_templates_and_labels(case):
    change, refused = UPDATES[case]
    stored = with_http_port(ray_cluster(workers={"first": template(), "small": template()}))
    assert bool(update(edited(stored, change), stored, audit()).refusals) == refused


def test_nor_for_other_fields_that_bear_on_its_pods():
    cluster, job = with_http_port(ray_cluster(enableInTreeAutoscaling=True)), with_http_port(volcano_job())  # fmt: skip
    for stored, fields in (
        (cluster, "autoscalerOptions: {imagePullPolicy: Always}"),
        (cluster, "enableInTreeAutoscaling: false"),
        (job, "plugins: {ssh: []}"),
    ):
        assert not update(stored | {"spec": stored["spec"] | y(fields)}, stored, audit()).refusals


def test_a_finished_workload_is_never_refused():
    leaving = edited(with_http_port(ray_cluster()), lambda obj: obj["metadata"].update(deletionTimestamp="2026-01-01T00:00:00Z"))  # fmt: skip
    assert not update(edited(leaving, relabel), leaving, audit()).refusals
    stored = with_http_port(ray_job()) | {"status": {"jobDeploymentStatus": "Complete"}}
    assert not update(edited(stored, relabel), stored, audit()).refusals


def test_kueue_admits_and_evicts_one_that_lacks_it():
    waiting = create(with_http_port(ray_cluster(labels=QUEUE, suspend=True))).obj
    running = update(queue.admitted(waiting), waiting, audit())
    stopped = update(queue.evicted(running.obj, waiting), running.obj, audit())
    assert (running.refusals, stopped.refusals, stopped.obj["spec"]) == ([], [], waiting["spec"])


@pytest.mark.parametrize("rollout", ["Safe", "OnCreate"])
def test_an_author_cannot_push_it_out(rollout):
    stored = create(ray_cluster(), audit(rollout=rollout)).obj
    assert update(with_http_port(ray_cluster()), stored, audit(rollout=rollout)).refusals


def test_a_changed_role_gets_its_present_version_in_place_of_one_that_no_longer_fits():
    stored = create(ray_cluster(), audit(rollout="OnCreate")).obj
    today = pool(name="audit", required=True, rollout="OnCreate")
    result = update(with_http_port(ray_cluster()), stored, today)
    assert (result.refusals, pool_of(result.obj)) == ([], "gpu")
    assert pods(result.obj)["head"] == pods(stored)["head"]
    assert not update(edited(stored, relabel), stored, today).refusals


def test_a_held_workload_may_change_and_is_listed_as_lacking_it():
    stored = ray_service()
    assert not update(edited(stored, relabel), stored, audit()).refusals
    assert standing(stored, audit()) == {"audit": ("held", "WouldRestart")}
    assert lacking(stored, audit(), pool()) == ["audit"]
    assert lacking(create(stored, audit()).obj, audit()) == []
    assert lacking(stored, audit(dryRun=True)) == []


def test_an_edit_that_does_not_fit_leaves_the_earlier_version_in():
    stored = create(with_http_port(ray_cluster()), pool(name="audit", required=True)).obj
    assert pool_of(settled(stored, audit())) == "gpu"
    assert standing(stored, audit()) == {"audit": ("held", "WouldBreak")}
    assert lacking(stored, audit()) == ["audit"]
    assert pool_of(settled(stored, audit(required=False))) is None


def test_an_owner_that_did_not_make_it_is_reported():
    assert lacking(owned_by(ray_cluster(), ray_job()), audit(), pool()) == ["audit"]


def clashing(name, **spec):
    return overlay(name, mainContainer=y("ports: [{name: http, containerPort: 9}]"), **spec)


def test_in_a_clash_an_optional_overlay_of_its_level_yields():
    result = create(volcano_job(), audit(), clashing("stronger", priority=9))
    assert (applied(result.obj), result.refusals) == (["audit"], [])


def test_a_tenant_cannot_push_out_a_cluster_override_with_one():
    result = create(volcano_job(), audit(), clashing("platform", cluster=True))
    assert (applied(result.obj), len(result.refusals)) == (["cluster/platform"], 1)


def test_a_required_cluster_overlay_outlasts_one_that_adds_a_container():
    network = overlay("net", True, required=True, template=y("spec: {hostNetwork: true}"))
    sidecar = overlay(template=y("spec: {containers: [{name: s, image: s, ports: [{containerPort: 1, hostPort: 2}]}]}"))  # fmt: skip
    result = create(volcano_job(), network, sidecar)
    assert (pod_of(result.obj)["hostNetwork"], result.refusals) == (True, [])


@pytest.mark.parametrize("bystanders", [0, 10])
def test_a_required_overlay_outlasts_a_weaker_one_that_adds_a_container(bystanders):
    sidecar = y("spec: {containers: [{name: s, image: s, ports: [{containerPort: 1, hostPort: 2}]}]}")  # fmt: skip
    others = [overlay("net", required=True, template=y("spec: {hostNetwork: true}"))]
    others += (env(f"o{n}", f"V{n}") for n in range(bystanders))
    result = create(volcano_job(), overlay(template=sidecar, mode="Default"), *others)
    assert (len(applied(result.obj)), result.refusals) == (1 + bystanders, [])
    assert create(volcano_job(), overlay(cluster=True, template=sidecar), *others).refusals


def test_a_stranger_may_edit_a_child_unless_a_required_overlay_would_reach_the_result():
    for_gpus = overlay(
        required=True, roles=[{"withResources": ["nvidia.com/gpu"], **pool()["spec"]}]
    )
    child = owned_by(ray_cluster(), ray_job())
    for limits, is_refused in (({"cpu": 1}, False), ({"nvidia.com/gpu": 1}, True)):
        sent = edited(child, lambda it: main_of(it).update(resources={"limits": limits}))  # noqa: B023
        assert bool(update(sent, child, for_gpus, requester=TENANT).refusals) == is_refused
        assert not update(sent, child, for_gpus).refusals


@pytest.mark.parametrize(("required", "fate"), [(True, "would have the workload refused"), (False, "would be left out")])  # fmt: skip
@pytest.mark.parametrize("alone", [True, False])
def test_a_dry_run_among_many_overlays_sees_a_clash_with_one_that_sets_other_fields(required, fate, alone):  # fmt: skip
    crowd = [env(f"o{n}", f"V{n}") for n in range(8)]
    crowd.append(overlay("z", cluster=True, required=True, template=y("spec: {hostPID: true}")))
    crowd += [] if alone else [env("other", dryRun=True)]
    clash = {"required": required, "template": y("spec: {shareProcessNamespace: true}")}
    assert "patch" not in applied(create(ray_cluster(), *crowd, overlay(**clash)).obj)
    assert create(ray_cluster(), *crowd, overlay(dryRun=True, **clash)).outcomes["patch"].message.startswith(fate)  # fmt: skip
