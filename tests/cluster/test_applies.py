"""The manifest of an apply decides what is the author's."""

import pytest

from podoverlay.names import ANSWERED_AT
from tests.cluster.other_webhook import adds_a_sidecar, other_webhook, stamps_each_write
from tests.support.api import eventually
from tests.support.builders import (
    GPU_TOLERATION,
    RECORD,
    applied,
    edited,
    fresh,
    main_of,
    meaning,
    overlay,
    pod_of,
    pods,
    pool,
    pool_of,
    ray_cluster,
    volcano_job,
    y,
)
from tests.support.commands import on_cluster, rendered
from tests.support.steps import create

WAYS = {
    "client-side": ["apply"],
    "server-side": ["apply", "--server-side", "--force-conflicts"],
    "replace": ["replace"],
}


@pytest.fixture(params=WAYS)
def send(request, api):
    def send(manifest):
        exists = api.list("ray.io/v1", "RayCluster")
        command = WAYS[request.param] if exists or request.param != "replace" else ["create"]
        eventually(lambda: api.kubectl(*command, objects=[manifest]))
        return api.get(manifest)

    return send


def on_every_pod(obj, **fields):
    return edited(obj, lambda it: [pod.update(fresh(fields)) for pod in pods(it).values()])


def exported(api):
    obj = api.get(ray_cluster())
    for key in ("resourceVersion", "managedFields"):
        del obj["metadata"][key]
    return obj


def once_it_is_deleted(api, patch, workload=None):
    api.delete(patch)
    return eventually(lambda: not applied(obj := api.get(workload or ray_cluster())) and obj)


def test_an_export_that_is_applied_again_keeps_nothing_that_its_overlay_has_gained(api, send):
    api.apply(pool())
    send(ray_cluster())
    send(export := exported(api))
    gained = overlay(template=y("spec: {nodeSelector: {pool: gpu}, serviceAccountName: trainer}"))
    api.settled(api.apply(gained), applied=1)
    assert [it["serviceAccountName"] for it in pods(send(export)).values()] == ["trainer"] * 2
    assert meaning(once_it_is_deleted(api, gained)) == meaning(ray_cluster())


@pytest.mark.parametrize(
    ("own", "added"),
    [
        ("nodeSelector: {zone: c}", "nodeSelector: {pool: gpu}"),
        ("priorityClassName: low", "priorityClassName: high"),
        ("securityContext: {runAsUser: 1}", "securityContext: {runAsUser: 2, fsGroup: 2}"),
        ("volumes: [{name: a, emptyDir: {}}]", "volumes: [{name: a, emptyDir: {medium: Memory}}, {name: b, emptyDir: {}}]"),
    ],
)  # fmt: skip
def test_nor_does_it_adopt_a_field_that_its_overlay_removed_then_and_sets_now(
    api, send, own, added
):
    authored = on_every_pod(ray_cluster(), **y(own))
    api.apply(overlay(remove=[f"spec.{field}" for field in y(own)]))
    send(authored)
    export = exported(api)
    api.settled(api.apply(patch := overlay(remove=["spec.hostname"])), applied=1)
    send(ray_cluster())
    api.settled(api.apply(overlay(template={"spec": y(added)})), applied=1)
    send(export)
    assert meaning(once_it_is_deleted(api, patch)) == meaning(authored)


@pytest.mark.parametrize("through_an_export", [False, True])
def test_a_field_that_git_drops_while_an_overlay_removes_it_stays_away(
    api, send, through_an_export
):
    patch = api.apply(overlay(remove=["spec.hostNetwork"]))
    send(on_every_pod(ray_cluster(), hostNetwork=True))
    if through_an_export:
        send(exported(api))
    send(ray_cluster())
    assert meaning(once_it_is_deleted(api, patch)) == meaning(ray_cluster())


def test_a_toleration_that_git_adopts_outlasts_its_overlay(api, send):
    patch = api.apply(overlay(template={"spec": {"tolerations": [GPU_TOLERATION]}}))
    before = send(ray_cluster())
    adopted = on_every_pod(ray_cluster(), tolerations=[GPU_TOLERATION])
    assert send(adopted)["metadata"]["generation"] == before["metadata"]["generation"]
    assert meaning(once_it_is_deleted(api, patch)) == meaning(adopted)


def test_a_worker_group_that_adopts_all_is_seen_though_the_apply_changes_nothing(api):
    patch = api.apply(overlay(roles=[{"names": ["worker"], **pool()["spec"]}]))
    adopted = ray_cluster() | {"spec": api.apply(ray_cluster())["spec"]}
    api.apply(adopted)
    assert meaning(once_it_is_deleted(api, patch)) == meaning(adopted)


@pytest.mark.parametrize("changes_the_image", [False, True])
def test_our_own_answer_is_not_taken_for_a_manifest_that_adopts_it(
    api, tmp_path, changes_the_image
):
    patch, calls = api.apply(pool()), []

    def stamps(*_):
        calls.append(1)
        return [{"op": "add", "path": "/metadata/labels", "value": {"stamp": str(len(calls))}}]

    manifest = volcano_job()
    before = api.apply(manifest)
    with other_webhook(api, tmp_path, stamps):
        eventually(lambda: "labels" in api.try_out(volcano_job("probe"))["metadata"])
        main_of(manifest)["image"] = "app:2" if changes_the_image else "app:1"
        stored = api.apply(manifest)
    assert stored["metadata"]["annotations"][RECORD] == before["metadata"]["annotations"][RECORD]
    assert stored["metadata"]["generation"] == 1 + changes_the_image
    assert not [it for it in stored["metadata"]["managedFields"] if it["time"] < "2000"]
    assert meaning(once_it_is_deleted(api, patch, manifest)) == meaning(manifest)


def test_a_move_from_client_side_to_server_side_apply_adopts_nothing(api):
    patch = api.apply(pool())
    for flags in ([], ["--server-side", "--force-conflicts"]):
        api.kubectl("apply", *flags, objects=[ray_cluster()])
    # Tools also send plain patches under the name of their applies.
    api.send("PATCH", api.path(ray_cluster()), y("metadata: {labels: {a: b}}"), "application/merge-patch+json", fieldManager="kubectl")  # fmt: skip
    assert meaning(once_it_is_deleted(api, patch)) == meaning(ray_cluster())


def test_setting_last_applied_adopts_nothing(api):
    patch = api.apply(pool())
    api.create(ray_cluster())
    api.kubectl("apply", "set-last-applied", "--create-annotation", objects=[ray_cluster()])
    assert meaning(once_it_is_deleted(api, patch)) == meaning(ray_cluster())


@pytest.mark.parametrize(
    "text", ["{", "[]", '{"spec": {"workerGroupSpecs": 1}}', '{"metadata": 1}']
)
def test_any_text_as_last_applied_costs_no_undo(api, text):
    patch = api.apply(pool())
    api.create(ray_cluster())
    api.patch(ray_cluster(), {"metadata": {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": text}}})  # fmt: skip
    assert meaning(once_it_is_deleted(api, patch)) == meaning(ray_cluster())


@pytest.mark.parametrize("removed", ["finalizers", "labels"])
def test_a_patch_that_removes_something_under_an_appliers_name_adopts_nothing(api, removed):
    patch, manifest = api.apply(pool()), ray_cluster(labels={"a": "b"})
    manifest["metadata"]["finalizers"] = ["example.com/wait"]
    api.apply(manifest)
    api.send("PATCH", api.path(manifest), {"metadata": {removed: None}}, "application/merge-patch+json", fieldManager="git")  # fmt: skip
    assert meaning(once_it_is_deleted(api, patch)) == meaning(manifest)


def test_a_second_call_is_known_where_only_the_managers_change(api, tmp_path):
    patch = api.apply(pool())
    api.create(volcano_job())
    with other_webhook(api, tmp_path, adds_a_sidecar):
        eventually(lambda: len(pod_of(api.try_out(volcano_job("probe")))["containers"]) == 2)
        api.apply(volcano_job(), force="true")
        assert pool_of(once_it_is_deleted(api, patch, volcano_job())) is None


def test_a_field_that_git_drops_from_a_rendered_manifest_stays_away(api, send):
    patch = api.apply(overlay(remove=["spec.hostNetwork"]))
    for manifest in (on_every_pod(ray_cluster(), hostNetwork=True), ray_cluster()):
        send(create(manifest, overlay(remove=["spec.hostNetwork"])).obj)
    assert meaning(once_it_is_deleted(api, patch)) == meaning(ray_cluster())


def test_our_mark_is_not_stored_when_a_later_webhook_changes_a_reapply(api, tmp_path):
    api.apply(pool())
    api.apply(volcano_job())
    with other_webhook(api, tmp_path, stamps_each_write):
        stored = eventually(lambda: "stamp" in (it := api.apply(volcano_job()))["metadata"]["annotations"] and it)  # fmt: skip
    assert ANSWERED_AT not in str(stored["metadata"]["managedFields"])


@pytest.mark.parametrize("way", ["client-side", "server-side"])
def test_a_default_that_the_author_wrote_out_is_the_authors(api, way):
    fields = y("spec: {queue: research, maxRetry: 9}")
    defaults = api.apply(
        overlay(mode="Default", selector={"kinds": ["VolcanoJob"]}, workload=fields)
    )
    manifest = volcano_job()
    manifest["spec"]["queue"] = "default"
    [shown] = rendered("-f", "-", "-n", api.namespace, stdin=[defaults, manifest])
    for _ in range(2):
        api.kubectl(*WAYS[way], objects=[manifest])
        stored = api.get(manifest)
        for each in (stored, shown):
            assert (each["spec"]["queue"], each["spec"]["maxRetry"]) == ("default", 9)
    api.patch(manifest, y("metadata: {labels: {a: b}}"))
    api.create(pool(name="later"))
    eventually(lambda: "later" in applied(api.get(manifest)))
    assert api.settled(defaults, applied=1)["workloads"] == []
    assert api.get(manifest)["spec"]["queue"] == "default"
    assert "keeps the workload's own workload.spec.queue\n" in on_cluster(api, "explain", "vj/train").stdout  # fmt: skip
