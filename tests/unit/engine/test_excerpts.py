"""A record holds only what reached its workload."""

import base64
import zlib

import pytest

from tests.support.builders import (
    HOST_ACCESS,
    RECORD,
    computed,
    edited,
    overlay,
    pod_of,
    pods,
    pool,
    pool_of,
    ray_cluster,
    ray_job,
    submitter,
    template,
)
from tests.support.steps import create, lacking, settled, standing, undone, update

FOR_MANY = """
    template: {spec: {tolerations: [{key: shared, operator: Exists}], hostname: $(variables.team)}},
    roles: [
      {names: [gpu], template: {spec: {nodeSelector: {pool: secret-pool, zone: $(variables.zone)}}}},
      {when: "namespaceObject.metadata.name == 'secret-team'", mainContainer: {workingDir: /secret-dir}}],
    auxiliary: [{tasks: [gc], mainContainer: {workingDir: /secret-gc}}]
"""
LABELS = HOST_ACCESS | {"team": "rl", "zone": "secret-zone"}


def for_many(**spec):
    labels = "namespaceObject.metadata.labels"
    variables = {"label": f"{labels}.team", "team": "variables.label", "zone": f"{labels}.zone", "unused": "'secret-unused'"}  # fmt: skip
    patch = computed(FOR_MANY, cluster=True, **variables)
    patch["spec"] |= spec
    return patch


def text_of(obj):
    return zlib.decompress(base64.b64decode(obj["metadata"]["annotations"][RECORD].rpartition(":")[2])).decode()  # fmt: skip


def with_a_gpu_group(obj):
    return edited(obj, lambda it: it["spec"]["workerGroupSpecs"].append({"groupName": "gpu", "template": template()}))  # fmt: skip


def test_it_holds_no_patch_variable_or_input_that_is_for_others():
    stored = create(ray_cluster(), for_many(), labels=LABELS).obj
    assert "secret" not in text_of(stored)
    assert standing(stored, for_many(), labels=LABELS) == {"cluster/patch": ("applied", "")}
    assert update(ray_cluster(), stored, for_many(), labels=LABELS).obj == stored


def test_a_submitters_holds_only_the_fields_that_it_took():
    job = create(submitter(ray_job()), for_many(), labels=LABELS, owner=ray_job()).obj
    assert ("shared" in text_of(job), "hostname" in text_of(job)) == (True, False)


def test_what_it_holds_is_repeated_once_the_overlay_is_gone():
    stored = create(ray_cluster(), for_many(rollout="OnCreate"), labels=LABELS).obj
    result = update(with_a_gpu_group(ray_cluster()), stored)
    assert (pods(result.obj)["worker/gpu"]["hostname"], pool_of(result.obj)) == ("rl", None)
    assert "worker/gpu gets only those patches of overlay cluster/patch" in str(result.warnings)


def test_a_new_role_gets_the_rest_from_an_overlay_that_is_still_the_same():
    patch = for_many(rollout="OnCreate")
    stored = create(ray_cluster(), patch, labels=LABELS).obj
    result = update(with_a_gpu_group(stored), stored, patch, labels=LABELS)
    assert (pool_of(result.obj), result.warnings) == ("secret-pool", [])
    assert "secret-zone" in text_of(result.obj)
    # And the record loses that with the role.
    assert "secret" not in text_of(update(ray_cluster(), result.obj, patch, labels=LABELS).obj)


@pytest.mark.parametrize("required", [False, True])
def test_once_it_is_edited_only_a_required_overlay_gives_its_present_version(required):
    def version(hostname):
        roles = [{"names": ["gpu"], **pool()["spec"]}]
        return overlay(rollout="OnCreate", required=required, template={"spec": {"hostname": hostname}}, roles=roles)  # fmt: skip

    stored = create(ray_cluster(), version("first")).obj
    grown = update(with_a_gpu_group(stored), stored, version("second")).obj
    assert [it["hostname"] for it in pods(grown).values()] == ["first", "first", "second" if required else "first"]  # fmt: skip
    assert pool_of(grown) == ("gpu" if required else None)
    assert lacking(grown, version("second")) == ["patch"] * required
    assert settled(grown, version("second")) == grown == update(with_a_gpu_group(ray_cluster()), grown, version("third")).obj  # fmt: skip
    assert undone(grown) == with_a_gpu_group(ray_cluster())
    today = edited(version("third"), lambda it: it["spec"].update(rollout="Always"))
    assert settled(grown, today) == create(with_a_gpu_group(ray_cluster()), today).obj


def test_a_create_warns_when_it_undoes_an_overlay_that_is_not_there():
    rendered = create(ray_cluster(), pool()).obj
    assert create(rendered, pool()).warnings == []
    [warning] = create(rendered).warnings
    assert ("overlay patch" in warning, "--no-record" in warning) == (True, True)


def test_a_new_role_gets_the_rest_with_the_recorded_inputs_where_only_those_have_changed():
    patch = for_many(rollout="OnCreate")
    stored = create(ray_cluster(), patch, labels=LABELS).obj
    result = update(with_a_gpu_group(stored), stored, patch, labels=LABELS | {"team": "other"})
    assert (pool_of(result.obj), pod_of(result.obj)["hostname"]) == ("secret-pool", "rl")
    assert "gets only" not in str(result.warnings)
