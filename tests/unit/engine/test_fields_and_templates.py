"""Where the fields beside the template depend on the template, and the template on them."""

import pytest

from podoverlay.errors import InvalidObject
from tests.support.builders import (
    applied,
    edited,
    env,
    main_of,
    overlay,
    owned_by,
    ray_cluster,
    volcano_job,
    y,
)
from tests.support.kinds import catalogued
from tests.support.steps import compiled, create, settled, standing, update

FIRST_IMAGE = "container.image.endsWith(':1')"


def fields(kind, text, name="fields", **more):
    return overlay(name, selector={"kinds": [kind]}, workload=y(text), **more)


def with_a_new_image(obj):
    return edited(obj, lambda it: main_of(it).update(image="app:2"))


def test_fields_go_with_the_edit_that_takes_their_role_out_of_reach():
    patch = fields("Deployment", "spec: {minReadySeconds: 30}", when=FIRST_IMAGE)
    stored = create(authored := catalogued("Deployment"), patch).obj
    assert stored["spec"]["minReadySeconds"] == 30
    assert update(with_a_new_image(stored), stored, patch).obj == with_a_new_image(authored)


def test_a_role_spec_comes_and_goes_with_the_roles_gpu():
    patch = overlay(roles=[y("withResources: ['*/gpu'], roleSpec: {rayStartParams: {num-gpus: '1'}}")])  # fmt: skip

    def asking_for(resource):
        return lambda it: main_of(it).update(resources={"limits": {resource: 1}})

    stored = create(edited(ray_cluster(), asking_for("cpu")), patch).obj
    for resource, expected in (("nvidia.com/gpu", {"num-gpus": "1"}), ("cpu", None)):
        stored = settled(update(edited(stored, asking_for(resource)), stored, patch).obj, patch)
        assert stored["spec"]["workerGroupSpecs"][-1].get("rayStartParams") == expected


def test_a_computed_label_follows_the_template():
    variables = [{"name": "tag", "expression": "container.image.split(':')[1]"}]
    patch = fields("Deployment", "metadata: {labels: {version: $(variables.tag)}}", variables=variables)  # fmt: skip
    stored = create(catalogued("Deployment"), patch).obj
    assert update(with_a_new_image(stored), stored, patch).obj["metadata"]["labels"] == {"version": "2"}  # fmt: skip


@pytest.mark.parametrize(
    "more",
    [
        {"when": FIRST_IMAGE, "workload": y("spec: {serviceName: app-1}")},
        y("""
            variables: [{name: image, expression: "container.image.replace(':', '-')"}],
            workload: {spec: {serviceName: $(variables.image)}}
        """),
    ],
    ids=["out of reach", "another value"],
)
@pytest.mark.parametrize("is_a_reset", [False, True])
def test_an_authors_update_never_changes_a_fixed_field_for_them(more, is_a_reset):
    patch = overlay(selector={"kinds": ["StatefulSet"]}, **more)
    stored = create(authored := catalogued("StatefulSet"), patch).obj
    result = update(with_a_new_image(authored if is_a_reset else stored), stored, patch)
    assert result.obj["spec"]["serviceName"] == stored["spec"]["serviceName"] == "app-1"
    assert "workload.spec.serviceName can't change" in next(iter(result.warnings))
    assert settled(result.obj, patch)["spec"] == settled(result.obj)["spec"] == result.obj["spec"]


def test_a_rollback_leaves_the_fields_undoable():
    """`kubectl rollout undo` brings back an earlier template and its annotations."""
    level = env(selector={"kinds": ["Deployment"]})
    later = fields("Deployment", "metadata: {labels: {cost: x}}, spec: {minReadySeconds: 30}", rollout="Always")  # fmt: skip
    first = create(catalogued("Deployment"), level).obj
    second = settled(update(with_a_new_image(first), first, level).obj, level, later)

    def roll_back(obj):
        obj["spec"]["template"] = first["spec"]["template"]
        obj["metadata"]["annotations"] = first["metadata"]["annotations"]

    third = update(edited(second, roll_back), second, level, later).obj
    assert third["spec"]["minReadySeconds"] == 30
    assert settled(third, level) == first


def test_an_autoscaler_that_an_overlay_turns_on_gets_its_patches():
    scaling = fields("RayCluster", "spec: {enableInTreeAutoscaling: true}")
    image = overlay("image", auxiliary=[y("tasks: [autoscaler], mainContainer: {image: mirror}")])
    assert applied(create(ray_cluster(), image, edited(scaling, lambda it: it["spec"]["selector"].update(names=["other"]))).obj) == []  # fmt: skip
    for stored in (create(ray_cluster(), scaling, image).obj, settled(create(ray_cluster(), scaling).obj, scaling, image)):  # fmt: skip
        assert stored["spec"]["autoscalerOptions"] == {"image": "mirror"}
        assert standing(stored, scaling, image) == dict.fromkeys(
            ("fields", "image"), ("applied", "")
        )
        turned_off = settled(stored, image)
        assert "enableInTreeAutoscaling" not in turned_off["spec"]
        assert settled(turned_off)["spec"] == ray_cluster()["spec"]


JOB_VOLUME = "spec: {volumes: [{mountPath: /data, volumeClaimName: mine}]}"


@pytest.mark.parametrize(("priority", "stays"), [(-1, "mount"), (1, "fields")])
def test_of_a_field_and_a_template_that_clash_the_weaker_is_left_out(priority, stays):
    mount = overlay("mount", **y("""
        template: {spec: {volumes: [{name: v, emptyDir: {}}]}},
        mainContainer: {volumeMounts: [{name: v, mountPath: /data}]}
    """))  # fmt: skip
    result = create(volcano_job(), env("other", priority=-5), mount, fields("VolcanoJob", JOB_VOLUME, priority=priority))  # fmt: skip
    assert applied(result.obj) == ["other", stays]
    assert "Volcano mounts a volume of the Job there" in next(iter(result.warnings))


def test_a_tenant_gets_no_volume_into_a_privileged_sidecar_by_way_of_the_job():
    sidecar = y(
        "spec: {containers: [{name: agent, image: a, securityContext: {privileged: true}}]}"
    )
    agent, volume = (
        overlay("agent", cluster=True, template=sidecar),
        fields("VolcanoJob", JOB_VOLUME),
    )
    assert create(volcano_job(), agent, volume, labels={}).outcomes["fields"].reason == "HostAccess"
    assert "fields" in applied(create(volcano_job(), agent, volume).obj)
    assert "fields" in applied(create(volcano_job(), volume, labels={}).obj)


@pytest.mark.parametrize(
    "metadata",
    ["labels: {determined.ai/task_type: CHECKPOINT_GC}", "annotations: {podoverlay.dev/skip: '*'}"],
)
def test_no_overlay_can_tell_a_kinds_jobs_to_pass_over_other_overlays(metadata):
    with pytest.raises(InvalidObject, match="an overlay can't set this"):
        compiled(fields("CronJob", f"spec: {{jobTemplate: {{metadata: {{{metadata}}}}}}}"))


def test_no_overlay_can_mark_a_workload_as_a_child():
    workflow = y("apiVersion: argoproj.io/v1alpha1, kind: Workflow, metadata: {name: w}")
    mark = fields("RayCluster", "metadata: {labels: {leaderworkerset.sigs.k8s.io/name: x}}")
    result = create(owned_by(ray_cluster(), workflow), mark)
    assert (applied(result.obj), result.outcomes["fields"].reason) == ([], "WouldBreak")
