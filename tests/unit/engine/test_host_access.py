"""Without the label, a namespaced overlay gets no host access by way of what others added."""

import itertools

import pytest

from tests.support.builders import (
    RECORD,
    applied,
    computed,
    edited,
    env,
    main_of,
    meaning,
    one_task,
    overlay,
    ray_cluster,
    template,
    y,
)
from tests.support.steps import compiled, create, settled, standing, update
from tests.unit.engine.test_record import body_of, packed

AGENT = "template: {spec: {containers: [{name: agent, image: b, securityContext: {privileged: true}, volumeMounts: [{name: s, mountPath: /s}]}], volumes: [{name: s, configMap: {name: script}}]}}"  # fmt: skip
MODELS = "template: {spec: {volumes: [{name: models, hostPath: {path: /m}}]}}"
READER = "template: {spec: {volumes: [{name: models, hostPath: {path: /m}}], initContainers: [{name: agent, image: b, volumeMounts: [{name: models, mountPath: /m}]}]}}"  # fmt: skip
READ_ONLY = f"{MODELS}, mainContainer: {{volumeMounts: [{{name: models, mountPath: /m, readOnly: true}}]}}"  # fmt: skip
LOCKED = "securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}"
MOUNT = "mainContainer: {volumeMounts: [{name: models, mountPath: /rw}]}"
BOTH, DEFAULT = ("Override", "Default"), ("Default",)

# The platform's overlay and the modes in which it leaves the door open, the author's main
# container, the tenant's overlay, and the cause.
DOORS = {
    "a command for the agent": (AGENT, BOTH, "", "template: {spec: {containers: [{name: agent, command: [sh]}]}}", "changes a container with host access"),
    "a variable as a Default": (AGENT, BOTH, "", "mode: Default, template: {spec: {containers: [{name: agent, env: [{name: LD_PRELOAD, value: x}]}]}}", "changes a container with host access"),
    "an init container that mounts the host": (READER, BOTH, "", "template: {spec: {initContainers: [{name: agent, args: [x]}]}}", "changes a container with host access"),
    "the agent's script": (AGENT, BOTH, "", "template: {spec: {volumes: [{name: s, configMap: {items: [{key: a, path: b}]}}]}}", "changes a volume of the container agent"),
    "a name that is made privileged": ("template: {spec: {containers: [{name: agent, securityContext: {privileged: true}}]}}", BOTH, "", "template: {spec: {containers: [{name: agent, image: mine}]}}", "adds a container to which"),
    "a mount": (MODELS, BOTH, "", MOUNT, "mounts the hostPath volume models"),
    "a mount in its own sidecar": (MODELS, BOTH, "", "template: {spec: {containers: [{name: mine, image: m, volumeMounts: [{name: models, mountPath: /m}]}]}}", "mounts the hostPath volume models"),
    "a volume that will be replaced": (MODELS, ("Override",), "", f"template: {{spec: {{volumes: [{{name: models, emptyDir: {{}}}}]}}}}, {MOUNT}", "mounts the hostPath volume models"),
    "a mount made writable": (READ_ONLY, DEFAULT, "", "remove: ['mainContainer.volumeMounts[mountPath=/m].readOnly']", "mounts the hostPath volume models"),
    "the author's ban on escalation": (MODELS, BOTH, LOCKED, "remove: [mainContainer.securityContext.allowPrivilegeEscalation]", "gain privileges"),
    "the platform's": (f"allContainers: {{{LOCKED}}}", DEFAULT, "", "remove: [allContainers.securityContext]", "gain privileges"),
    "dropped capabilities": (MODELS, BOTH, LOCKED, "remove: [mainContainer.securityContext.capabilities], mainContainer: {securityContext: {capabilities: {drop: [CHOWN]}}}", "capabilities that were dropped"),
}  # fmt: skip


@pytest.mark.parametrize(("case", "mode"), [(k, mode) for k, it in DOORS.items() for mode in it[1]])
def test_a_side_door_is_open_only_while_the_namespace_has_the_label(case, mode):
    platform, _, main, tenant, cause = DOORS[case]
    job, others = one_task(main=main), [overlay("platform", True, mode=mode, **y(platform)), env("z")]  # fmt: skip
    overlays = [*others, overlay("tenant", **y(tenant))]
    closed, opened = create(job, *overlays, labels={}), create(job, *overlays)
    assert closed.outcomes["tenant"][:2] == ("skipped", "HostAccess")
    assert cause in closed.outcomes["tenant"].message
    assert closed.obj == create(job, *others, labels={}).obj
    assert "tenant" in applied(opened.obj)
    assert meaning(settled(opened.obj, *overlays, labels={})) == meaning(closed.obj)
    assert meaning(settled(closed.obj, *overlays)) == meaning(opened.obj)


HARMLESS = {
    "its own containers": (AGENT, "", "allContainers: {command: [sh]}, template: {spec: {containers: [{name: mine, image: m}]}}"),
    "a sidecar with no host access": ("template: {spec: {containers: [{name: logs, image: b}]}}", "", "template: {spec: {containers: [{name: logs, args: [x]}]}}"),
    "the same mount": (READ_ONLY, "", "mainContainer: {volumeMounts: [{name: models, mountPath: /m, readOnly: true}]}"),
    "another volume": (READ_ONLY, "", "template: {spec: {volumes: [{name: v, emptyDir: {}}]}}, mainContainer: {volumeMounts: [{name: v, mountPath: /v}]}"),
    "a removal that is put right": (MODELS, LOCKED, f"remove: [mainContainer.securityContext], mainContainer: {{{LOCKED}}}"),
    "dropping more": (MODELS, "securityContext: {capabilities: {drop: [CHOWN]}}", "remove: [mainContainer.securityContext], mainContainer: {securityContext: {capabilities: {drop: [ALL]}}}"),
}  # fmt: skip


@pytest.mark.parametrize(("case", "mode"), [*itertools.product(HARMLESS, BOTH)])
def test_all_else_is_allowed(case, mode):
    platform, main, tenant = HARMLESS[case]
    overlays = overlay("platform", True, mode=mode, **y(platform)), overlay(**y(tenant))
    assert "patch" in applied(create(one_task(main=main), *overlays, labels={}).obj)


def test_the_authors_own_host_path_may_be_mounted():
    job = one_task("volumes: [{name: models, hostPath: {path: /m}}]")
    assert applied(create(job, overlay(**y(MOUNT)), labels={}).obj) == ["patch"]


def test_the_autoscaler_and_computed_values_are_no_way_round():
    platform = overlay("platform", True, **y(MODELS))
    for tenant in (
        overlay(auxiliary=[y(f"tasks: [autoscaler], {MOUNT}")]),
        computed("mainContainer: {volumeMounts: $(variables.x)}", x="[{'name': 'models', 'mountPath': '/rw'}]"),
    ):  # fmt: skip
        result = create(ray_cluster(enableInTreeAutoscaling=True), platform, tenant, labels={})
        assert result.outcomes["patch"].reason == "HostAccess"


def test_a_platform_overlay_that_comes_later_pushes_the_tenants_out():
    tenant = overlay(**y("template: {spec: {containers: [{name: agent, image: b, command: [sh]}]}}"))  # fmt: skip
    stored = create(ray_cluster(), tenant, labels={}).obj
    stored = settled(stored, tenant, overlay("platform", True, **y(AGENT)), labels={})
    assert applied(stored) == ["cluster/platform"]


def test_required_keeps_no_door_open():
    overlays = overlay("platform", True, **y(MODELS)), overlay(required=True, **y(MOUNT))
    stored = create(ray_cluster(), *overlays).obj
    assert applied(settled(stored, *overlays, labels={})) == ["cluster/platform"]


def test_a_held_workload_keeps_it_but_a_new_role_does_not_get_it():
    overlays = overlay("platform", True, **y(MODELS)), overlay(rollout="OnCreate", **y(MOUNT))
    stored = create(ray_cluster(), *overlays).obj
    assert standing(stored, *overlays, labels={})["patch"] == ("held", "OnCreate")
    group = {"groupName": "more", "template": template("other")}
    sent = edited(stored, lambda obj: obj["spec"]["workerGroupSpecs"].append(group))
    grown = update(sent, stored, *overlays, labels={}).obj
    assert "volumeMounts" not in main_of(grown)
    assert grown["spec"]["headGroupSpec"] == stored["spec"]["headGroupSpec"]


def test_what_an_earlier_release_let_through_stands_until_it_is_edited():
    overlays = [overlay("platform", True, **y(MODELS)), overlay(**y(MOUNT))]
    stored = create(ray_cluster(), *overlays).obj
    body = body_of(stored)
    del body["overlays"][0]["hadHostAccess"]
    stored["metadata"]["annotations"][RECORD] = packed(body, 2)
    assert settled(stored, *overlays) == settled(stored, *overlays, labels={}) == stored
    assert standing(stored, *overlays, labels={})["patch"] == ("applied", "Outdated")
    assert "volumeMounts" in main_of(settled(stored, *overlays, env("more"), labels={}))
    overlays[1]["spec"]["priority"] = 1
    assert "volumeMounts" not in main_of(settled(stored, *overlays, labels={}))


def test_a_null_counts_as_absent():
    job = one_task(main="volumeMounts: null, securityContext: {capabilities: null}")
    overlays = overlay("platform", True, **y(MODELS)), overlay("tenant", **y(MOUNT))
    assert create(job, *overlays, labels={}).outcomes["tenant"].reason == "HostAccess"


def test_a_tenants_copy_of_a_cluster_overlay_is_judged_apart_from_it():
    def both(more=""):
        patch = f"rollout: OnCreate, mainContainer: {{securityContext: {{privileged: $(variables.p)}}{more}}}"
        needs_it = "container.image.startsWith('rdma')"
        return [computed(patch, name, name == "platform", p=needs_it) for name in ("platform", "team")]  # fmt: skip

    stored = create(ray_cluster(), *both(), labels={}).obj
    sent = edited(stored, lambda it: main_of(it).update(image="rdma:1"))
    result = update(sent, stored, *both(", tty: true"), labels={})
    assert main_of(result.obj)["securityContext"] == {"privileged": True}
    assert {it.split(" is left out")[0] for it in result.warnings if "left out" in it} == {"overlay team"}  # fmt: skip


UNCONFINED = "{seccompProfile: {type: Unconfined}}"
# The overlay, and the value of its variable `x`.
BREACHES = {
    "a pod's profile": (f"template: {{spec: {{securityContext: {UNCONFINED}}}}}", None),
    "a sidecar's": (f"template: {{spec: {{containers: [{{name: a, image: a, securityContext: {UNCONFINED}}}]}}}}", None),
    "an annotation": ("template: {metadata: {annotations: {container.apparmor.security.beta.kubernetes.io/main: unconfined}}}", None),
    "a probe's host": ("mainContainer: {livenessProbe: {httpGet: {port: 80, host: 10.0.0.1}}}", None),
    "a computed word": ("mainContainer: {securityContext: {seLinuxOptions: {type: $(variables.x)}}}", "'spc_t'"),
    "a computed map": ("allContainers: {securityContext: $(variables.x)}", "{'appArmorProfile': {'type': 'Unconfined'}}"),
    "a computed list": ("template: {spec: {securityContext: {sysctls: $(variables.x)}}}", "[{'name': 'kernel.msgmax', 'value': '1'}]"),
    "a field beside the templates": ("selector: {kinds: [VolcanoJob]}, workload: {spec: {driver: $(variables.x)}}", "{'seLinuxOptions': {'type': 'spc_t'}}"),
}  # fmt: skip


@pytest.mark.parametrize("case", BREACHES)
def test_a_breach_of_baseline_is_added_only_while_the_namespace_has_the_label(case):
    text, value = BREACHES[case]
    job, tenant = one_task(), computed(text, **({"x": value} if value else {}))
    closed, opened = create(job, tenant, labels={}), create(job, tenant).obj
    assert (closed.obj, closed.outcomes["patch"][:2]) == (job, ("skipped", "HostAccess"))
    assert "baseline" in closed.outcomes["patch"].message
    assert bool(compiled(tenant).forbidden({})) == (not value)
    assert applied(opened) == ["patch"]
    assert meaning(settled(opened, tenant, labels={})) == meaning(job)
    assert applied(create(job, computed(text, cluster=True, **({"x": value} if value else {})), labels={}).obj)  # fmt: skip


def test_what_baseline_allows_or_the_author_has_already_is_no_breach():
    confined = computed("allContainers: {securityContext: {seccompProfile: {type: $(variables.x)}}}", x="'RuntimeDefault'")  # fmt: skip
    assert applied(create(one_task(), confined, labels={}).obj)
    same = overlay(**y(BREACHES["a pod's profile"][0]))
    assert applied(create(one_task(f"securityContext: {UNCONFINED}"), same, labels={}).obj)


@pytest.mark.parametrize("case", ["a pod's profile", "a computed word"])
def test_a_breach_from_before_the_guard_stands_as_outdated_and_reaches_no_new_role(case):
    text, value = BREACHES[case]
    tenant = computed(text, **({"x": value} if value else {}))
    stored = create(ray_cluster(), tenant).obj
    body = body_of(stored)
    del body["overlays"][0]["hadHostAccess"]
    body["overlays"][0].pop("inputs", None)
    stored["metadata"]["annotations"][RECORD] = packed(body, 3)
    assert settled(stored, tenant, labels={}) == stored
    assert standing(stored, tenant, labels={}) == {"patch": ("applied", "Outdated")}
    group = {"groupName": "new", "replicas": 1, "template": template()}
    grown = edited(stored, lambda it: it["spec"]["workerGroupSpecs"].append(group))
    assert update(grown, stored, tenant, labels={}).obj["spec"] == grown["spec"]
