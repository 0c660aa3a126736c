"""No author's update fails for our sake, and no overlay feeds itself."""

import pytest

from tests.support.api import eventually
from tests.support.builders import (
    RECORD,
    applied,
    computed,
    edited,
    env,
    main_of,
    overlay,
    pool,
    pool_of,
    ray_cluster,
    ray_service,
    template,
    torchx_job,
    y,
)
from tests.support.clusters import denying
from tests.support.commands import on_cluster
from tests.support.kinds import catalogued

PRIORITY = "kueue.x-k8s.io/priority-class"


NEW_IMAGE = {"spec": edited(ray_cluster(), lambda obj: main_of(obj).update(image="app:2"))["spec"]}


def test_a_label_that_is_refused_does_not_join_the_authors_update(api):
    cluster = api.create(ray_cluster())
    unchanged = (
        f"object.metadata.?labels[?'{PRIORITY}'] == oldObject.metadata.?labels[?'{PRIORITY}']"
    )
    with denying(api, cluster, {"metadata": {"labels": {PRIORITY: "a"}}}, unchanged, "field is immutable"):  # fmt: skip
        api.settled(api.create(overlay(workload={"metadata": {"labels": {PRIORITY: "high"}}})), held=1)  # fmt: skip
        stored = api.patch(cluster, NEW_IMAGE)
    assert (main_of(stored)["image"], applied(stored)) == ("app:2", [])


def denying_pools(api, cluster):
    selector = y("spec: {headGroupSpec: {template: {spec: {nodeSelector: {pool: a}}}}}")
    return denying(api, cluster, selector, "!has(object.spec.headGroupSpec.template.spec.nodeSelector)", "no pools")  # fmt: skip


def test_nor_does_a_template_that_the_cluster_has_refused(api):
    cluster = api.create(ray_cluster())
    with denying_pools(api, cluster):
        patch = api.create(pool())
        assert api.settled(patch, held=1)["workloads"][0]["reason"] == "Refused"
        stored = eventually(lambda: api.patch(cluster, NEW_IMAGE), seconds=10)  # fmt: skip
        assert (main_of(stored)["image"], pool_of(stored)) == ("app:2", None)
        api.delete(patch)
        eventually(lambda: "annotations" not in api.get(cluster)["metadata"])


def test_an_overlay_that_is_refused_holds_up_no_other(api):
    cluster = api.create(ray_cluster())
    with denying_pools(api, cluster):
        api.settled(refused := api.create(pool()), held=1)
        eventually(lambda: RECORD in api.get(cluster)["metadata"].get("annotations", {}))
        api.settled(api.create(env("logs")), applied=1)
        api.settled(refused, held=1)


@pytest.mark.parametrize(("groups", "fields"), [(2, 3000), (300, 30), (5000, 1), (5000, 200)])
def test_match_conditions_stay_within_their_cost_at_our_limits(api, groups, fields):
    many = {f"field-{n}": "x" for n in range(fields)}
    entry = {"names": ["g0"], "roleSpec": {"rayStartParams": many}}
    api.create(overlay(workload={"metadata": {"annotations": many}}, roles=[entry]))
    cluster = api.create(ray_cluster(workers={f"g{n}": template() for n in range(groups)}))
    assert applied(cluster) == ["patch"]
    api.patch(cluster, [{"op": "replace", "path": "/spec/workerGroupSpecs/0/replicas", "value": 2}])
    api.delete(cluster)


def test_a_large_job_with_labels_from_overlays_can_be_annotated_and_scaled(api):
    api.create(overlay(workload={"metadata": {"labels": {f"label-{n}": "x" for n in range(20)}}}))
    job = api.create(torchx_job(1024))
    assert len(job["metadata"]["labels"]) == 20
    api.patch(job, y("metadata: {annotations: {note: a}}"))
    api.patch(job, [{"op": "replace", "path": "/spec/tasks/0/replicas", "value": 2}])
    api.delete(job)


COPIES_ANNOTATIONS = "rollout: Always, template: {metadata: {annotations: $(variables.all)}}"


def copying(kind):
    patch = computed(COPIES_ANNOTATIONS, all="object.metadata.annotations")
    patch["spec"]["selector"] = {"kinds": [kind]}
    return patch


@pytest.mark.usefixtures("catalogue_on")
def test_a_deployments_revision_is_no_input(api):
    patch, deployment = api.create(copying("Deployment")), catalogued("Deployment")
    deployment["metadata"]["annotations"], deployment["spec"]["replicas"] = {"owner": "ada"}, 0
    api.create(deployment)
    eventually(lambda: "deployment.kubernetes.io/revision" in api.get(deployment)["metadata"]["annotations"])  # fmt: skip
    api.patch(deployment, y("metadata: {annotations: {owner: bob}}"))
    pod_annotations = lambda: api.get(deployment)["spec"]["template"]["metadata"]["annotations"]  # noqa: E731
    eventually(lambda: pod_annotations() == {"owner": "bob"}, seconds=10)
    api.settled(patch, applied=1)


def test_a_workload_whose_moves_cause_each_other_is_held_until_someone_changes_it(api):
    patch, service = api.create(copying("RayService")), api.create(ray_service())

    def answer_each_move():
        """As a controller would that numbers its revisions."""
        revision = str(api.get(service)["metadata"]["generation"])
        api.patch(service, {"metadata": {"annotations": {"revision": revision}}})
        return [it["reason"] for it in api.get(patch)["status"]["workloads"]] == ["KeepsMoving"]

    eventually(answer_each_move, seconds=15)
    assert api.get(service)["metadata"]["generation"] < 8
    assert "KeepsMoving" in on_cluster(api, "status", expect=None).stdout
    api.patch(patch, y("spec: {variables: [{name: all, expression: \"{'a': 'b'}\"}]}"))
    api.settled(patch, applied=1)


def test_quick_changes_to_a_namespace_are_no_loop(api):
    tier = "namespaceObject.metadata.labels[?'tier'].orValue('none')"
    api.create(computed("template: {spec: {nodeSelector: {pool: $(variables.tier)}}}", tier=tier))
    cluster = api.create(ray_cluster())
    for value in "abcde":
        api.label_namespace({"tier": value})
        eventually(lambda value=value: pool_of(api.get(cluster)) == value, seconds=10)
