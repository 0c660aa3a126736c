"""A tenant, with a tenant's real rights, tries the ways round an overlay."""

import random

import pytest

from podoverlay.sandbox.installation import install_crds
from tests.support import queue
from tests.support.api import Api, Refusal, eventually
from tests.support.builders import (
    GPU_TOLERATION,
    HOST_ACCESS,
    QUEUE,
    RECORD,
    applied,
    audit,
    edited,
    fresh,
    main_of,
    meaning,
    overlay,
    owned_by,
    pod_of,
    pool,
    pool_of,
    ray_cluster,
    ray_job,
    ray_service,
    template,
    volcano_job,
    with_http_port,
    y,
)
from tests.support.clusters import account_login, tenant_of, webhooks_pass_over
from tests.support.commands import on_cluster

COPY = {"kueue.x-k8s.io/multikueue-origin": "manager"}
FROM_A_RAYJOB = {"ray.io/originated-from-crd": "RayJob"}
STANDALONE = "podoverlay.dev/standalone"


@pytest.fixture
def tenant(api, cluster, tmp_path):
    return tenant_of(api, cluster.plane, tmp_path)


@pytest.fixture
def controller(api, cluster, tmp_path):
    """With the rights of KubeRay and Kueue, and no more."""
    rules = [
        y("apiGroups: [ray.io], resources: [rayclusters, rayjobs, rayjobs/status, rayservices/status], verbs: [create, get, update, patch]"),
        y("apiGroups: [kueue.x-k8s.io], resources: [workloads/status], verbs: [update]"),
    ]  # fmt: skip
    return Api(account_login(api, cluster.plane, tmp_path, "controller", rules), api.namespace)


@pytest.fixture(scope="module")
def kueue_installed(cluster):
    crd = y("""
        apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
        metadata: {name: workloads.kueue.x-k8s.io},
        spec: {group: kueue.x-k8s.io, scope: Namespaced, names: {kind: Workload, plural: workloads},
          versions: [{name: v1beta2, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}
    """)
    install_crds(cluster.plane, [crd])
    yield
    cluster.plane.kubectl("delete", "crd", crd["metadata"]["name"])


@pytest.fixture
def kueue_takes(api, kueue_installed):
    """Suspends a new workload, and makes its Workload."""

    def take(obj):
        stored = api.patch(obj, y("spec: {suspend: true}"))
        metadata = {"name": "w", "labels": {"kueue.x-k8s.io/job-uid": stored["metadata"]["uid"]}}
        api.create(y("apiVersion: kueue.x-k8s.io/v1beta2, kind: Workload") | {"metadata": metadata})
        return stored

    return take


@pytest.fixture
def rule(api):
    """Makes cluster overlays for this namespace."""
    made, here = [], {"matchLabels": {"kubernetes.io/metadata.name": api.namespace}}

    def create(manifest):
        name = f"{api.namespace}-{manifest['metadata']['name']}"
        made.append(api.create(overlay(name, True, namespaceSelector=here, **manifest["spec"])))
        return made[-1]

    yield create
    for each in made:
        api.delete(each)


def without_the_pool(obj):
    pod_of(obj).pop("nodeSelector", None)


def refused_for(words):
    return pytest.raises(Refusal, match=f"403.*is required.*{words}")


CLAIMS = {
    "a MultiKueue label": lambda obj, _: obj["metadata"].update(labels=dict(COPY)),
    "an owner": owned_by,
    "an owner and KubeRay's label": lambda obj, parent: owned_by(obj, parent)["metadata"].update(labels=dict(FROM_A_RAYJOB)),
}  # fmt: skip


@pytest.mark.parametrize("claim", CLAIMS)
def test_a_tenants_claim_makes_a_workload_of_its_own_for_good(api, tenant, rule, claim):
    must, parent = rule(pool(required=True)), tenant.create(ray_job("parent"))
    forged = edited(ray_cluster(), lambda obj: CLAIMS[claim](obj, parent))
    assert pool_of(tenant.create(forged)) == "gpu"
    for client in (tenant, api):
        client.patch(forged, {"metadata": {"annotations": {STANDALONE: None}}})
        assert pool_of(client.edit(forged, without_the_pool)) == "gpu"
    api.set_status(parent, rayClusterName="train")
    api.patch(must, {"spec": pool("next")["spec"]})
    eventually(lambda: pool_of(api.get(forged)) == "next")
    rule(audit())
    with refused_for("left out"):
        tenant.create(edited(with_http_port(forged), lambda it: it["metadata"].update(name="b")))


@pytest.mark.parametrize("at_once", [True, False])
@pytest.mark.parametrize("claim", CLAIMS)
def test_nor_is_it_believed_in_an_update(api, tenant, rule, claim, at_once):
    must, parent = rule(pool(required=True)), tenant.create(ray_job("parent"))
    stored = tenant.create(ray_cluster())
    tenant.edit(stored, lambda obj: (CLAIMS[claim](obj, parent), at_once and without_the_pool(obj)))
    assert pool_of(tenant.edit(stored, without_the_pool)) == "gpu"
    api.settled(must, applied=2)


@pytest.mark.parametrize("build", [ray_job, ray_service])
@pytest.mark.parametrize("labels", [{}, FROM_A_RAYJOB])
def test_a_controllers_child_is_left_alone_and_a_tenant_cannot_edit_it(tenant, controller, rule, build, labels):  # fmt: skip
    rule(pool(required=True, selector={"kinds": [build()["kind"]]}))
    # Neither its forged label nor a mark that it asks for may make its child a workload of its own.
    parent = build(labels=COPY)
    parent["metadata"]["annotations"] = {STANDALONE: "RayCluster"}
    parent = tenant.create(parent)
    child = ray_cluster("child", labels | COPY, parent["metadata"]["annotations"])
    spec = parent["spec"].get("rayClusterSpec") or parent["spec"]["rayClusterConfig"]
    stored = controller.create(owned_by(child, parent) | {"spec": spec})
    assert (stored["spec"], pool_of(stored)) == (spec, "gpu")
    for change in (without_the_pool, lambda obj: obj["metadata"]["annotations"].pop(RECORD)):
        with refused_for(f"from {parent['kind']}/.*make the change there"):
            tenant.edit(stored, change)
    tenant.patch(stored, y("metadata: {labels: {a: b}}"))
    tenant.patch(stored, [y("op: replace, path: /spec/workerGroupSpecs/0/replicas, value: 3")])
    assert not pool_of(controller.edit(stored, without_the_pool))


def test_kueues_copy_is_left_alone_and_a_tenant_cannot_edit_it(api, tenant, controller, rule):
    copy = ray_job(labels=COPY)
    before = controller.create(fresh(copy) | {"metadata": {"name": "before", "labels": COPY}})
    assert main_of(tenant.edit(before, lambda obj: main_of(obj).update(tty=True)))["tty"]
    rule(pool(required=True))
    assert not applied(controller.create(copy))
    with refused_for("manager cluster"):
        tenant.edit(copy, lambda obj: main_of(obj).update(image="mine"))


def test_a_restored_backup_keeps_what_each_workload_was(api, tenant, controller):
    api.create(pool(required=True))
    parent = tenant.create(ray_job("parent"))
    own = tenant.create(owned_by(ray_cluster("own"), parent))
    child = controller.create(owned_by(ray_cluster("child", FROM_A_RAYJOB), parent))
    for stored in (own, child):
        api.delete(stored)
        del stored["metadata"]["resourceVersion"]
        restored = api.create(stored)
        assert (restored["spec"], applied(restored)) == (stored["spec"], applied(stored))
    assert pool_of(tenant.edit(own, without_the_pool)) == "gpu"


@pytest.mark.parametrize("manager", ["kubectl", "podoverlay-reconcile", "podoverlay-record-only"])
def test_neither_a_status_nor_a_field_manager_in_an_update_is_believed(api, tenant, rule, manager):
    rule(audit())
    job = api.set_status(tenant.create(ray_job(suspend=True)), jobDeploymentStatus="Suspended")
    main_of(job)["ports"] = [y("name: http, containerPort: 80")]
    if manager == "kubectl":
        job["status"]["jobDeploymentStatus"] = "Complete"
    with refused_for("left out"):
        tenant.send("PUT", tenant.path(job), job, fieldManager=manager)


def test_a_status_in_an_update_moves_no_workload_that_has_started(api, tenant):
    job = api.set_status(tenant.create(ray_job()), jobDeploymentStatus="Running")
    api.settled(api.create(pool(pendingPods="Replace")), held=1)
    job["status"]["jobDeploymentStatus"], job["metadata"]["labels"] = "Initializing", {"a": "b"}
    assert not pool_of(tenant.replace(job))


APPLIES = {
    "client-side": ("apply",),
    "client-side, under another name": ("apply", "--field-manager=argocd-controller"),
    "server-side": ("apply", "--server-side", "--force-conflicts"),
}


@pytest.mark.parametrize("removes", [True, False])
@pytest.mark.parametrize("who", ["tenant", "admin"])
@pytest.mark.parametrize("how", APPLIES)
def test_an_apply_is_never_kueues_admission(
    api, tenant, controller, kueue_takes, how, who, removes
):
    api.create(overlay("queue", workload={"metadata": {"labels": QUEUE}}))
    if removes:
        api.create(overlay("bare", required=True, remove=["spec.tolerations"]))
    manifest = ray_cluster(suspend=False, workers={"small": template(tolerations=[GPU_TOLERATION])})
    client = tenant if who == "tenant" else api
    client.kubectl(*APPLIES[how], objects=[manifest])
    first = kueue_takes(manifest)
    assert "until Kueue admits it" in client.kubectl(*APPLIES[how], objects=[manifest]).stderr
    assert api.get(manifest)["spec"] == first["spec"]
    assert client.replace(manifest | {"metadata": api.get(manifest)["metadata"] | {"annotations": {}}})["spec"] == first["spec"]  # fmt: skip

    admitted = controller.replace(queue.admitted(api.get(manifest)))
    assert (admitted["spec"]["suspend"], pod_of(admitted)["nodeSelector"]) == (False, queue.FLAVOR)
    client.kubectl(*APPLIES[how], objects=[manifest])
    assert api.get(manifest)["spec"] == admitted["spec"]


def test_nor_is_a_tools_patch_with_a_whole_manifest(api, kueue_takes):
    api.create(overlay("queue", workload={"metadata": {"labels": QUEUE}}))
    manifest, form = ray_cluster(suspend=False), "application/merge-patch+json"
    kueue_takes(api.create(manifest, fieldManager="helm"))
    for manager, stays in (("helm", True), ("kubectl-patch", False)):
        stored = api.send("PATCH", api.path(manifest), manifest, form, fieldManager=manager)
        assert stored["spec"]["suspend"] is stays


def test_a_workload_that_kueue_does_not_manage_is_its_authors_to_resume(api, tenant, kueue_takes):
    api.create(overlay("queue", workload={"metadata": {"labels": QUEUE}}))
    kueue_takes(api.create(ray_cluster("other")))
    stored = tenant.create(ray_cluster(suspend=True))
    assert not tenant.patch(stored, y("spec: {suspend: false}"))["spec"]["suspend"]


def test_a_tenant_cannot_play_kueue_or_leave_a_required_queue(api, tenant, kueue_takes):
    api.create(overlay(required=True, remove=["spec.tolerations"], workload={"metadata": {"labels": QUEUE}}))  # fmt: skip
    stored = kueue_takes(tenant.create(ray_cluster(labels=QUEUE)))
    assert meaning(tenant.replace(queue.admitted(stored, {}))) == meaning(stored)
    for other in ("mine", None):
        change = {"metadata": {"labels": dict.fromkeys(QUEUE, other)}, "spec": {"suspend": False}}
        now = tenant.patch(stored, change)
        assert (now["metadata"]["labels"], now["spec"]["suspend"]) == (QUEUE, True)


def noise(name, size):
    """Text that no record can compress."""
    return random.Random(name).randbytes(size // 2).hex()


def test_a_tenants_overlays_make_room_for_the_clusters(api, tenant, rule):
    def large(name, size, **spec):
        main = {"env": [{"name": name.upper(), "value": noise(name, size)}]}
        return overlay(name, mainContainer=main, **spec)

    rule(large("rule", 30_000, **pool("restricted")["spec"]))
    tasks = {f"t{n}": template() for n in range(12)}
    existing = tenant.create(volcano_job(tasks=tasks))
    own = [tenant.create(large(f"own{n}", 25_000)) for n in range(4)]
    new = tenant.try_out(volcano_job("new", tasks))
    assert "own0 is left out" in tenant.warnings
    api.settled(own[0], skipped=1), api.settled(own[-1], applied=1)
    for each in (new, api.get(existing)):
        assert pool_of(each) == "restricted"


LOOSENINGS = {
    "seccomp": "template: {spec: {securityContext: {seccompProfile: {type: Unconfined}}}}",
    "AppArmor": "mainContainer: {securityContext: {appArmorProfile: {type: Unconfined}}}",
    "SELinux": "allContainers: {securityContext: {seLinuxOptions: {type: spc_t}}}",
    "a sysctl": "template: {spec: {securityContext: {sysctls: [{name: kernel.msgmax, value: '1'}]}}}",
}


@pytest.mark.parametrize("patch", LOOSENINGS)
def test_a_breach_of_baseline_needs_the_host_access_label(api, tenant, patch):
    stored, loose = tenant.create(ray_cluster()), overlay(**y(LOOSENINGS[patch]))
    with pytest.raises(Refusal, match=r"securityContext.*baseline level.*host-access=allowed"):
        tenant.create(loose)
    api.label_namespace(HOST_ACCESS)
    api.settled(tenant.create(loose), applied=1)
    assert meaning(api.get(stored)) != meaning(stored)
    api.label_namespace(dict.fromkeys(HOST_ACCESS))
    eventually(lambda: meaning(api.get(stored)) == meaning(stored))


def test_a_stored_overlay_with_such_a_breach_stays_in_force_where_it_adds_none(api, tenant):
    loose = overlay(**pool()["spec"], roles=[{"names": ["big"], **y(LOOSENINGS["seccomp"])}])
    with webhooks_pass_over(api):
        api.create(loose)
    api.settled(loose)
    assert applied(tenant.create(ray_cluster("fine"))) == ["patch"]
    assert not applied(tenant.create(ray_cluster("spared", workers={"big": template()})))
    status = api.settled(loose, applied=1, skipped=1)
    assert (status["conditions"][0]["status"], status["workloads"][0]["reason"]) == ("True", "HostAccess")  # fmt: skip
    for command in ("doctor", "validate"):
        done = on_cluster(api, command, expect=None)
        assert "stays in force" in " ".join((done.stdout + done.stderr).split())
    tenant.patch(loose, {"spec": {"rollout": "OnCreate"}})
    assert "stays in force" in tenant.warnings
    with pytest.raises(Refusal, match="baseline"):
        tenant.patch(loose, {"spec": pool("other")["spec"]})
    api.delete(loose)


@pytest.mark.parametrize(
    "secret",
    ["container.env[0].value", "namespaceObject.metadata.annotations['example.com/token']"],
)
def test_a_warning_quotes_nothing_that_an_expression_has_read(api, tenant, secret):
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": api.namespace}}
    api.patch(namespace, {"metadata": {"annotations": {"example.com/token": "hunter2"}}})
    job = volcano_job()
    main_of(job)["env"] = [y("name: TOKEN, value: hunter2")]
    api.create(job)
    variables = [{"name": "x", "expression": f"{{'a': 'b'}}[{secret}]"}]
    tenant.try_out(pool("$(variables.x)", variables=variables))
    assert "is left out of VolcanoJob" in tenant.warnings
    assert "hunter2" not in tenant.warnings
