"""`workload` and `roleSpec`: the fields beside the template."""

from dataclasses import replace

import pytest
import yaml

from podoverlay.engine import Requester
from podoverlay.engine.assessment import assess
from podoverlay.engine.create import admit_create
from podoverlay.engine.select.index import OverlayIndex
from podoverlay.kinds.declaring import read_workload_kind
from podoverlay.kinds.overlay_checks import check_against_kinds
from podoverlay.kinds.registry import offline_kinds
from podoverlay.schema.crd import crd_schema, field_names, schema_at
from podoverlay.tree import dig, labels_of
from tests.support import queue
from tests.support.builders import (
    QUEUE,
    RECORD,
    ROOT,
    UPSTREAM,
    applied,
    as_workload,
    checkpoint_gc,
    computed,
    edited,
    fresh,
    overlay,
    owned_by,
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
from tests.support.kinds import catalogued, sweep, sweep_crd, sweep_kind
from tests.support.steps import compiled, context, create, settled, standing, undone, update

[QUEUE_LABEL] = QUEUE
SWEEPS = offline_kinds()
SWEEPS.put(read_workload_kind(sweep_kind()))
SWEEPS.use_schema("Sweep", crd_schema(sweep_crd(), "v1"))


def spec_of(kind, text, name="patch", **more):
    return overlay(name, selector={"kinds": [kind]}, workload={"spec": y(text)}, **more)


def labelled(name="patch", labels=None, **more):
    return overlay(name, workload={"metadata": {"labels": labels or {"team": "rl"}}}, **more)


def params(text="num-cpus: '0'", name="patch", **more):
    return overlay(name, roles=[{"names": ["worker"], "roleSpec": {"rayStartParams": y(text)}}], **more)  # fmt: skip


def with_spec(obj, text):
    return edited(obj, lambda it: it["spec"].update(y(text)))


def groups(obj):
    return {it["groupName"]: it.get("rayStartParams") for it in obj["spec"]["workerGroupSpecs"]}


def swept(obj, *overlays):
    return admit_create(SWEEPS.workload(obj), context(overlays, field_schemas=SWEEPS.schemas))


@pytest.mark.parametrize(
    ("mode", "own", "wish", "merged"),
    [
        ("Override", "queue: mine", "queue: team", "queue: team"),
        ("Default", "queue: mine", "queue: team", "queue: mine"),
        ("Default", "queue: default", "queue: team", "queue: team"),
        ("Default", "maxRetry: 0", "maxRetry: 5", "maxRetry: 0"),
        ("Override", "plugins: {env: []}", "plugins: {svc: []}", "plugins: {env: [], svc: []}"),
        ("Override", "policies: [{event: A}]", "policies: [{event: B}]", "policies: [{event: B}]"),
        ("Default", "policies: []", "policies: [{event: B}]", "policies: []"),
        ("Override", "", "ttlSecondsAfterFinished: 0", "ttlSecondsAfterFinished: 0"),
    ],
)
def test_maps_merge_and_lists_are_one_value(mode, own, wish, merged):
    authored, patch = with_spec(volcano_job(), own), spec_of("VolcanoJob", wish, mode=mode)
    stored = create(authored, patch).obj
    assert stored["spec"] == with_spec(volcano_job(), merged)["spec"]
    assert create(stored, patch).obj == stored
    assert undone(stored) == authored
    assert update(authored, stored, patch).obj == stored


def test_the_stronger_default_wins_even_with_the_crds_own_value():
    weak, strong = (spec_of("VolcanoJob", f"queue: {it}", it, mode="Default", priority=n) for n, it in enumerate(("team", "default")))  # fmt: skip
    assert create(volcano_job(), weak, strong).obj["spec"]["queue"] == "default"
    assert standing(create(volcano_job(), weak, strong).obj, weak, strong)["team"][0] == "applied"


def test_a_record_of_format_5_is_written_only_for_fields_and_is_read_whole():
    both = create(ray_cluster(), pool(), spec_of("RayJob", "backoffLimit: 1", "other")).obj
    assert both == create(ray_cluster(), pool()).obj
    stored, original = yaml.safe_load_all((ROOT / "tests/fixtures/record-format-5.yaml").read_text())  # fmt: skip
    assert stored["metadata"]["annotations"][RECORD].startswith("5:")
    assert undone(stored) == original
    index = OverlayIndex()
    index.put_invalid(("default", "patch"))
    assert update(original, stored, index=index).obj == stored


def test_an_authors_edit_of_another_field_is_kept_however_empty():
    patch = spec_of("VolcanoJob", "queue: team")
    stored = create(volcano_job(), patch).obj
    for text in ("plugins: {ssh: []}", "ttlSecondsAfterFinished: 0", "networkTopology: {}"):
        assert update(with_spec(stored, text), stored, patch).obj["spec"] == with_spec(stored, text)["spec"]  # fmt: skip


def test_a_zero_that_go_drops_is_not_lost_and_is_undone():
    authored, patch = ray_job(shutdownAfterJobFinishes=True), spec_of("RayJob", "shutdownAfterJobFinishes: false")  # fmt: skip
    stored = create(authored, patch).obj
    del stored["spec"]["shutdownAfterJobFinishes"]
    assert standing(stored, patch) == {"patch": ("applied", "")}
    assert undone(stored) == authored


def test_workload_reaches_the_entry_of_a_role_that_is_in_no_list():
    patch = spec_of("PyTorchJob", "pytorchReplicaSpecs: {Worker: {restartPolicy: Never}, Absent: {restartPolicy: Never}}")  # fmt: skip
    entries = create(catalogued("PyTorchJob"), patch).obj["spec"]["pytorchReplicaSpecs"]
    assert {key: it.get("restartPolicy") for key, it in entries.items()} == {"Master": None, "Worker": "Never"}  # fmt: skip


def test_a_field_that_one_kind_lacks_reaches_only_the_others():
    patch = overlay(roles=[{"roleSpec": y("rayStartParams: {block: 'true'}, maxRetry: 1")}])
    [task], [group] = (dig(create(obj, patch).obj, "spec", key) for obj, key in ((volcano_job(), "tasks"), (ray_cluster(), "workerGroupSpecs")))  # fmt: skip
    assert ("maxRetry" in task, "rayStartParams" in task) == (True, False)
    assert ("maxRetry" in group, "rayStartParams" in group) == (False, True)


@pytest.mark.parametrize("how", ["rename", "copy", "swap"])
def test_an_entry_is_undone_under_any_name(how):
    def change(obj):
        entries = obj["spec"]["workerGroupSpecs"]
        if how == "rename":
            entries[0]["groupName"] = "c"
        elif how == "copy":
            entries.append(fresh(entries[0]) | {"groupName": "c"})
        else:
            entries[0]["groupName"], entries[1]["groupName"] = "b", "a"

    authored = ray_cluster(workers={name: template(hostname=name) for name in "ab"})
    authored["spec"]["workerGroupSpecs"][0]["rayStartParams"] = {"num-cpus": "4"}
    stored = create(authored, params()).obj
    changed = update(edited(stored, change), stored, params()).obj
    assert all(it == {"num-cpus": "0"} for it in groups(changed).values())
    assert groups(settled(changed)) == groups(edited(authored, change))
    if how == "rename":
        assert groups(undone(edited(stored, change))) == groups(edited(authored, change))


def test_fields_follow_the_conditions_and_values_of_their_templates():
    gpus = {"cpu": template(), "gpu": template()}
    gpus["gpu"]["spec"]["containers"][0]["resources"] = {"limits": {"nvidia.com/gpu": 4}}
    patch = computed(
        "when: variables.gpus > 0, workload: {metadata: {labels: {gpus: $(variables.gpus)}}}, roles: [{roleSpec: {rayStartParams: {num-gpus: $(variables.gpus)}}}]",
        gpus="container.limit('nvidia.com/gpu')",
    )
    stored = create(ray_cluster(workers=gpus), patch).obj
    assert (labels_of(stored), groups(stored)) == ({"gpus": "4"}, {"cpu": None, "gpu": {"num-gpus": "4"}})  # fmt: skip
    assert create(ray_cluster(), patch).obj == ray_cluster()


def test_a_pod_selector_decides_for_the_whole_workload():
    patch = labelled(selector=y("podSelector: {matchLabels: {torchx.pytorch.org/replica-id: '1'}}"))
    assert [labels_of(create(torchx_job(n), patch).obj) for n in (1, 2)] == [{}, {"team": "rl"}]


def test_a_computed_label_that_is_invalid_leaves_the_overlay_out():
    patch = computed("workload: {metadata: {labels: {a: $(variables.x)}}}", x="'b c'")
    result = create(volcano_job(), patch)
    assert result.obj == volcano_job()
    assert "not a valid label value" in result.warnings[0]


def test_a_ray_job_with_no_template_gets_its_time_to_live():
    job = ray_job() | {"spec": y("clusterSelector: {ray.io/cluster: a}")}
    patch = spec_of("RayJob", "shutdownAfterJobFinishes: true, ttlSecondsAfterFinished: 60")
    assert create(job, patch).obj["spec"]["ttlSecondsAfterFinished"] == 60


def test_selectors_see_only_the_authors_labels():
    unlabelled = {"matchExpressions": [{"key": "team", "operator": "DoesNotExist"}]}
    by_team = {"matchLabels": {"team": "rl"}}
    gc = overlay("gc", selector=by_team, auxiliary=[{"tasks": ["gc"], **pool()["spec"]}])
    overlays = labelled(selector=unlabelled), pool(name="team", selector=by_team), gc
    stored = create(ray_cluster(), *overlays).obj
    assert (labels_of(stored), pool_of(stored)) == ({"team": "rl"}, None)
    assert settled(stored, *overlays) == create(stored, *overlays).obj == stored
    assert not pool_of(create(redis_cleanup(stored), *overlays, owner=stored).obj)


def test_a_task_gets_the_fields_of_its_own_entry_alone():
    patch = overlay(workload=y("metadata: {labels: {a: b}}"), mode="Default", auxiliary=[y("tasks: [gc], workload: {spec: {backoffLimit: 1}}")])  # fmt: skip
    job = create(with_spec(checkpoint_gc(), "backoffLimit: 6"), patch).obj
    assert (job["spec"]["backoffLimit"], labels_of(job)) == (1, labels_of(checkpoint_gc()))
    assert "backoffLimit" not in create(volcano_job(), patch).obj["spec"]


@pytest.mark.parametrize(
    ("workload", "patch", "outcome"),
    [
        (ray_cluster(), params(), ("pending", "")),
        (ray_service(), params(), ("held", "WouldRestart")),
        (ray_job(), spec_of("RayJob", "backoffLimit: 2"), ("held", "Started")),
        (ray_job(), labelled(), ("pending", "")),
        (ray_job(), labelled(rollout="OnCreate"), ("held", "OnCreate")),
        (volcano_job(), labelled(), ("pending", "")),
        (volcano_job(), spec_of("VolcanoJob", "queue: a", rollout="Always"), ("held", "FixedField")),
        (volcano_job(), overlay(roles=[y("roleSpec: {maxRetry: 1}")]), ("held", "FixedField")),
    ],
)  # fmt: skip
def test_rollout_judges_fields(workload, patch, outcome):
    assert standing(workload, patch) == {"patch": outcome}


@pytest.mark.parametrize(
    ("workload", "patch", "cause"),
    [
        (ray_job(), spec_of("RayJob", "ttlSecondsAfterFinished: 60"), "needs shutdownAfterJobFinishes"),
        (ray_job(), labelled(labels=QUEUE), "to be queued, a RayJob needs shutdownAfterJobFinishes"),
        (ray_cluster(enableInTreeAutoscaling=True), labelled(labels=QUEUE), "Kueue refuses a cluster that autoscales"),
        (ray_cluster(), params("labels: a=b"), "roleSpec.rayStartParams.labels: KubeRay refuses this"),
        (volcano_job(), overlay(roles=[y("roleSpec: {topologyPolicy: restricted}")]), "trainer would break at"),
        (checkpoint_gc(), overlay(auxiliary=[y("tasks: [gc], workload: {spec: {backoffLimit: -1}}")]), "must not be negative"),
    ],
)  # fmt: skip
def test_an_overlay_whose_fields_would_break_the_workload_is_left_out(workload, patch, cause):
    result = create(workload, patch)
    assert result.obj == workload
    assert cause in result.warnings[0]


@pytest.mark.parametrize(
    ("wish", "cause"),
    [
        ("budget: {unit: cpu}", "workload.spec.budget: needs hours"),
        ("budget: {hours: 50, unit: tpu}", "TPUs are for short sweeps"),
        ("goal: $(variables.x)", "workload.spec.goal: unknown value"),
        ("seed: $(variables.x)", "expected a whole number, got a string"),
    ],
)
def test_the_merged_fields_are_checked_against_the_crd(wish, cause):
    result = swept(sweep(), spec_of("Sweep", wish, variables=[{"name": "x", "expression": "'a'"}]))
    assert result.obj == sweep()
    assert cause in result.outcomes["patch"].message


def test_the_crd_says_what_is_unset_what_comes_along_and_what_is_fixed():
    patch = spec_of("Sweep", "goal: max, budget: {hours: 2}", mode="Default")
    stored = swept(sweep(goal="min"), patch).obj
    assert stored["spec"] == sweep(goal="max", budget={"hours": 2, "unit": "gpu"})["spec"]
    assert swept(stored).obj == sweep(goal="min")
    known = context([spec_of("Sweep", "seed: 2")], field_schemas=SWEEPS.schemas)
    assert assess(SWEEPS.workload(sweep(seed=1)), known).outcomes["patch"].reason == "FixedField"


REFUSED = {
    "selector: {kinds: [Job]}, mainContainer: {tty: true}": 'spec.selector.kinds[0]: "Job" is ambiguous',
    "selector: {kinds: [RayJob, Jobset]}, mainContainer: {tty: true}": 'spec.selector.kinds[1]: unknown value; did you mean "JobSet"?',
    "selector: {kinds: [Notebook]}, mainContainer: {tty: true}": "declare it with a WorkloadKind",
    "selector: {kinds: [Sweep]}, workload: {spec: {gaol: max}}": 'spec.workload.spec.gaol: unknown field; did you mean "goal"?',
    "selector: {kinds: [Sweep]}, workload: {spec: {budget: {hours: 0}}}": "spec.workload.spec.budget.hours: must be at least 1",
    "selector: {kinds: [Sweep]}, workload: {spec: {planner: {spec: {hostname: a}}}}": "it is a pod template",
    "selector: {kinds: [Sweep]}, workload: {spec: {trials: [{id: a}]}}": "it is a list that holds pod templates",
    "selector: {kinds: [Sweep]}, roles: [{roleSpec: {retry: 1}}]": 'spec.roles[0].roleSpec.retry: unknown field; did you mean "retries"?',
    "selector: {kinds: [Sweep, RayJob]}, roles: [{roleSpec: {retries: a}}]": "expected a whole number",
    "selector: {kinds: [Sweep]}, roles: [{roleSpec: {id: a}}]": "it is the role's name",
    "selector: {kinds: [VolcanoJob]}, workload: {spec: {tasks: [{name: a}]}}": "it is a list that holds pod templates",
    "selector: {kinds: [RayCluster]}, workload: {spec: {headGroupSpec: {template: {a: b}}}}": "it is a pod template",
    "selector: {kinds: [RayJob]}, workload: {spec: {rayClusterSpec: 1}}": "expected a map",
    "selector: {kinds: [TFJob]}, workload: {spec: {tfReplicaSpecs: {PS: {template: {a: b}}}}}": "it is a pod template",
    "selector: {kinds: [Deployment]}, workload: {spec: {selector: {a: b}}}": "a Deployment relies on it",
    "selector: {kinds: [LeaderWorkerSet]}, workload: {spec: {leaderWorkerTemplate: {size: 2}}}": "relies on it",
    "selector: {kinds: [Deployment]}, roles: [{roleSpec: {a: b}}]": "has no entry of its own; use `workload`",
    "roles: [{roleSpec: {groupName: a}}]": "it is the role's name",
    "roles: [{roleSpec: {rayStartParams: {num-cpus: 0}}}]": "put it in quotes",
    "workload: {metadata: {labels: {determined.ai/task_type: A}}}": "it identifies the workload",
    "auxiliary: [{tasks: [gc], workload: {spec: {template: {a: b}}}}]": "it is a pod template",
}


@pytest.mark.parametrize("spec", REFUSED)
def test_an_overlay_is_checked_against_its_kinds(spec):
    [problem] = check_against_kinds(compiled(overlay(**y(spec))), SWEEPS).problems
    assert REFUSED[spec] in str(problem)


@pytest.mark.parametrize(
    ("kinds", "patch", "warning"),
    [
        ("Sweep, RayJob", "workload: {spec: {entrypoint: a}}", None),
        ("VolcanoJob, TFJob", "workload: {spec: {ttlSecondsAfterFinished: 1, runPolicy: {a: 1}}}", None),
        ("'*'", "workload: {spec: {ttlSecondsAfterFinished: 1}}", None),
        ("VolcanoJob", "workload: {spec: {runPolicy: {a: 1}}}", "spec.workload.spec.runPolicy: is not set, as no VolcanoJob has it"),
        ("RayCluster", "roles: [{roleSpec: {maxRetry: 1}}]", "spec.roles[0].roleSpec.maxRetry: is not set, as no RayCluster has it"),
        ("VolcanoJob", "workload: {spec: {novel: 1}}", "cannot check that a VolcanoJob has this field, so it is set"),
    ],
)  # fmt: skip
def test_with_no_crd_a_field_warns_if_it_reaches_no_kind_or_cannot_be_told(kinds, patch, warning):
    found = check_against_kinds(compiled(overlay(**y(f"selector: {{kinds: [{kinds}]}}, {patch}"))), SWEEPS)  # fmt: skip
    assert not found.problems
    assert [warning in str(it) for it in found.warnings] == [True] * bool(warning)


def test_with_no_crd_a_field_is_set_only_on_the_kinds_that_have_it():
    fields = y("ttlSecondsAfterFinished: 60, runPolicy: {ttlSecondsAfterFinished: 60}")
    patch = overlay(selector={"kinds": ["*"]}, workload={"spec": fields})
    for obj, field in (
        (volcano_job(), "ttlSecondsAfterFinished"),
        (catalogued("TFJob"), "runPolicy"),
    ):
        result = create(obj, patch)
        assert (result.obj["spec"], result.warnings) == (obj["spec"] | {field: fields[field]}, [])


@pytest.mark.parametrize(
    ("entry", "unset"),
    [
        ("names: [head], roleSpec: {idleTimeoutSeconds: 1, serviceType: NodePort}", "idleTimeoutSeconds"),
        ("roleSpec: {maxRetry: 1}", "maxRetry"),
        ("roleSpec: {idleTimeoutSeconds: 1}", None),
        ("roleSpec: {maxRetry: 1, rayStartParams: {a: b}}", None),
    ],
)  # fmt: skip
def test_a_role_field_that_is_set_nowhere_is_reported(entry, unset):
    cluster = ray_cluster(enableInTreeAutoscaling=True, autoscalerOptions={"version": "v2"})
    result = create(cluster, overlay(roles=[y(entry)]))
    assert [f"{unset} is not set" in it for it in result.warnings] == [True] * bool(unset)
    assert result.outcomes["patch"].reason == ("Adjusted" if unset else "")


@pytest.mark.parametrize(
    "kind", [it for it in offline_kinds() if not it.is_native], ids=lambda it: it.name
)
def test_the_known_fields_are_those_of_the_real_crd(kind):
    files = [*UPSTREAM.glob("**/crds/*.yaml")]
    name = "{1}_{0}.yaml".format(*kind.resource.crd_name.split(".", 1))
    if not (file := next((it for it in files if it.name == name), None)):
        pytest.skip("the upstream CRD is not at hand")
    real = crd_schema(yaml.load(file.read_text(), yaml.CSafeLoader), kind.resource.version)
    for path in (("spec",), *(it.entry_path for it in kind.roles if it.has_entry)):
        known, has = (
            set(field_names(schema_at(it, path))) for it in (kind.schema_without_a_crd, real)
        )
        assert known == has
    assert set(kind.schema_without_a_crd["listKeys"]) <= set(real["listKeys"])


class TestQueue:
    UNQUEUED = y(f"matchExpressions: [{{key: {QUEUE_LABEL}, operator: DoesNotExist}}]")
    DEFAULT = labelled(labels=QUEUE, mode="Default", selector=UNQUEUED)

    @pytest.mark.parametrize(
        "workload",
        [ray_cluster(), ray_job(shutdownAfterJobFinishes=True), catalogued("Deployment")],
    )
    def test_it_is_for_kueue_to_hold_a_new_workload_back(self, workload):
        patch = labelled(labels=QUEUE, selector={"kinds": [workload["kind"]]})
        result = create(workload, patch)
        assert (labels_of(result.obj), result.obj["spec"]) == (QUEUE, workload["spec"])
        assert not result.warnings
        assert create(result.obj, patch).obj == result.obj

    @pytest.mark.parametrize("authors", [{}, {QUEUE_LABEL: "mine"}])
    def test_an_export_leaves_it_in_another_namespace(self, authors):
        stored = create(ray_cluster(labels=authors, suspend=True), labelled(labels=QUEUE)).obj
        stored = settled(stored, labelled(labels=QUEUE), pool(name="later"))
        assert labels_of(create(stored).obj) == QUEUE
        elsewhere = replace(context([]), namespace="other")
        restored = admit_create(as_workload(stored), elsewhere)
        assert (labels_of(restored.obj), "suspend" in restored.obj["spec"]) == (authors, bool(authors))  # fmt: skip
        assert "it leaves the queue research, which it had in namespace default" in restored.warnings  # fmt: skip

    @pytest.mark.parametrize("kueue_has_it", [True, False])
    def test_only_kueue_resumes_what_it_manages(self, kueue_has_it):
        stored = create(ray_cluster(suspend=True), self.DEFAULT).obj
        author = Requester(kueue_has_it=kueue_has_it)
        resumed = update(ray_cluster(suspend=False), stored, self.DEFAULT, requester=author).obj
        assert resumed["spec"]["suspend"] is kueue_has_it

    def test_it_is_never_set_on_an_existing_workload(self):
        stored = settled(ray_cluster(), self.DEFAULT)
        assert (labels_of(stored), stored["spec"]) == ({}, ray_cluster()["spec"])
        assert standing(stored, self.DEFAULT) == {"patch": ("applied", "Adjusted")}

    def test_it_is_never_changed_or_undone(self):
        stored = create(ray_cluster(suspend=True), self.DEFAULT).obj
        assert settled(stored, self.DEFAULT) == stored
        assert update(ray_cluster(suspend=True), stored, self.DEFAULT).obj == stored
        assert labels_of(settled(stored, labelled(labels={QUEUE_LABEL: "other"}))) == QUEUE
        for bare in (settled(stored), create(stored).obj):
            assert (labels_of(bare), applied(bare), bare["spec"]["suspend"]) == (QUEUE, [], True)

    def test_its_author_may_choose_another(self):
        stored = create(ray_cluster(suspend=True), self.DEFAULT).obj
        moved = edited(stored, lambda it: it["metadata"].update(labels={QUEUE_LABEL: "mine"}))
        assert labels_of(settled(update(moved, stored, self.DEFAULT).obj, self.DEFAULT)) == {QUEUE_LABEL: "mine"}  # fmt: skip

    def test_it_counts_as_queued_from_then_on(self):
        stored = create(ray_cluster(suspend=True), self.DEFAULT).obj
        sent = queue.admitted(stored)
        running = update(sent, stored, self.DEFAULT).obj
        assert running["spec"] == sent["spec"]
        assert standing(running, self.DEFAULT, pool(name="new"))["new"] == ("held", "WouldRestart")
        assert update(queue.evicted(running, stored), running, self.DEFAULT).obj == stored


def test_changing_resources_whose_quota_is_counted_above_warns():
    bigger = y("mainContainer: {resources: {limits: {cpu: 2}}}")
    wrapper = y("apiVersion: workload.codeflare.dev/v1beta2, kind: AppWrapper, metadata: {name: a}")
    wrapped, queued = owned_by(ray_cluster(), wrapper), ray_job(labels=QUEUE)
    assert "whose quota Kueue counts from its AppWrapper" in create(wrapped, overlay(**bigger)).warnings[0]  # fmt: skip
    assert not create(wrapped, pool()).warnings
    task = overlay(auxiliary=[{"tasks": ["submitter"], **bigger}])
    assert "from its RayJob" in create(submitter(queued), task, owner=queued).warnings[0]
    assert not create(submitter(ray_job()), task, owner=ray_job()).warnings
