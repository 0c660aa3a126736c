"""Someone else's UPDATE, in each of the shapes that it may arrive in."""

import pytest

from podoverlay.engine.context import Intent
from podoverlay.tree import labels_of
from tests.support.builders import (
    QUEUE,
    RECORD,
    SKIP,
    applied,
    edited,
    env,
    fresh,
    main_of,
    overlay,
    pod_of,
    pods,
    pool,
    pool_of,
    ray_cluster,
    ray_job,
    template,
    volcano_job,
    y,
)
from tests.support.kinds import catalogued
from tests.support.steps import create, reconcile, settled, standing, undone, update

OLD, NEW = pool("old"), pool("new")


def reset_to_git(stored):
    return stored | {"spec": ray_cluster()["spec"]}


def half_reset(stored):
    return edited(
        stored,
        lambda o: o["spec"].update(workerGroupSpecs=ray_cluster()["spec"]["workerGroupSpecs"]),
    )


def rewritten_by_go(stored):
    return edited(stored, lambda o: main_of(o).update(resources={}))


@pytest.mark.parametrize("today", [[OLD], [NEW], []], ids=["same", "edited", "deleted"])
@pytest.mark.parametrize(
    "arrive", [reset_to_git, half_reset, rewritten_by_go, lambda _: ray_cluster()]
)
def test_unchanged_templates_stay_byte_for_byte(arrive, today):
    stored = create(ray_cluster(), OLD).obj
    assert update(arrive(stored), stored, *today).obj == stored


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda o: main_of(o).update(image="app:2"), "new"),
        (lambda o: o["metadata"].update(labels={"a": "b"}), "new"),
        (lambda o: o["metadata"]["annotations"].update({SKIP: "patch"}), None),
        (lambda o: pod_of(o).update(priority=1), "old"),
    ],
    ids=["container", "labels", "skip", "other"],
)
def test_what_brings_in_todays_overlays(change, expected):
    stored = create(ray_cluster(), OLD).obj
    first = update(edited(stored, change), stored, NEW).obj
    assert pool_of(first) == expected
    assert update(first, stored, NEW).obj == first, (
        "a second call in the same request changes nothing"
    )


def test_an_authors_update_never_moves_a_volcano_job():
    stored = create(volcano_job(), OLD).obj
    assert pool_of(update(volcano_job(labels={"a": "b"}), stored, NEW).obj) == "old"


def test_a_value_that_the_author_changed_is_theirs_once_the_overlay_goes():
    stored = create(ray_cluster(), OLD).obj
    stored = update(
        edited(stored, lambda o: pod_of(o)["nodeSelector"].update(pool="mine")), stored, OLD
    ).obj
    assert pool_of(stored) == "old"
    final = pods(reconcile(stored).obj)
    assert [pod.get("nodeSelector") for pod in final.values()] == [None, {"pool": "mine"}]


def test_an_author_can_come_to_resist_a_default_with_false():
    default = overlay(mode="Default", template={"spec": {"hostIPC": True}})
    stored = create(ray_cluster(), default).obj
    resisting = ray_cluster(workers={"small": template(hostIPC=False)})
    assert pod_of(update(resisting, stored, default).obj)["hostIPC"] is False


def test_an_author_can_come_to_resist_a_default_with_the_value_that_kubernetes_implies():
    default, own = (
        overlay(mode="Default", mainContainer=y("livenessProbe: {periodSeconds: 3}")),
        ray_cluster(),
    )
    main_of(own)["livenessProbe"] = y("tcpSocket: {port: 1}")
    stored = create(own, default).obj
    main_of(own)["livenessProbe"]["periodSeconds"] = 10
    assert main_of(update(own, stored, default).obj)["livenessProbe"]["periodSeconds"] == 10


def test_only_the_stored_record_says_what_to_repeat():
    stored = create(ray_cluster(), OLD).obj
    forged = create(ray_cluster(), pool("forged", "other")).obj
    assert update(forged, stored, OLD).obj == stored
    assert update(forged, ray_cluster()).obj == ray_cluster()


def test_a_new_role_gets_the_recorded_version():
    held = pool("old", rollout="OnCreate")
    stored = create(ray_cluster(), held).obj
    grown = ray_cluster(workers={"big": template(), "small": template()})
    admitted = update(grown, stored, pool("new", rollout="OnCreate")).obj
    assert {pod["nodeSelector"]["pool"] for pod in pods(admitted).values()} == {"old"}
    assert undone(admitted) == grown


def test_an_overlay_for_a_new_role_alone_comes_with_it():
    patch = overlay(rollout="OnCreate", roles=[{"names": ["big"], **pool()["spec"]}])
    grown = ray_cluster(workers={"small": template(), "big": template()})
    assert pool_of(update(grown, ray_cluster(), patch).obj) == "gpu"


def test_a_renamed_role_is_still_undone():
    stored = create(ray_cluster(), OLD).obj
    renamed = edited(stored, lambda o: o["spec"]["workerGroupSpecs"][0].update(groupName="tiny"))
    assert undone(update(renamed, stored, OLD).obj) == ray_cluster(workers={"tiny": template()})


def test_no_new_role_gets_host_access_once_the_label_is_gone():
    patch = overlay(rollout="OnCreate", template={"spec": {"hostPID": True}})
    stored = create(ray_cluster(), patch).obj
    grown = ray_cluster(workers={"small": template(), "big": template()})
    for _ in range(2):
        stored = update(grown, stored, patch, labels={}).obj
        assert ["hostPID" in pod for pod in pods(stored).values()] == [True, True, False]
        main_of(grown)["image"] = "app:2"


def test_kueues_flip_passes_untouched():
    patches = (overlay("a", remove=["spec.tolerations"]), env("b"))
    stored = create(ray_job(labels=QUEUE, suspend=True), *patches).obj

    def admit(obj):
        obj["spec"]["suspend"] = False
        pod_of(obj).update(tolerations=[{"key": "flavor"}], nodeSelector={"flavor": "a"})

    admitted = update(edited(stored, admit), stored, *patches, NEW).obj
    assert (admitted["spec"], applied(admitted)) == (edited(stored, admit)["spec"], ["a", "b"])


def test_a_reset_to_git_that_flips_suspend_is_not_kueues():
    stored = create(ray_job(suspend=True), OLD).obj
    assert (
        pool_of(update(stored | {"spec": ray_job(suspend=False)["spec"]}, stored, OLD).obj) == "old"
    )


def test_an_object_being_deleted_gets_nothing_new():
    stored = create(ray_cluster(), OLD).obj
    stored["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    assert reconcile(stored, NEW).obj == stored


def test_our_values_are_known_after_go_has_respelt_them():
    own = ray_cluster(workers={"small": template(hostPID=True, nodeSelector={})})
    container = "resources: {limits: {cpu: 1000m, memory: 1024Mi}}, env: [{name: A, value: ''}], ports: [{containerPort: 1}]"
    patch = overlay(
        roles=[
            y(
                f"names: [worker], template: {{spec: {{hostPID: false}}}}, mainContainer: {{{container}}}"
            )
        ]
    )
    stored = create(own, patch).obj
    del pod_of(stored)["hostPID"]
    main_of(stored).update(
        y(
            "resources: {limits: {cpu: '1', memory: 1Gi}}, env: [{name: A}], ports: [{containerPort: 1, protocol: TCP}]"
        )
    )
    assert reconcile(stored, patch).obj == stored
    assert reconcile(stored).obj == own


def test_a_pruned_field_leaves_nothing_behind():
    patch = overlay(template={"spec": y("containers: [{name: side, image: s, tty: true}]")})
    stored = create(ray_cluster(), patch).obj
    del pod_of(stored)["containers"][1]["tty"]
    changed = update(edited(stored, lambda o: main_of(o).update(image="app:2")), stored).obj
    assert [container["name"] for container in pod_of(changed)["containers"]] == ["main"]


def test_a_record_only_request_changes_no_template():
    stored = create(volcano_job(), OLD).obj
    result = reconcile(stored, pool("new", rollout="Always"), intent=Intent.RECORD_ONLY)
    assert result.obj["spec"] == stored["spec"]
    assert (
        result.obj["metadata"]["annotations"][RECORD] != stored["metadata"]["annotations"][RECORD]
    )
    assert (applied(result.obj), result.outcomes["patch"].reason) == (["patch"], "Immutable")


def test_a_role_that_moves_up_the_list_is_not_taken_for_the_one_that_went():
    patch = overlay(roles=[{"names": ["a"], **pool()["spec"]}])
    own = template(nodeSelector={"pool": "gpu"})
    stored = create(ray_cluster(workers={"a": template(), "b": own}), patch).obj
    shrunk = edited(stored, lambda o: o["spec"]["workerGroupSpecs"].pop(0))
    assert undone(update(shrunk, stored, patch).obj) == ray_cluster(workers={"b": own})


@pytest.mark.parametrize(("rollout", "stays"), [("OnCreate", True), ("Safe", False)])
def test_a_new_role_that_an_overlay_would_break_strips_the_others_only_as_rollout_allows(
    rollout, stays
):
    patch = overlay(
        rollout=rollout,
        roles=[y("names: [worker], mainContainer: {volumeMounts: [{name: d, mountPath: /d}]}")],
    )
    old = template(volumes=[y("name: d, emptyDir: {}")])
    stored = create(ray_cluster(workers={"old": old}), patch).obj
    result = update(ray_cluster(workers={"old": old, "new": template()}), stored, patch)
    assert "is left out" in result.warnings[0]
    final = reconcile(result.obj, patch).obj
    assert ["volumeMounts" in pod["containers"][0] for pod in pods(final).values()] == [
        False,
        stays,
        False,
    ]
    assert reconcile(final, patch).moved == []


def test_a_move_that_changes_nothing_leaves_what_kueue_wrote():
    patch = overlay(remove=["spec.nodeSelector"])
    stored = create(ray_cluster(labels=QUEUE), patch).obj
    pod_of(stored)["nodeSelector"] = {"flavor": "a100"}
    result = reconcile(stored, overlay(priority=1, remove=["spec.nodeSelector"]))
    assert (result.moved, result.obj["spec"]) == (["patch"], stored["spec"])


@pytest.mark.parametrize("options", [{}, {"autoscalerOptions": y("env: [{name: OWN}]")}])
def test_the_autoscaler_is_undone_when_autoscaling_goes_off(options):
    change = {"remove": ["mainContainer.env"]} if options else {"mainContainer": {"image": "x"}}
    patch = overlay(auxiliary=[{"tasks": ["autoscaler"], **change}])
    stored = create(ray_cluster(enableInTreeAutoscaling=True, **options), patch).obj
    off = update(
        edited(stored, lambda o: o["spec"].update(enableInTreeAutoscaling=False)), stored, patch
    ).obj
    assert reconcile(off).obj == ray_cluster(enableInTreeAutoscaling=False, **options)
    assert update(ray_cluster(enableInTreeAutoscaling=True, **options), off, patch).obj == stored


def test_a_role_name_that_comes_back_gets_no_host_access():
    patch = overlay(rollout="OnCreate", template={"spec": {"hostPID": True}})
    stored = create(ray_cluster(), patch).obj
    for names in (["small", "n"], ["n"], ["n", "small"]):
        stored = update(
            ray_cluster(workers={name: template() for name in names}), stored, patch, labels={}
        ).obj
    assert "hostPID" not in pod_of(stored)


def test_an_added_false_goes_with_its_overlay():
    assert (
        reconcile(create(ray_cluster(), overlay(template={"spec": {"hostPID": False}})).obj).obj
        == ray_cluster()
    )


def test_a_value_emptied_in_a_copied_manifest_is_the_authors():
    default = env(mode="Default")
    copied = edited(
        create(ray_cluster(), default).obj, lambda o: main_of(o)["env"][0].update(value="")
    )
    assert main_of(create(copied, default).obj)["env"] == [{"name": "LEVEL", "value": ""}]


def test_a_volcano_job_whose_false_was_dropped_can_be_applied_again():
    default = overlay(mode="Default", template={"spec": {"hostIPC": True}})
    stored = create(volcano_job(), default).obj
    assert (
        update(volcano_job(tasks={"trainer": template(hostIPC=False)}), stored, default).obj
        == stored
    )


@pytest.mark.parametrize(
    ("extension", "own", "edits", "stored_value", "original"),
    [
        ("/efa:$(P)", "/app", [":/a", ":/b"], "/efa:/app:/a:/b", "/app:/a:/b"),
        ("$(P):/efa", "/app", [":/a", ":/b"], "/app:/a:/b:/efa", "/app:/a:/b"),
        ("/a:$(P):/z", "/a", [":/b"], "/a:/a:/b:/z", "/a:/b"),
        ("/efa:$(P)", None, [":/a", ":/b"], "/efa:$(P):/a:/b", "$(P):/a:/b"),
    ],
)
def test_a_variable_that_is_edited_live_is_not_extended_twice(extension, own, edits, stored_value, original):  # fmt: skip
    patch, manifest = env(variable="P", value=extension), ray_cluster()
    main_of(manifest).update({"env": [{"name": "P", "value": own}]} if own else {})
    stored = create(manifest, patch).obj
    for more in edits:
        sent = fresh(stored)
        main_of(sent)["env"][0]["value"] += more
        stored = update(sent, stored, patch).obj
    assert [main_of(it)["env"][0]["value"] for it in (stored, undone(stored))] == [stored_value, original]  # fmt: skip


def test_nor_is_one_that_a_manifest_has_adopted():
    patch, manifest = env(variable="P", value="/efa:$(P)"), ray_cluster()
    main_of(manifest)["env"] = [{"name": "P", "value": "/efa:/app"}]
    assert main_of(create(manifest, patch).obj) == main_of(manifest)


@pytest.mark.parametrize("labels", [QUEUE, None], ids=["the author's queue", "an overlay's"])
@pytest.mark.parametrize("change", ["a label", "an image"])
def test_what_kueue_refuses_on_a_stateful_set_never_joins_the_authors_update(labels, change):
    only = {"kinds": ["StatefulSet"]}
    queuing = overlay("queue", selector=only, workload={"metadata": {"labels": QUEUE}})
    stored = create(catalogued("StatefulSet", labels=labels), queuing).obj
    sent = fresh(stored)
    (sent["metadata"]["labels"] if change == "a label" else main_of(sent))["image"] = "b"
    assert pool_of(update(sent, stored, queuing, pool(selector=only, rollout="Always")).obj) is None


@pytest.mark.parametrize(
    ("key", "state"),
    [("leaderworkerset.sigs.k8s.io/exclusive-topology", ("held", "WouldRestart")), ("owner", ("pending", ""))],
)  # fmt: skip
def test_an_annotation_that_a_leader_worker_set_hands_to_its_pods_is_held(key, state):
    patch = overlay(selector={"kinds": ["LeaderWorkerSet"]}, workload={"metadata": {"annotations": {key: "rack"}}})  # fmt: skip
    assert standing(catalogued("LeaderWorkerSet"), patch) == {"patch": state}


@pytest.mark.parametrize(
    ("extension", "own", "edit"),
    [("/lib:$(P)", "/app", "/usr/lib:/app"), ("$(P):/bin", "/app", "/app:/bin2"), ("$(P) -v", "run", "run -verbose"), ("proxy.db", "db", "proxy.cache")],
)  # fmt: skip
def test_an_edit_that_only_looks_like_our_extension_is_the_authors_whole(extension, own, edit):
    patch = overlay(mainContainer={"env": [{"name": "P", "value": extension}, {"name": "URL", "value": "$(P)"}]})  # fmt: skip
    manifest = edited(ray_cluster(), lambda obj: main_of(obj).update(env=[{"name": "P", "value": own}]))  # fmt: skip
    stored = create(manifest, patch).obj
    sent = edited(stored, lambda obj: main_of(obj)["env"][0].update(value=edit))
    assert main_of(undone(update(sent, stored, patch).obj))["env"] == [{"name": "P", "value": edit}]


def test_a_held_overlays_template_joins_a_container_change_and_its_label_follows():
    def version(value):
        return pool(value, selector={"kinds": ["Deployment"]}, workload={"metadata": {"labels": {"pool": value}}})  # fmt: skip

    stored = catalogued("Deployment")
    for image, (before, value) in enumerate([(None, "a"), ("a", "b"), ("b", None)]):
        overlays = [version(value)] if value else []
        assert standing(stored, *overlays) == {"patch": ("held", "WouldRestart")}
        sent = fresh(stored)
        main_of(sent)["image"] = f"next:{image}"
        stored = update(sent, stored, *overlays).obj
        assert (pool_of(stored), labels_of(stored).get("pool")) == (value, before)
        stored = settled(stored, *overlays)
        assert (pool_of(stored), labels_of(stored).get("pool")) == (value, value)
    assert "annotations" not in stored["metadata"]


def test_a_refusal_is_remembered_only_for_the_content_that_was_refused():
    stored = reconcile(create(ray_cluster()).obj, pool("bad"), intent=Intent.NOTE_REFUSAL).obj
    new_image = edited(stored, lambda obj: main_of(obj).update(image="app:2"))
    assert pool_of(update(new_image, stored, pool("bad")).obj) is None
    assert pool_of(update(new_image, stored, pool("good")).obj) == "good"
