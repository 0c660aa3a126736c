"""Roles and containers under new names, and either-or fields that server-side apply has mixed."""

import pytest

from tests.support.builders import (
    edited,
    env,
    fresh,
    main_of,
    overlay,
    pod_of,
    pods,
    pool,
    ray_cluster,
    template,
    volcano_job,
    y,
)
from tests.support.steps import create, undone, update


def own(name):
    """Each group has a pool of its own, which undo must give back to that group."""
    return template(hostname=name, subdomain="s", nodeSelector={"pool": name})


def groups(obj):
    return obj["spec"]["workerGroupSpecs"]


def rename(obj, **names):
    for group in groups(obj):
        group["groupName"] = names.get(group["groupName"], group["groupName"])


def by_both(change, authored, *overlays):
    """The same change to the stored object and to the author's, which must stay each other's."""
    stored = create(authored, *overlays).obj
    result = update(edited(stored, change), stored, *overlays)
    assert result.warnings == []
    assert undone(result.obj) == edited(authored, change)
    return result.obj


def rename_and_drop_the_first(obj):
    groups(obj).pop(0)
    rename(obj, b="c")


def rename_and_edit(obj):
    groups(obj).reverse()
    rename(obj, a="c", b="d")
    main_of(obj)["image"] = "app:2"


def copy_and_edit(obj):
    groups(obj).append(fresh(groups(obj)[0]) | {"groupName": "c"})
    main_of(obj)["tty"] = True


def swap_and_edit(obj):
    rename(obj, a="b", b="a")
    for pod in pods(obj).values():
        pod["containers"][0]["image"] = "app:2"


CHANGES = {
    "swapped and edited": swap_and_edit,
    "renamed into another's position": rename_and_drop_the_first,
    "renamed, reordered and edited": rename_and_edit,
    "swapped": lambda obj: rename(obj, a="b", b="a"),
    "copied": lambda obj: groups(obj).insert(0, fresh(groups(obj)[1]) | {"groupName": "c"}),
    "copied and edited": copy_and_edit,
    "a container renamed": lambda obj: main_of(obj).update(name="other"),
    "a container renamed and edited": lambda obj: main_of(obj).update(name="other", image="b"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_role_is_known_by_its_content(change):
    by_both(CHANGES[change], ray_cluster(workers={"a": own("a"), "b": own("b")}), pool(), env("b"))


@pytest.mark.parametrize("change", ["copied", "a container renamed", "one renamed"])
def test_in_a_copied_manifest_too(change):
    change = CHANGES.get(change, lambda obj: rename(obj, b="c"))
    authored = ray_cluster(workers={"a": own("a"), "b": own("b")})
    copy = edited(create(authored, pool(), env("b")).obj, change)
    assert create(copy).obj == edited(authored, change)


def test_a_copy_of_a_role_does_not_keep_what_only_the_original_is_given():
    patch = overlay(roles=[{"names": ["b"], **pool()["spec"]}])
    admitted = by_both(
        CHANGES["copied"], ray_cluster(workers={"a": own("a"), "b": own("b")}), patch
    )
    assert [pod["nodeSelector"]["pool"] for pod in list(pods(admitted).values())[1:]] == ["b", "a", "gpu"]  # fmt: skip


def test_a_new_role_that_has_an_overlays_value_by_chance_keeps_it():
    patch = overlay(roles=[{"names": ["a"], **pool()["spec"]}])
    new = {"groupName": "c", "template": template(hostname="c", nodeSelector={"pool": "gpu"})}
    by_both(lambda obj: groups(obj).append(fresh(new)), ray_cluster(workers={"a": own("a")}), patch)


def test_a_role_is_recognised_beside_one_whose_values_were_taken_out():
    def change(obj):
        groups(obj)[0]["template"] = own("a")
        rename(obj, b="c")

    by_both(change, ray_cluster(workers={"a": own("a"), "b": own("b")}), pool())


def test_unnamed_tasks_keep_their_own_values_when_they_change_places():
    job = volcano_job(tasks={"a": own("a"), "b": own("b")})
    for task in job["spec"]["tasks"]:
        del task["name"]
    by_both(lambda obj: obj["spec"]["tasks"].reverse(), job, pool())


def test_a_task_and_its_container_are_renamed_together():
    def change(obj):
        obj["spec"]["tasks"][0]["name"] = main_of(obj)["name"] = "b"

    by_both(change, volcano_job(tasks={"a": template("a")}), env())


def test_roles_that_cannot_be_told_apart_get_no_values_and_a_warning():
    twins = {name: template(nodeSelector={"pool": name}) for name in "ab"}
    stored = create(ray_cluster(workers=twins), pool()).obj
    sent = edited(stored, lambda obj: rename(obj, a="c", b="d"))
    for result in (update(sent, stored, pool()), create(sent, pool())):
        assert "worker/c can't be recognised as" in result.warnings[0]
        assert "can no longer be undone" in result.warnings[0]
        assert groups(undone(result.obj)) == groups(sent)


def test_containers_that_cannot_be_told_apart_get_a_warning():
    def split(obj):
        pod_of(obj)["containers"] = [main_of(obj) | {"name": name} for name in "xz"]

    stored = create(ray_cluster(), env()).obj
    [warning] = update(edited(stored, split), stored, env()).warnings
    assert "the container main of worker/small can't be recognised" in warning


SECRET = "valueFrom: {secretKeyRef: {name: s, key: k}}"
# The field of the main container: the overlay's, the author's, and what an apply makes of both.
MIXED = {
    "a probe": ("livenessProbe", "{httpGet: {port: 1}, periodSeconds: 3}", "{exec: {command: [x]}}", "{httpGet: {port: 1}, periodSeconds: 3, exec: {command: [x]}}"),
    "a hook": ("lifecycle", "{preStop: {sleep: {seconds: 1}}}", "{preStop: {exec: {command: [x]}}}", "{preStop: {sleep: {seconds: 1}, exec: {command: [x]}}}"),
    "a variable": ("env", f"[{{name: A, {SECRET}}}]", "[{name: A, value: x}]", f"[{{name: A, value: x, {SECRET}}}]"),
    "a variable's source": ("env", f"[{{name: A, {SECRET}}}]", "[{name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]", "[{name: A, valueFrom: {secretKeyRef: {name: s, key: k}, fieldRef: {fieldPath: metadata.name}}}]"),
    "a profile": ("securityContext", "{seccompProfile: {type: Localhost, localhostProfile: p}}", "{seccompProfile: {type: Unconfined}}", "{seccompProfile: {type: Unconfined, localhostProfile: p}}"),
}  # fmt: skip


@pytest.mark.parametrize("mode", ["Default", "Override"])
@pytest.mark.parametrize("row", MIXED)
def test_two_choices_are_never_stored(row, mode):
    field, *texts = MIXED[row]
    ours, theirs, both = (y(f"{field}: {text}") for text in texts)
    patch = overlay(mode=mode, mainContainer=ours)
    stored = create(ray_cluster(), patch).obj
    authored = edited(ray_cluster(), lambda obj: main_of(obj).update(theirs))
    admitted = update(edited(stored, lambda obj: main_of(obj).update(both)), stored, patch).obj
    assert admitted["spec"] == create(authored, patch).obj["spec"]
    assert undone(admitted) == authored
