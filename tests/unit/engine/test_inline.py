"""A job's own patch, and presets that a template picks."""

import json

import pytest

import podoverlay
from tests.support.builders import (
    BATCH_JOBS,
    HOST_ACCESS,
    INLINE_PATCHES,
    PATCH,
    RECORD,
    SKIP,
    USE,
    annotate,
    applied,
    batch_job,
    cluster_of,
    computed,
    edited,
    fresh,
    main_of,
    meaning,
    one_task,
    overlay,
    owned_by,
    pod_of,
    pods,
    pool,
    pool_of,
    ray_cluster,
    ray_job,
    ray_service,
    redis_cleanup,
    submitter,
    template,
    torchx_job,
    volcano_job,
    y,
)
from tests.support.kinds import catalogued
from tests.support.queue import templates_of
from tests.support.steps import assessed, create, settled, standing, undone, update

OPEN = {"labels": INLINE_PATCHES}
PROBE = "mainContainer: {readinessProbe: {httpGet: {path: /health, port: 8000}}}"
MOUNT = "mainContainer: {volumeMounts: [{name: data, mountPath: /data}]}"


def on(value):
    return f"template: {{spec: {{nodeSelector: {{pool: {value}}}}}}}"


def patched(text, workload=None):
    return annotate(fresh(workload or ray_cluster()), PATCH, text)


def patched_role(text, workload=None, key=PATCH):
    """On its last template."""
    workload = fresh(workload or ray_cluster())
    annotate([*templates_of(workload).values()][-1], key, text)
    return workload


def pools(obj):
    return [pod.get("nodeSelector", {}).get("pool") for pod in pods(obj).values()]


class TestCreate:
    def test_a_templates_patch_beats_the_workloads_and_is_for_that_role_alone(self):
        workload = patched_role(on("role"), patched(on("all")))
        stored = create(workload, **OPEN).obj
        assert (pools(stored), applied(stored)) == (["all", "role"], ["(inline)"])
        assert undone(stored) == workload

    def test_it_beats_a_default_and_loses_to_any_override(self):
        workload = annotate(patched(on("own")), SKIP, "other")
        assert pool_of(create(workload, pool(mode="Default"), **OPEN).obj) == "own"
        weakest = pool(name="0", priority=-(2**31))
        stored = create(workload, weakest, **OPEN).obj
        assert pool_of(stored) == "gpu"
        assert assessed(stored, weakest, **OPEN).conflicts == {"(inline)": "loses spec.nodeSelector.pool to overlay 0"}  # fmt: skip

    def test_it_reaches_no_added_container_and_others_reach_its_own(self):
        workload = patched("{allContainers: {tty: true}, template: {spec: {containers: [{name: own, image: a}]}}}", one_task())  # fmt: skip
        overlays = (
            overlay(mode="Default", template=y("spec: {containers: [{name: logs, image: b}]}")),
            computed(
                "allContainers: {image: m/$(variables.v)}", "mirror", True, v="container.image"
            ),
        )
        found = pod_of(create(workload, *overlays, **OPEN).obj)["containers"]
        assert [(it["image"], "tty" in it) for it in found] == [("m/app:1", True), ("m/b", False), ("m/a", False)]  # fmt: skip

    def test_the_workloads_text_on_its_templates_is_only_a_copy(self):
        text = json.dumps({"roles": [{"names": ["head"], **y(on("cpu"))}]})
        result = create(patched_role(text, patched(text)), **OPEN)
        assert (pools(result.obj), result.refusals) == (["cpu", None], [])

    @pytest.mark.parametrize("text", [on("b"), None])
    def test_an_edit_that_leaves_such_a_copy_behind_says_so(self, text):
        stored = create(patched_role(on("a"), patched(on("a"))), **OPEN).obj
        [warning] = update(patched(text, stored), stored, **OPEN).warnings
        assert "still has its old text on worker/small" in warning

    def test_a_number_past_64_bits_is_a_quantity_or_an_error(self):
        huge = 10**20
        stored = create(patched(f"mainContainer: {{resources: {{limits: {{memory: {huge}}}}}}}"), **OPEN).obj  # fmt: skip
        assert pod_of(stored)["containers"][0]["resources"]["limits"] == {"memory": str(huge)}
        [refusal] = create(patched(f"template: {{spec: {{priority: {huge}}}}}"), **OPEN).refusals
        assert "template.spec.priority: " in refusal

    @pytest.mark.parametrize("text", ["", " \n", "{}", "# nothing yet"])
    def test_an_empty_one_is_none(self, text):
        result = create(patched(text), **OPEN)
        assert (result.obj, result.refusals) == (patched(text), [])

    @pytest.mark.parametrize("text", [f"\ufeff{on('a')}\r\n", f"---\n{on('a')}\n---\n", '{\n\t"template": {"spec": {"nodeSelector": {"pool": "a"}}}\n}'])  # fmt: skip
    def test_it_is_read_as_people_write_it(self, text):
        assert pool_of(create(patched(text), **OPEN).obj) == "a"

    def test_an_entry_that_matches_no_role_warns(self):
        [warning] = create(patched(f"roles: [{{names: [haed], {PROBE}}}]"), **OPEN).warnings
        assert "roles[0] matches no role; the roles answer to head, worker, small" in warning

    def test_a_thousand_roles_share_one_patch_in_the_record(self):
        plain = torchx_job(1024)
        job = fresh(plain)
        for pod in templates_of(job).values():
            annotate(pod, PATCH, PROBE)
        inline, by_overlay = create(job, **OPEN), create(plain, overlay(**y(PROBE)))
        assert pods(inline.obj) == pods(by_overlay.obj)
        sizes = [len(it.obj["metadata"]["annotations"][RECORD]) for it in (inline, by_overlay)]
        assert sizes[0] < sizes[1] + 100
        assert len({id(it.notes) for it in inline.merged.targets.values()}) <= 2, "two merges"

    def test_each_of_many_roles_may_have_its_own(self):
        job = torchx_job(600)
        for number, pod in enumerate(templates_of(job).values()):
            annotate(pod, PATCH, on(f"p{number}"))
        assert pools(create(job, **OPEN).obj) == [f"p{number}" for number in range(600)]


BOMB = "a: &a [x, x, x, x, x, x, x, x]\n" + "".join(f"{b}: &{b} [{f'*{a}, ' * 8}]\n" for a, b in zip("abcdefg", "bcdefgh", strict=True))  # fmt: skip
REFUSED = {
    "template: {spec: {nodeSelecter: {a: b}}}": 'template.spec.nodeSelecter: unknown field; did you mean "nodeSelector"?',
    "tolerations: [{key: a}]": "tolerations: unknown field; it belongs under template.spec",
    "mainContainer: {tty: [": "not valid YAML",
    "template: {spec: {nodeSelector: {pool:gpu}}}": "put a space after the colon",
    "template: {spec: {nodeSelector: {a: b, pool:gpu}}}": "put a space after the colon",
    "template: {spec: {tolerations: []}}": "`remove`",
    "just words": "expected a map",
    "a: 1\n---\nb: 1": "holds 2 documents",
    "{kind: PodTemplateOverlay, spec: {}}": "it is a whole manifest",
    f"{{priority: 9, {PROBE}}}": "priority: only an overlay has this field",
    f"{{variables: [], {PROBE}}}": "variables: an inline patch holds no expression",
    f"roles: [{{when: 'true', {PROBE}}}]": "roles[0].when: an inline patch holds no expression",
    "{allContainers: {tty: true}, containerSelector: {when: 'true'}}": "holds no expression",
    "workload: {metadata: {labels: {a: b}}}": "workload: an inline patch reaches only pods",
    "roles: [{roleSpec: {a: b}}]": "roles[0].roleSpec: an inline patch reaches only pods",
    "mainContainer: {resources: {limits: {nvidia.com/gpu: 0.5}}}": "can't be split",
    "mainContainer: !!python/object/apply:os.system [id]": "mainContainer: expected a map",
    "template: {spec: {hostPID: true}}": "template.spec.hostPID: gives access to the host",
    "mainContainer: {securityContext: {seccompProfile: {type: Unconfined}}}": "breaches Pod Security's baseline",
    MOUNT: "does not fit: on head, spec.containers[name=main].volumeMounts[mountPath=/data]: no volume is named data",
    "[" * 500: "nested more than 100 levels deep",
    '{"a":' * 500 + "1" + "}" * 500: "nested more than 100 levels deep",
    "[" * 100_000: "nest",
    BOMB: "aliases expand to more than 2,000 values",
    f"mainContainer: {{args: [{'a' * 140_000}]}}": "is larger than 128 KiB",
}  # fmt: skip


class TestRefusals:
    @pytest.mark.parametrize("text", REFUSED, ids=lambda text: text[:40])
    def test_a_bad_patch_refuses_a_create_and_the_update_that_writes_it(self, text):
        stored = create(patched(PROBE), **OPEN).obj
        for result in (
            create(patched(text), **OPEN),
            update(patched(text, stored), stored, **OPEN),
        ):
            [refusal] = result.refusals
            assert refusal.startswith(PATCH) and REFUSED[text] in refusal

    def test_one_on_a_template_is_named_by_its_role_and_holds_no_roles(self):
        [refusal] = create(patched_role(f"roles: [{{{PROBE}}}]"), **OPEN).refusals
        assert refusal.startswith(f"{PATCH} on worker/small: roles: a patch on a pod template is for that role alone")  # fmt: skip

    def test_it_needs_the_label_and_host_access_needs_its_own(self):
        [refusal] = create(patched(PROBE), labels={}).refusals
        assert "podoverlay.dev/inline-patches=enabled on namespace default" in refusal
        result = create(patched("template: {spec: {hostPID: true}}"), labels=INLINE_PATCHES | HOST_ACCESS)  # fmt: skip
        assert pod_of(result.obj)["hostPID"]

    def test_it_opens_no_side_door(self):
        cache = overlay("cache", True, template=y("spec: {volumes: [{name: data, hostPath: {path: /a}}]}"))  # fmt: skip
        [refusal] = create(patched(MOUNT), cache, **OPEN).refusals
        assert "mounts the hostPath volume data of a cluster overlay" in refusal

    def test_on_any_other_update_it_counts_as_deleted(self):
        stored = create(patched(on("own")), **OPEN).obj
        result = update(edited(stored, lambda it: main_of(it).update(image="app:2")), stored, labels={})  # fmt: skip
        assert (result.refusals, pool_of(result.obj)) == ([], None)
        assert settled(stored, labels={})["spec"] == ray_cluster()["spec"]
        service = create(patched(on("own"), ray_service()), **OPEN).obj
        assert standing(service, labels={}) == {"(inline)": ("held", "WouldRestart")}

    def test_it_can_be_taken_off_where_it_is_no_longer_allowed(self):
        stored = create(patched_role(on("role"), patched(PROBE)), **OPEN).obj
        result = update(patched_role(None, stored), stored, labels={})
        assert (result.refusals, pool_of(result.obj)) == ([], None)

    def test_an_edit_that_takes_what_the_author_relies_on_is_refused(self):
        stored = create(patched("template: {spec: {volumes: [{name: data, emptyDir: {}}]}}"), **OPEN).obj  # fmt: skip
        stored = update(edited(stored, lambda it: main_of(it).update(y(MOUNT)["mainContainer"])), stored, **OPEN).obj  # fmt: skip
        [refusal] = update(patched(None, stored), stored, **OPEN).refusals
        assert "no volume is named data" in refusal


class TestEdits:
    @pytest.mark.parametrize("put", [patched, patched_role])
    @pytest.mark.parametrize("workload", [ray_cluster(), ray_service(), volcano_job(), catalogued("JobSet")])  # fmt: skip
    def test_an_edit_is_the_authors_own_change_whatever_would_hold_an_overlay(self, put, workload):
        stored = create(workload, **OPEN).obj
        for text in (on("a"), on("b"), PROBE, None):
            stored = update(put(text, stored), stored, **OPEN).obj
            assert stored == create(put(text, workload), **OPEN).obj
            assert not assessed(stored, **OPEN).intent

    def test_a_change_to_a_container_brings_in_a_held_overlay(self):
        stored = create(ray_service(), **OPEN).obj
        assert pool_of(update(patched("template: {spec: {hostname: a}}", stored), stored, pool(), **OPEN).obj) is None  # fmt: skip
        assert pool_of(update(patched(PROBE, stored), stored, pool(), **OPEN).obj) == "gpu"

    def test_a_new_role_gets_the_entry_that_waited_for_it(self):
        text = f"{{{PROBE}, roles: [{{names: [big], {on('big')}}}]}}"
        stored = create(patched(text), **OPEN).obj
        grown = patched(text, ray_cluster(workers={"small": template(), "big": template()}))
        result = update(grown, stored, **OPEN)
        assert (pools(result.obj), result.warnings) == ([None, None, "big"], [])

    def test_it_follows_once_the_namespace_has_the_label(self):
        assert pool_of(settled(patched(on("own")), **OPEN)) == "own"


class TestChildrenAndTasks:
    def test_a_childs_copy_is_ignored(self):
        cluster = cluster_of(create(patched(PROBE, ray_job()), **OPEN).obj)
        job = patched_role(PROBE, owned_by(batch_job(), catalogued("JobSet")))
        for child in (cluster, job):
            result = create(child, labels=BATCH_JOBS)
            assert (result.obj, result.refusals) == (child, [])

    def test_a_submitter_gets_the_patch_on_its_own_template(self):
        own = annotate(template(), PATCH, on("cpu"))
        owner = ray_job(submitterPodTemplate=own)
        assert not create(owner, **OPEN).refusals
        job = submitter(owner)
        job["spec"]["template"] = own
        assert pool_of(create(job, owner=owner, **OPEN).obj) == "cpu"

    @pytest.mark.parametrize(
        ("text", "labels", "cause"),
        [
            ("mainContainer: {tty: 1}", INLINE_PATCHES, "mainContainer.tty"),
            (MOUNT, INLINE_PATCHES, "does not fit"),
            (on("cpu"), {}, "inline-patches=enabled"),
        ],
    )
    def test_a_bad_patch_on_the_submitters_template_refuses_the_rayjob(self, text, labels, cause):
        sent = ray_job(submitterPodTemplate=annotate(template(), PATCH, text))
        plain = ray_job(submitterPodTemplate=template())
        for result in (create(sent, labels=labels), update(sent, plain, labels=labels)):
            [refusal] = result.refusals
            assert cause in refusal
        relabelled = edited(sent, lambda it: it["metadata"].update(labels={"a": "b"}))
        assert not update(relabelled, sent, labels=labels).refusals
        assert not update(plain, sent, labels=labels).refusals

    @pytest.mark.parametrize(
        ("task", "owner"),
        [("submitter", ray_job()), ("gc", annotate(ray_cluster(), "ray.io/ft-enabled", "true"))],
    )
    def test_an_auxiliary_entry_must_fit_its_task_as_overlays_leave_that(self, task, owner):
        sent = patched(f"auxiliary: [{{tasks: [{task}], {MOUNT}}}]", owner)
        for result in (create(sent, **OPEN), update(sent, owner, **OPEN)):
            [refusal] = result.refusals
            assert "does not fit" in refusal and task in refusal
        volume = y("spec: {volumes: [{name: data, emptyDir: {}}]}")
        data = overlay(auxiliary=[{"tasks": [task], "template": volume}])
        assert not create(sent, data, **OPEN).refusals

    def test_a_task_gets_its_owners_auxiliary_entry_and_not_the_heads_patch(self):
        owner = patched(f"auxiliary: [{{tasks: [gc], {on('cpu')}}}]")
        job = redis_cleanup(owner, annotate(template(), PATCH, PROBE))
        stored = create(job, owner=owner, **OPEN).obj
        assert (pool_of(stored), main_of(stored)) == ("cpu", main_of(job))

    def test_a_submitter_takes_the_tolerations_and_is_never_refused(self):
        owner = patched("template: {spec: {tolerations: [{key: a}], hostname: b}}", ray_job())
        job = submitter(owner)
        assert pod_of(create(job, owner=owner, **OPEN).obj) == pod_of(job) | {"tolerations": [{"key": "a"}]}  # fmt: skip
        assert not create(job, owner=owner, labels={}).refusals


class TestPresetsByRole:
    PRESET = pool(name="fast", optIn=True)

    def test_a_template_picks_one_for_its_role_and_needs_no_label(self):
        result = create(patched_role("fast", key=USE), self.PRESET, labels={})
        assert (pools(result.obj), result.warnings) == ([None, "gpu"], [])
        both = annotate(patched_role("fast", key=USE), USE, "fast")
        assert pools(create(both, self.PRESET).obj) == ["gpu", "gpu"]

    def test_it_comes_and_goes_with_the_annotation(self):
        stored = create(ray_cluster(), self.PRESET).obj
        stored = update(patched_role("fast", stored, USE), stored, self.PRESET).obj
        assert pools(stored) == [None, "gpu"]
        stored = update(patched_role(None, stored, USE), stored, self.PRESET).obj
        assert (meaning(stored), applied(stored)) == (meaning(ray_cluster()), [])

    def test_a_canary_of_it_keeps_to_the_same_roles(self):
        canary = pool("next", "next", replaces="fast")
        assert pools(create(patched_role("fast", key=USE), self.PRESET, canary).obj) == [
            None,
            "next",
        ]

    def test_a_misspelt_name_warns(self):
        [warning] = create(patched_role("fats", key=USE), self.PRESET).warnings
        assert 'did you mean "fast"?' in warning


class TestPython:
    def test_annotations_give_what_the_same_overlay_would(self):
        from kubernetes.client import V1Container, V1Probe, V1TCPSocketAction

        probe = V1Container(name="", readiness_probe=V1Probe(tcp_socket=V1TCPSocketAction(port=1)))
        patch = {"main_container": probe, "roles": [{"with_resources": ["cpu"], "all_containers": {"tty": True}}]}  # fmt: skip
        annotations = podoverlay.annotations(use=["fast", "cluster/debug"], **patch)
        assert annotations[USE] == "fast,cluster/debug"
        workload = one_task(main="resources: {limits: {cpu: 1}}")
        by_overlay = create(workload, podoverlay.overlay("same", **patch)).obj
        assert pods(create(patched(annotations[PATCH], workload), **OPEN).obj) == pods(by_overlay)
        assert podoverlay.annotations() == {}

    @pytest.mark.parametrize(
        ("keywords", "message"),
        [
            ({"main_container": {"readynessProbe": {}}}, 'mainContainer.readynessProbe: unknown field; did you mean "readinessProbe"?'),
            ({"when": "true", "remove": ["spec.affinity"]}, "holds no expression"),
            ({"use": "debug"}, "use: expected a list of names"),
            ({"use": ["a b"]}, "use: expected the name of a preset"),
        ],
    )  # fmt: skip
    def test_bad_input_raises(self, keywords, message):
        with pytest.raises(podoverlay.OverlayError) as raised:
            podoverlay.annotations(**keywords)
        assert message in str(raised.value)

    def test_explain_calls_it_inline(self):
        namespace = y("apiVersion: v1, kind: Namespace") | {"metadata": {"name": "default", **OPEN}}
        [group] = podoverlay.explain([namespace, patched(on("own"))])["roles"]
        assert [it["overlay"] for it in group["fields"]] == ["(inline)"]
