"""Two overlays that are each right give a right pod together."""

import pytest

import podoverlay
from podoverlay.engine.select.index import OverlayIndex
from podoverlay.schema.crd import crd_schema
from podoverlay.spec.overlay import key_of
from tests.support.builders import (
    BATCH_JOBS,
    applied,
    batch_job,
    checkpoint_gc,
    computed,
    edited,
    main_of,
    one_task,
    overlay,
    owned_by,
    pod_of,
    pods,
    pool,
    pool_of,
    ray_cluster,
    template,
    torchx_job,
    y,
)
from tests.support.kinds import catalogued
from tests.support.steps import assessed, compiled, create, settled, standing, undone, update

MIRROR = computed(
    "allContainers: {image: m/$(variables.path)}", "mirror", True, path="container.image"
)
HARDEN = overlay("harden", True, required=True, **y("allContainers: {securityContext: {allowPrivilegeEscalation: false}}"))  # fmt: skip


def written(text, name="patch", cluster=False):
    return overlay(name, cluster, **y(text))


def image(name, **spec):
    return overlay("team", mainContainer={"image": name}, **spec)


def appending(name, **spec):
    patch = computed(
        "mainContainer: {args: $(variables.v)}", name, v=f"container.args + ['{name}']"
    )
    return patch | {"spec": patch["spec"] | spec}


def sidecar(fields="", name="logs", cluster=False, **spec):
    container = {"name": "logs", "image": "logs:1"} | y(fields)
    return overlay(name, cluster, template={"spec": {"containers": [container]}}, **spec)


def merged(workload, *overlays, **options):
    result = create(workload, *overlays, **options)
    assert undone(result.obj) == workload
    assert create(result.obj, *overlays, **options).obj == result.obj
    return result


def added(*overlays, **options):
    return pod_of(merged(one_task(), *overlays, **options).obj)["containers"][1]


def conflicts(workload, *overlays):
    return assessed(create(workload, *overlays).obj, *overlays).conflicts


class TestExpressions:
    def test_a_mirror_follows_the_teams_image(self):
        stored = merged(ray_cluster(), image("ray:2"), MIRROR).obj
        assert main_of(stored)["image"] == "m/ray:2"
        raised = settled(stored, image("ray:3", rollout="Always"), MIRROR)
        assert main_of(raised)["image"] == "m/ray:3"
        assert main_of(settled(raised, MIRROR))["image"] == "m/app:1"

    def test_each_overlay_appends_in_its_turn(self):
        overlays = appending("a", priority=1), appending("b"), appending("c")
        assert main_of(merged(one_task(main="args: [own]"), *overlays).obj)["args"] == ["own", "b", "c", "a"]  # fmt: skip

    def test_an_override_sees_a_default_and_a_default_sees_the_author(self):
        sized = written("mode: Default, priority: 1, mainContainer: {resources: {limits: {cpu: 4}}}", "sized")  # fmt: skip
        for mode, threads in (("Override", "4"), ("Default", "0")):
            patch = computed(f"mode: {mode}, mainContainer: {{args: [$(variables.n)]}}", n="container.limit('cpu')")  # fmt: skip
            assert main_of(merged(one_task(), sized, patch).obj)["args"] == [threads]

    def test_it_sees_the_pod_once_the_merge_rules_have_run(self):
        lower = written("mainContainer: {resources: {limits: {cpu: 2}}}, template: {spec: {containers: [{name: typo, tty: true}]}}", "a")  # fmt: skip
        patch = computed("mainContainer: {args: $(variables.v)}", "b", v="[container.requestMillis('cpu'), size(template.spec.containers)]")  # fmt: skip
        result = merged(one_task(main="resources: {requests: {cpu: 8}}"), lower, patch)
        assert main_of(result.obj)["args"] == ["2000", "1"]

    def test_a_weaker_overlay_may_supply_what_an_expression_needs(self):
        base = written("mainContainer: {args: [base]}", "a")
        assert standing(create(one_task(), appending("b")).obj, appending("b")) == {"b": ("skipped", "ExpressionFailed")}  # fmt: skip
        assert main_of(merged(one_task(), base, appending("b")).obj)["args"] == ["base", "b"]

    def test_an_overlay_that_makes_a_stronger_one_fail_is_the_one_that_goes(self):
        strong = appending("strong", required=True) | {"kind": "ClusterPodTemplateOverlay"}
        result = merged(one_task(main="args: [own]"), written("remove: [mainContainer.args]"), pool(name="other"), strong)  # fmt: skip
        assert (applied(result.obj), result.refusals) == (["other", "cluster/strong"], [])
        assert "it would make overlay cluster/strong fail" in result.outcomes["patch"].message

    def test_one_that_is_left_out_is_not_built_on(self):
        broken = written("mainContainer: {image: 'ray:2', volumeMounts: [{name: none, mountPath: /a}]}")  # fmt: skip
        assert main_of(merged(one_task(), broken, MIRROR).obj)["image"] == "m/app:1"

    def test_a_field_beside_the_template_sees_the_merged_pod(self):
        gpus = written("mainContainer: {resources: {limits: {nvidia.com/gpu: 2}}}", "a")
        patch = computed("roles: [{roleSpec: {rayStartParams: {num-gpus: $(variables.n)}}}]", "b", n="container.limit('nvidia.com/gpu')")  # fmt: skip
        stored = merged(ray_cluster(), gpus, patch).obj
        assert stored["spec"]["headGroupSpec"]["rayStartParams"] == {"num-gpus": "2"}
        assert settled(stored, patch)["spec"]["headGroupSpec"]["rayStartParams"] == {
            "num-gpus": "0"
        }

    def test_replicas_each_get_their_own_result(self):
        job = torchx_job(3)
        main_of(job)["image"] = "other:1"
        found = pods(merged(job, sidecar(), MIRROR).obj).values()
        assert [[it["image"] for it in pod["containers"]] for pod in found] == [
            *[["m/app:1", "m/logs:1"]] * 2,
            ["m/other:1", "m/logs:1"],
        ]

    def test_a_computed_value_gains_no_defaults_but_keeps_those_that_it_names(self):
        own = "readinessProbe: {httpGet: {port: 1}}, startupProbe: {tcpSocket: {port: 1}, periodSeconds: 5}"
        patch = computed(
            "mainContainer: {livenessProbe: $(variables.copy)}, roles: [{mainContainer: {startupProbe: $(variables.own)}}]",
            copy="container.readinessProbe", own="{'periodSeconds': 10}",
        )  # fmt: skip
        main = main_of(merged(one_task(main=own), patch).obj)
        assert (main["livenessProbe"], main["startupProbe"]["periodSeconds"]) == ({"httpGet": {"port": 1}}, 10)  # fmt: skip

    def test_without_and_the_owners(self):
        workload = owned_by(one_task(), {"apiVersion": "a/v1", "kind": "Flow", "metadata": {"name": "f"}})  # fmt: skip
        workload["metadata"]["labels"] = {"a": "1", "b": "2"}
        patch = computed(
            "template: {metadata: {labels: $(variables.labels), annotations: {owner: $(variables.owner)}}}",
            labels="object.metadata.labels.without(['a', 'c'])",
            owner="object.metadata.ownerReferences.filter(o, o.controller).map(o, o.kind + '/' + o.name)[0]",
        )  # fmt: skip
        [task] = merged(workload, patch).obj["spec"]["tasks"]
        assert task["template"]["metadata"] == {"labels": {"b": "2"}, "annotations": {"owner": "Flow/f"}}  # fmt: skip


class TestConditions:
    GPUS = written("mainContainer: {resources: {limits: {nvidia.com/gpu: 1}}}", "gpus")
    PLACED = pool(when="container.limit('nvidia.com/gpu') > 0")

    def test_a_weaker_overlay_turns_one_on_and_off_again(self):
        stored = settled(create(ray_cluster(), self.PLACED).obj, self.GPUS, self.PLACED)
        assert (pool_of(stored), stored["spec"]) == ("gpu", merged(ray_cluster(), self.GPUS, self.PLACED).obj["spec"])  # fmt: skip
        assert settled(stored, self.PLACED)["spec"] == ray_cluster()["spec"]

    def test_one_that_stays_false_leaves_no_trace(self):
        cpus = written("mainContainer: {resources: {limits: {cpu: 1}}}", "cpus")
        stored = merged(ray_cluster(), cpus, self.PLACED).obj
        assert (applied(stored), standing(stored, cpus, self.PLACED)) == (["cpus"], {"cpus": ("applied", "")})  # fmt: skip
        assert not assessed(stored, cpus, self.PLACED).intent

    def test_one_that_a_weaker_overlay_turns_off_does_not_match(self):
        on_cpus = pool("cpu", when="container.limit('nvidia.com/gpu') == 0")
        stored = merged(ray_cluster(), self.GPUS, on_cpus).obj
        assert standing(stored, self.GPUS, on_cpus) == {"gpus": ("applied", "")}
        assert pool_of(settled(stored, on_cpus)) == "cpu"

    def test_with_resources_still_sees_the_author(self):
        patch = overlay(roles=[{"withResources": ["nvidia.com/gpu"], **pool()["spec"]}])
        assert applied(merged(ray_cluster(), self.GPUS, patch).obj) == ["gpus"]

    @pytest.mark.parametrize(("condition", "expected"), [("> 0", "new"), ("== 0", "old")])
    def test_a_role_has_either_a_canary_or_the_overlay_that_it_replaces(self, condition, expected):
        canary = pool("new", "next", replaces="patch", when=f"container.limit('nvidia.com/gpu') {condition}")  # fmt: skip
        assert pool_of(merged(ray_cluster(), self.GPUS, pool("old"), canary).obj) == expected

    def test_a_workload_from_before_the_upgrade_does_not_gain_it(self):
        index = OverlayIndex(map(compiled, (self.GPUS, self.PLACED)))
        index.left_out_earlier.add(key_of("patch", "default"))
        stored = create(ray_cluster(), self.GPUS).obj
        assert standing(stored, index=index)["patch"] == ("held", "Outdated")


class TestAddedContainers:
    @pytest.mark.parametrize(
        ("adder", "other", "expected"),
        [
            # Each is a mode, whether it is a cluster overlay, and a priority.
            ("Override 0 0", "Override 0 1", "/other"),
            ("Override 0 1", "Override 0 0", "/own"),
            ("Override 0 0", "Override 1 0", "/other"),
            ("Override 0 0", "Default 1 0", "/own"),
            ("Default 0 0", "Override 0 0", "/other"),
            ("Default 0 0", "Default 0 1", "/other"),
            ("Default 0 1", "Default 0 0", "/own"),
            ("Override 1 1", "Override 1 0", "/own"),
        ],
    )
    def test_the_stronger_value_wins_and_the_weaker_overlay_fills_in(self, adder, other, expected):
        def settings(text):
            mode, cluster, priority = text.split()
            return {"mode": mode, "cluster": cluster == "1", "priority": int(priority)}

        overlays = (
            sidecar("workingDir: /own, env: [{name: OWN, value: a}]", **settings(adder)),
            overlay("other", allContainers=y("workingDir: /other, env: [{name: MORE, value: b}]"), **settings(other)),
        )  # fmt: skip
        container = added(*overlays)
        assert (container["workingDir"], [it["name"] for it in container["env"]]) == (expected, ["OWN", "MORE"])  # fmt: skip
        [loser] = conflicts(one_task(), *overlays)
        assert loser.endswith("other" if expected == "/own" else "logs")

    @pytest.mark.parametrize("mode", ["Default", "Override"])
    def test_a_tenant_does_not_reach_the_platforms_container(self, mode):
        tenant = computed("allContainers: {workingDir: /$(variables.v)}", v="{'main': 'a'}[container.name]")  # fmt: skip
        assert added(sidecar(cluster=True, mode=mode), tenant) == {
            "name": "logs",
            "image": "logs:1",
        }
        assert main_of(create(one_task(), sidecar(cluster=True, mode=mode), tenant).obj)["workingDir"] == "/a"  # fmt: skip

    def test_no_overlay_reaches_its_own(self):
        assert "tty" not in added(sidecar(allContainers={"tty": True}))

    def test_a_sidecar_escapes_neither_the_mirror_nor_the_hardening(self):
        hardened = {"name": "logs", "image": "m/logs:1", "securityContext": {"allowPrivilegeEscalation": False}}  # fmt: skip
        assert added(sidecar(), MIRROR, HARDEN) == hardened
        own = one_task()
        pod_of(own)["containers"].append({"name": "logs", "image": "mine"})
        replacing = sidecar(remove=["spec.containers[name=logs]"])
        assert pod_of(merged(own, replacing, MIRROR, HARDEN).obj)["containers"][1] == hardened

    def test_a_weaker_overlay_works_its_values_out_for_a_stronger_ones_container(self):
        patch = computed("mode: Default, allContainers: {args: [$(variables.v)]}, containerSelector: {types: [Regular]}", v="container.name + original.container.image")  # fmt: skip
        assert added(sidecar(), patch)["args"] == ["logslogs:1"]

    def test_original_is_the_container_as_it_was_added(self):
        patch = computed("allContainers: {args: [$(variables.v)]}", "z", True, v="container.image + ' ' + original.container.image")  # fmt: skip
        assert added(sidecar(), MIRROR, patch)["args"] == ["m/logs:1 logs:1"]

    def test_a_removal_takes_from_a_weaker_container_and_not_from_a_stronger(self):
        for priority, has_it in ((1, False), (-1, True)):
            remover = overlay(priority=priority, remove=["allContainers.tty"])
            assert ("tty" in added(sidecar("tty: true"), remover)) == has_it

    def test_filling_in_respects_what_the_container_implies(self):
        own = "securityContext: {privileged: true, runAsUser: 0}, resources: {limits: {cpu: 2}}"
        filler = "allContainers: {securityContext: {allowPrivilegeEscalation: false, runAsNonRoot: true}, resources: {requests: {cpu: 1}}}"  # fmt: skip
        for mode in ("Default", "Override"):
            weaker = written(f"mode: {mode}, {filler}", "a")
            assert added(sidecar(own), weaker) == {"name": "logs", "image": "logs:1"} | y(own)

    def test_probes_reach_an_added_sidecar_and_no_init_step(self):
        inits = "[{name: step, image: a}, {name: side, image: a, restartPolicy: Always}]"
        adder = written(f"template: {{spec: {{initContainers: {inits}}}}}, initContainersFirst: true", "z")  # fmt: skip
        probes = written("allContainers: {livenessProbe: {tcpSocket: {port: 1}}}", "a")
        pod = pod_of(merged(one_task("initContainers: [{name: own, image: a}]"), adder, probes).obj)
        assert [(it["name"], "livenessProbe" in it) for it in pod["initContainers"]] == [("step", False), ("side", True), ("own", False)]  # fmt: skip

    @pytest.mark.parametrize(("selector", "is_a_door"), [("", False), (", containerSelector: {names: [logs]}", True), (", containerSelector: {when: \"container.name == 'logs'\"}", True)])  # fmt: skip
    def test_a_host_path_that_any_container_gets_is_no_side_door(self, selector, is_a_door):
        cache = written(f"template: {{spec: {{volumes: [{{name: c, hostPath: {{path: /c}}}}]}}}}, allContainers: {{volumeMounts: [{{name: c, mountPath: /c}}]}}{selector}", "cache", True)  # fmt: skip
        assert merged(one_task(), sidecar(), cache, labels={}).outcomes["logs"].reason == "HostAccess" * is_a_door  # fmt: skip

    @pytest.mark.parametrize("name", ["main", "x"])
    @pytest.mark.parametrize("field", ["readOnly", "subPath"])
    def test_a_tenant_cannot_widen_such_a_mount(self, name, field):
        cache = written("mode: Default, template: {spec: {volumes: [{name: c, hostPath: {path: /c}}]}}, allContainers: {volumeMounts: [{name: c, mountPath: /c, readOnly: true, subPath: pub}]}", "cache", True)  # fmt: skip
        team = written(f"remove: ['spec.containers[name={name}].volumeMounts[mountPath=/c].{field}'], template: {{spec: {{containers: [{{name: {name}, image: mine}}]}}}}")  # fmt: skip
        assert merged(one_task(), team, cache, labels={}).outcomes["patch"].reason == "HostAccess"

    @pytest.mark.parametrize("mode", ["Default", "Override"])
    def test_nor_can_it_leave_fields_in_one(self, mode):
        cache = written("template: {spec: {volumes: [{name: c, hostPath: {path: /c}}]}}, allContainers: {volumeMounts: [{name: c, mountPath: /c}]}", "cache", True)  # fmt: skip
        team = written(f"mode: {mode}, template: {{spec: {{volumes: [{{name: e, emptyDir: {{}}}}], containers: [{{name: x, image: mine, volumeMounts: [{{name: e, mountPath: /c, mountPropagation: HostToContainer}}]}}]}}}}")  # fmt: skip
        pod = pod_of(merged(one_task(), team, cache, labels={}).obj)
        assert all(it["volumeMounts"] == [{"name": "c", "mountPath": "/c"}] for it in pod["containers"])  # fmt: skip

    def test_an_authors_container_that_a_tenant_names_is_still_hardened(self):
        team = written("remove: [spec.affinity], template: {spec: {containers: [{name: main, image: 'app:2'}]}}")  # fmt: skip
        [main] = pod_of(merged(one_task(), team, HARDEN, labels={}).obj)["containers"]
        assert (main["image"], main["securityContext"]) == ("app:2", {"allowPrivilegeEscalation": False})  # fmt: skip

    def test_a_limit_that_is_only_filled_in_yields_to_the_containers_request(self):
        limit = written("allContainers: {resources: {limits: {memory: 512Mi}}}", "a")
        assert added(sidecar("resources: {requests: {memory: 1Gi}}"), limit)["resources"] == {"requests": {"memory": "1Gi"}}  # fmt: skip


class TestChains:
    def test_a_value_that_was_built_on_is_no_conflict_and_explain_shows_it(self):
        overlays = appending("a"), appending("b"), image("ray:2"), MIRROR
        workload = one_task(main="args: [own]")
        assert not conflicts(workload, *overlays)
        [group] = podoverlay.explain([workload, *overlays])["roles"]
        assert {it["path"]: (it["replaced"], it["builtOn"], it["overlay"], it["losers"]) for it in group["fields"]} == {
            "mainContainer.image": ("app:1", [{"overlay": "team", "value": "ray:2"}], "cluster/mirror", []),
            "mainContainer.args": (["own"], [{"overlay": "a", "value": ["own", "a"]}], "b", []),
        }  # fmt: skip

    def test_one_that_the_base_beat_still_loses_to_it(self):
        weakest = written("mainContainer: {image: 'ray:1'}", "a")
        assert conflicts(one_task(), weakest, image("ray:2"), MIRROR) == {"a": "loses mainContainer.image to overlay team"}  # fmt: skip

    def test_a_value_from_the_original_is_a_conflict(self):
        old = computed(
            "mainContainer: {image: m/$(variables.v)}", "z", v="original.container.image"
        )
        assert conflicts(one_task(), image("ray:2"), old).keys() == {"team"}

    def test_an_extended_variable_is_a_chain_too(self):
        overlays = [written(f"mainContainer: {{env: [{{name: P, value: '{text}'}}]}}", name) for name, text in (("a", "/a"), ("b", "/b:$(P)"))]  # fmt: skip
        [field] = podoverlay.explain([one_task(), *overlays])["roles"][0]["fields"]
        assert (field["builtOn"], field["losers"]) == ([{"overlay": "a", "value": {"name": "P", "value": "/a"}}], [])  # fmt: skip

    def test_explain_shows_the_inputs_that_an_expression_really_had(self):
        [group] = podoverlay.explain([one_task(), image("ray:2"), MIRROR])["expressions"]
        assert [it["inputs"] for it in group["evaluations"]] == [{"container.image": "ray:2"}]


def test_the_authors_new_image_passes_through_held_overlays():
    overlays = appending("a", rollout="OnCreate"), appending("b", rollout="OnCreate")
    stored = create(ray_cluster(head=(pod := one_task(main="args: [own]")["spec"]["tasks"][0]["template"]), workers={"w": pod}), *overlays).obj  # fmt: skip
    changed = update(edited(stored, lambda it: main_of(it).update(args=["new"])), stored).obj
    assert main_of(changed)["args"] == ["new", "a", "b"]


class TestEveryKind:
    STAR = pool(selector={"kinds": ["*"]})

    @pytest.mark.parametrize("workload", [ray_cluster(), catalogued("JobSet"), catalogued("Deployment")])  # fmt: skip
    def test_a_star_reaches_it(self, workload):
        assert pool_of(merged(workload, self.STAR).obj) == "gpu"

    def test_a_plain_job_must_be_named_too(self):
        assert not applied(create(batch_job(), self.STAR, labels=BATCH_JOBS).obj)
        both = pool(selector={"kinds": ["*", "BatchJob"]})
        assert applied(create(batch_job(), both, labels=BATCH_JOBS).obj)

    def test_it_has_the_tasks_and_reaches_a_child_only_through_its_maker(self):
        task = overlay(selector={"kinds": ["*"]}, auxiliary=[{"tasks": ["gc"], **pool()["spec"]}])
        assert pool_of(create(checkpoint_gc(), task).obj) == "gpu"
        child = owned_by(catalogued("StatefulSet"), catalogued("LeaderWorkerSet"))
        assert not applied(create(child, self.STAR).obj)


class TestListKeysOfTheCrd:
    CLAIMING = template(**y("resourceClaims: [{name: dev, resourceClaimTemplateName: t}], tolerations: [{key: a, value: b}]"))  # fmt: skip
    CLAIMING["spec"]["containers"][0] |= y("resources: {claims: [{name: dev, request: gpu}]}")
    NIC = written("mainContainer: {resources: {claims: [{name: dev, request: nic}]}}")

    def outcome(self, patch, **lists):
        pod = {"properties": {"spec": {"properties": {"containers": {"type": "array"}, **lists}}}}
        whole = {"properties": {"spec": {"properties": {"head": pod}}}}
        crd = {"spec": {"versions": [{"name": "v1", "served": True, "schema": {"openAPIV3Schema": whole}}]}}  # fmt: skip
        schemas = {"RayCluster": crd_schema(crd, "v1")}
        return merged(ray_cluster(head=self.CLAIMING, workers={}), patch, field_schemas=schemas).outcomes["patch"]  # fmt: skip

    def test_with_no_crd_at_hand_claims_are_keyed_by_name(self):
        outcome = create(ray_cluster(head=self.CLAIMING, workers={}), self.NIC).outcomes["patch"]
        assert "the workload's CRD takes only one entry for each name" in outcome.message

    def test_a_crd_that_is_at_hand_decides(self):
        assert self.outcome(self.NIC).state == "applied"
        second = written("template: {spec: {tolerations: [{key: a, value: c}]}}")
        assert self.outcome(second).state == "applied"
        assert self.outcome(second, tolerations={"x-kubernetes-list-map-keys": ["key"]}).state == "skipped"  # fmt: skip
