"""An admin's own kinds, as they and their CRDs come, change and go."""

import json
import re
import secrets

import pytest
import yaml

from podoverlay.sandbox.installation import install_crds
from tests.support.api import Refusal, eventually
from tests.support.builders import (
    ROOT,
    applied,
    edited,
    env,
    main_of,
    overlay,
    owned_by,
    pool,
    pool_of,
    ray_cluster,
    volcano_job,
    y,
)
from tests.support.clusters import metric, tenant_of
from tests.support.commands import on_cluster
from tests.support.kinds import kind_says, sweep, sweep_crd, sweep_kind, sweep_rights, turned_on
from tests.support.surroundings import placed

HOOKS = y("apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: podoverlay-kinds}")  # fmt: skip


@pytest.fixture
def kind():
    return f"Sweep{secrets.token_hex(3)}"


def for_kind(kind, value="gpu", **spec):
    return placed(value, selector={"kinds": [kind]}, **spec)


def planners_pool(obj):
    return obj["spec"]["planner"]["spec"].get("nodeSelector", {}).get("pool")


def is_called_for(api, kind):
    return any(kind.lower() in hook["name"] for hook in api.get(HOOKS).get("webhooks", ()))


def refusal_of(api, obj):
    with pytest.raises(Refusal) as refusal:
        api.try_out(obj)
    return refusal.value.message


def test_the_manuals_kind_is_served_after_one_apply(api, cluster):
    page = (ROOT / "docs/kinds.md").read_text().partition("## Writing a kind")[2]
    workload, declared = (list(yaml.safe_load_all(it)) for it in re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)[:2])  # fmt: skip
    install_crds(cluster.plane, [sweep_crd()])
    assert api.kubectl("apply", objects=declared).stderr == ""
    api.kubectl("wait", "--for=condition=Ready", "workloadkind/sweep")
    stored = api.create(*workload)
    assert [it["pod"]["spec"].get("nodeSelector") for it in stored["spec"]["trials"]] == [None, {"pool": "gpu"}]  # fmt: skip
    assert "spec.nodeSelector.pool" in on_cluster(api, "explain", "sweep/search").stdout
    api.kubectl("delete", objects=declared)


def test_declaring_a_kind_takes_no_overlay_from_its_children(api, cluster, kind, tmp_path):
    install_crds(cluster.plane, [sweep_crd(kind)])
    parent, tenant = api.create(sweep(kind=kind)), tenant_of(api, cluster.plane, tmp_path)
    must = api.create(pool(name="must", required=True))
    before = api.create(owned_by(volcano_job("before"), parent))
    with turned_on(api, [sweep_kind(kind), sweep_rights(kind)]):
        api.settled(
            api.create(env("both", required=True, selector={"kinds": [kind, "VolcanoJob"]})),
            applied=1,
        )
        child = api.create(owned_by(volcano_job("child"), parent))
        assert applied(child) == applied(api.get(before)) == ["must"]
        assert applied(tenant.create(owned_by(volcano_job("forged"), parent))) == ["both", "must"]
        with pytest.raises(Refusal, match=f"overlay both is required.*from {kind}/search"):
            tenant.edit(child, lambda it: main_of(it).update(image="mine"))
        api.settled(must, applied=3)


def test_a_crd_that_comes_later_gains_a_version_and_goes(api, cluster, kind):
    declaration, crd = sweep_kind(kind), sweep_crd(kind)
    with turned_on(api, [declaration, sweep_rights(kind)], "NotInstalled"):
        api.create(for_kind(kind))
        install_crds(cluster.plane, [crd])
        assert planners_pool(stored := api.create(sweep(kind=kind))) == "gpu"
        kind_says(api, declaration)
        api.settled(api.apply(for_kind(kind, "cpu"), force="true"), applied=1)
        assert planners_pool(api.get(stored)) == "cpu"

        [first] = crd["spec"]["versions"]
        second = first | {"name": "v2"}
        api.patch(crd, {"spec": {"versions": [first | {"storage": False}, second]}})
        newer = sweep("newer", kind) | {"apiVersion": "example.com/v2"}
        assert planners_pool(eventually(lambda: api.create(newer))) == "cpu"
        api.settled(pool(), applied=2)

        api.patch(crd, {"spec": {"versions": [first | {"storage": False, "served": False}, second]}})  # fmt: skip
        assert "does not serve v1, but v2" in kind_says(api, declaration, "NotInstalled")
        api.patch(declaration, {"spec": {"resource": {"version": "v2"}}})
        kind_says(api, declaration)
        api.settled(api.apply(for_kind(kind), force="true"), applied=2)
        assert planners_pool(api.get(newer)) == "gpu"

        api.delete(crd)
        assert "is not installed" in kind_says(api, declaration, "NotInstalled")
        api.settled(pool(), matched=0)


def test_a_kind_that_is_turned_off_leaves_its_workloads_as_they_are(api, cluster, kind):
    install_crds(cluster.plane, [sweep_crd(kind)])
    assert "declare it with a WorkloadKind" in refusal_of(api, for_kind(kind))
    with turned_on(api, [sweep_kind(kind), sweep_rights(kind)]):
        api.create(for_kind(kind))
        stored = api.create(sweep(kind=kind))
        api.settled(pool(), applied=1)
        assert on_cluster(api, "diff", "-f", "-", stdin=[for_kind(kind, "cpu")], expect=1).stdout.count("+ ") == 1  # fmt: skip
    gone = f"no WorkloadKind declares {kind} any more"
    eventually(lambda: gone in api.settled(pool(), matched=0)["warnings"][0])
    eventually(lambda: not is_called_for(api, kind))
    api.apply(for_kind(kind, "cpu"), force="true")
    assert gone in api.warnings
    api.settled(pool())
    assert api.get(stored) == stored
    assert not applied(api.create(sweep("later", kind)))


def test_a_kind_of_the_catalogue_that_is_off_warns(api):
    api.create(for_kind("JobSet"))
    assert "JobSet is not enabled in this cluster" in api.warnings
    assert "JobSet is not enabled" in on_cluster(api, "explain", "jobset/a", expect=2).stderr


def test_a_wrong_or_repeated_declaration_is_refused(api, cluster, kind):
    install_crds(cluster.plane, [sweep_crd(kind)])
    clusters = y("group: ray.io, version: v1, kind: RayCluster, plural: rayclusters")
    for spec, cause in (
        (y("roles: [{name: a, template: spec.planer}]"), 'did you mean "planner"?'),
        (y("resource: {group: '', version: v1, kind: Secret, plural: secrets}"), "core group"),
        (y("resource: {group: apps, version: v1, kind: DaemonSet, plural: daemonset}"), 'it is "daemonsets"'),
        (y("resource: {group: apps, version: v1, kind: DaemonSet, plural: daemonsets}"), 'spec has no field "planner"'),
        (y("resource: {group: storage.k8s.io, version: v1, kind: StorageClass, plural: storageclasses}"), "must be in a namespace"),
        ({"name": "Mine", "resource": clusters}, "it is served already, as RayCluster"),
        ({"name": "RayJob"}, "RayJob is served already"),
    ):  # fmt: skip
        assert cause in refusal_of(api, sweep_kind(kind, **spec))
    with turned_on(api, [sweep_kind(kind), sweep_rights(kind)]):
        twin = sweep_kind(kind, name="Twin") | {"metadata": {"name": "twin"}}
        assert f"it is served already, as {kind}" in refusal_of(api, twin)
        typo = overlay(selector={"kinds": [kind]}, workload=y("spec: {gaol: max}"))
        assert 'did you mean "goal"?' in refusal_of(api, typo)
        api.apply(sweep_kind(kind, **y("roles: [{name: planner, template: spec.planner}]")), dryRun="All")  # fmt: skip
        assert "spec.trials.*.pod stays until the role is back" in api.warnings


def test_broken_and_forbidden_kinds_harm_no_other(api, cluster, kind):
    broken, forbidden = f"{kind}a", f"{kind}b"
    misspelt = sweep_kind(broken, **y("roles: [{name: a, template: spec.planer}]"))
    with turned_on(api, [misspelt, sweep_kind(forbidden)], "NotInstalled"):
        install_crds(cluster.plane, [sweep_crd(it) for it in (kind, broken, forbidden)])
        assert 'did you mean "planner"?' in kind_says(api, misspelt, "DoesNotFit")
        assert "aggregate-to-operator" in kind_says(api, sweep_kind(forbidden), "Forbidden")
        assert not is_called_for(api, broken)
        eventually(lambda: metric(cluster.replica, f'podoverlay_kind_unreadable{{kind="{forbidden}"}}'))  # fmt: skip
        report = json.loads(on_cluster(api, "doctor", "-o", "json", expect=None).stdout)
        assert [it["result"] for it in report["findings"] if it["check"] == "kinds"] == [
            "fault"
        ] * 2

        with turned_on(api, [sweep_kind(kind), sweep_rights(kind)]):
            stored = [api.create(it) for it in (ray_cluster(), sweep(kind=kind), sweep(kind=forbidden))]  # fmt: skip
            api.create(placed(selector={"kinds": ["RayCluster", kind, broken, forbidden]}))
            assert f"{broken} is not served" in api.warnings
            assert f"the operator updates no existing {forbidden}" in str(
                api.settled(pool(), applied=2)
            )
            assert (pool_of(api.get(stored[0])), planners_pool(api.get(stored[1]))) == (
                "gpu",
                "gpu",
            )
            assert planners_pool(api.try_out(sweep("new", forbidden))) == "gpu"
            with turned_on(api, [sweep_rights(forbidden)]):
                kind_says(api, sweep_kind(forbidden))
                api.settled(pool(), applied=3)


def test_the_rules_are_put_back_if_someone_takes_them_out(api, kind):
    with turned_on(api, [sweep_kind(kind), sweep_rights(kind)], "NotInstalled"):
        api.patch(HOOKS, {"webhooks": None})
        eventually(lambda: is_called_for(api, kind))


def test_a_role_spec_follows_and_is_undone(api, cluster, kind):
    install_crds(cluster.plane, [sweep_crd(kind)])
    patch = overlay(selector={"kinds": [kind]}, mode="Default", workload=y("spec: {budget: {hours: 4}}"), roles=[y("roleSpec: {retries: 9}")])  # fmt: skip
    with turned_on(api, [sweep_kind(kind), sweep_rights(kind)]):
        authored = api.create(edited(sweep(kind=kind), lambda it: it["spec"]["trials"][0].update(retries=1)))  # fmt: skip
        api.settled(api.create(patch), applied=1)
        assert [it["retries"] for it in api.get(authored)["spec"]["trials"]] == [1, 9]
        api.delete(patch)
        eventually(lambda: api.get(authored)["spec"] == authored["spec"])
