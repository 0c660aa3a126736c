"""A kind is its description: roles, rollout, parents and the checks of its paths follow."""

import pytest

from podoverlay.engine.assessment import assess
from podoverlay.engine.create import admit_create
from podoverlay.errors import InvalidObject
from podoverlay.expressions.checking import Types
from podoverlay.expressions.program import compiled
from podoverlay.kinds.conditions import paths_read
from podoverlay.kinds.declaring import clash, path_problems, read_workload_kind
from podoverlay.kinds.registry import KindRegistry, catalogue
from podoverlay.schema.crd import crd_schema, schema_at
from podoverlay.webhook.review import json_patch
from tests.support.builders import (
    BATCH_JOBS,
    KINDS,
    QUEUE,
    applied,
    as_workload,
    batch_job,
    checkpoint_gc,
    edited,
    env,
    main_of,
    overlay,
    owned_by,
    pod_of,
    pods,
    pool,
    pool_of,
    ray_cluster,
    redis_cleanup,
    template,
    volcano_job,
    y,
)
from tests.support.kinds import (
    CATALOGUE,
    catalogue_crds,
    catalogue_files,
    catalogued,
    sweep,
    sweep_crd,
    sweep_kind,
)
from tests.support.steps import assessed, context, create, settled, standing, undone, update

TTY = overlay(selector={"kinds": ["Sweep"]}, roles=[{"names": ["small"], "mainContainer": {"tty": True}}])  # fmt: skip
CONDITIONS = {"suspended": "object.spec.?suspend.orValue(false)", "finished": "object.status.phase == 'Done'"}  # fmt: skip


def registry(**spec):
    return KindRegistry([*KINDS, read_workload_kind(sweep_kind(**spec))])


def only(*kinds, **spec):
    return pool(selector={"kinds": list(kinds)}, **spec)


def test_a_registry_serves_only_the_kinds_that_are_on():
    kinds = registry()
    assert KINDS.workload(sweep()) is None
    assert kinds.workload(sweep() | {"apiVersion": "example.com/v2"}) is None
    assert list(kinds.workload(sweep()).targets) == ["planner", "small", "large"]
    kinds.drop("Sweep")
    assert kinds.workload(sweep()) is None


def test_roles_and_main_containers_are_found_with_no_code():
    obj = sweep()
    for trial in obj["spec"]["trials"]:
        trial["pod"]["spec"]["containers"].append({"name": "engine", "image": "e"})
    admitted = admit_create(registry(mainContainer=["engine"]).workload(obj), context([TTY])).obj
    containers = [trial["pod"]["spec"]["containers"] for trial in admitted["spec"]["trials"]]
    assert [["tty" in it for it in some] for some in containers] == [[False, True], [False, False]]


@pytest.mark.parametrize(
    ("changes", "workload", "outcome"),
    [
        ("NewPods", sweep(), ("pending", "")),
        ("NewPods", sweep() | {"status": {"phase": "Done"}}, ("held", "Finished")),
        ("Restart", sweep(), ("held", "WouldRestart")),
        ("WhileSuspended", sweep(), ("held", "Started")),
        ("WhileSuspended", sweep(suspend=True), ("pending", "")),
        ("Never", sweep(suspend=True), ("held", "Immutable")),
    ],
)
def test_changes_says_what_rollout_may_do(changes, workload, outcome):
    found = assess(registry(changes=changes, **CONDITIONS).workload(workload), context([TTY]))
    assert found.outcomes["patch"][:2] == outcome


def test_any_condition_can_say_that_it_is_suspended():
    kinds = registry(suspended="'stopped' in object.metadata.?annotations.orValue({})")
    stopped = sweep() | {"metadata": {"annotations": {"stopped": ""}}}
    assert [kinds.workload(it).suspended for it in (sweep(), stopped)] == [False, True]
    assert not kinds["Sweep"].suspend_field


def test_a_kind_that_never_changes_gets_no_update_even_of_its_record():
    stored = create(catalogued("JobSet"), only("JobSet")).obj
    label = overlay("label", selector={"kinds": ["JobSet"]}, workload=y("metadata: {labels: {a: b}}"))  # fmt: skip
    for overlays in ([], [only("JobSet", rollout="OnCreate")], [only("JobSet"), label], [only("JobSet", priority=1)]):  # fmt: skip
        found = assessed(stored, *overlays)
        assert found.intent is None
        assert "pending" not in [outcome.state for outcome in found.outcomes.values()]


@pytest.mark.parametrize("kind", CATALOGUE)
def test_a_kind_of_the_catalogue_is_reached_only_by_name(kind):
    authored = catalogued(kind)
    assert create(authored, pool(cluster=True), only("RayCluster", name="other")).obj == authored
    stored = create(authored, only(kind)).obj
    assert [pod["nodeSelector"] for pod in pods(stored).values()] == [{"pool": "gpu"}] * len(pods(authored))  # fmt: skip
    assert undone(stored) == authored


@pytest.mark.parametrize("kind", CATALOGUE)
def test_a_file_of_the_catalogue_passes_every_check(kind):
    declaration, role = catalogue_files(kind)
    described, spec = read_workload_kind(declaration), declaration["spec"]
    assert role["rules"][0]["apiGroups"] + role["rules"][0]["resources"] == [described.resource.group, described.resource.plural]  # fmt: skip
    assert clash(described, [*KINDS, *(it for it in catalogue().values() if it.name != kind)]) is None  # fmt: skip
    rules = [it["rule"].replace("self", "object") for it in spec.get("rules", ())]
    for text in filter(None, (spec.get("suspended"), spec.get("finished"), *rules)):
        Types({}).check_condition(compiled(text))
    for crd in catalogue_crds():
        if crd["metadata"]["name"] == described.resource.crd_name:
            schema = crd_schema(crd, described.resource.version)
            assert path_problems(described, schema) == []
            assert all(schema_at(schema, it) is not None for it in paths_read(described.finished))


@pytest.mark.parametrize(("kind", "word"), [("JobSet", "Completed"), ("PyTorchJob", "Succeeded"), ("MPIJob", "Failed")])  # fmt: skip
def test_a_condition_in_its_status_says_that_it_has_finished(kind, word):
    def finished(**condition):
        return as_workload(catalogued(kind) | {"status": {"conditions": [condition]}}).finished

    assert finished(type=word, status="True")
    assert not finished(type=word, status="False")
    assert not finished(type="Running", status="True")
    assert not as_workload(catalogued(kind)).finished


def test_a_key_of_a_map_answers_as_it_is_and_in_lower_case():
    for name in ("Worker", "worker"):
        patch = overlay(selector={"kinds": ["TFJob"]}, roles=[{"names": [name], "mainContainer": {"tty": True}}])  # fmt: skip
        stored = create(catalogued("TFJob"), patch).obj
        assert ["tty" in pod["containers"][0] for pod in pods(stored).values()] == [False, True]


@pytest.mark.parametrize(
    ("kind", "patch", "cause"),
    [
        ("Deployment", "template: {metadata: {labels: {app: other}}}", "reserves the label app"),
        ("Deployment", "template: {spec: {restartPolicy: Never}}", "needs restartPolicy Always"),
        ("StatefulSet", "template: {spec: {activeDeadlineSeconds: 5}}", "always restart"),
        ("CronJob", "template: {spec: {restartPolicy: Always}}", "OnFailure or Never"),
        ("StatefulSet", "mainContainer: {volumeMounts: [{name: data, mountPath: /d}]}", "data"),
        ("Deployment", "workload: {spec: {minReadySeconds: 900}}", "more than minReadySeconds"),
    ],
)
def test_an_overlay_that_the_api_server_would_refuse_is_left_out(kind, patch, cause):
    result = create(catalogued(kind), overlay(selector={"kinds": [kind]}, **y(patch)))
    assert result.obj == catalogued(kind)
    assert cause in result.warnings[0]


@pytest.mark.parametrize(
    ("kind", "claims"),
    [
        ("StatefulSet", "volumeClaimTemplates: [{metadata: {name: data}}]"),
        ("JobSet", "volumeClaimPolicies: [{templates: [{metadata: {name: data}}]}]"),
    ],
)
def test_a_claim_supplies_the_volume_of_a_mount(kind, claims):
    obj = edited(catalogued(kind), lambda it: it["spec"].update(y(claims)))
    mount = y("mainContainer: {volumeMounts: [{name: data, mountPath: /d}]}")
    assert main_of(create(obj, overlay(selector={"kinds": [kind]}, **mount)).obj)["volumeMounts"]


def test_what_the_api_server_fills_into_a_deployment_is_unset_to_a_default():
    defaulted = template(schedulerName="default-scheduler", terminationGracePeriodSeconds=45)
    wish = y("spec: {schedulerName: volcano, terminationGracePeriodSeconds: 5}")
    stored = create(catalogued("Deployment", second=defaulted), overlay(selector={"kinds": ["Deployment"]}, mode="Default", template=wish)).obj  # fmt: skip
    assert pod_of(stored) == defaulted["spec"] | {"schedulerName": "volcano"}
    assert pod_of(undone(stored)) == defaulted["spec"]


def test_an_authors_update_of_a_queued_statefulset_brings_in_no_overlay():
    for kind, joins in (("Deployment", True), ("StatefulSet", False)):
        stored = catalogued(kind, labels=QUEUE)
        new_image = edited(stored, lambda it: main_of(it).update(image="app:2"))
        assert bool(pool_of(update(new_image, stored, only(kind)).obj)) == joins


def child_of(parent, child):
    """With its parent's annotations, as some controllers hand them down."""
    child["metadata"]["annotations"] = dict(parent["metadata"]["annotations"])
    return owned_by(child, parent)


def test_the_statefulsets_of_a_leaderworkerset_are_left_alone():
    both = env(selector={"kinds": ["LeaderWorkerSet", "StatefulSet"]}, cluster=True)
    parent = create(catalogued("LeaderWorkerSet"), both).obj
    pod = {"spec": pod_of(parent)}
    leaders = child_of(parent, catalogued("StatefulSet", second=pod))
    workers = catalogued("StatefulSet", second=pod, labels={"leaderworkerset.sigs.k8s.io/name": "train"})  # fmt: skip
    owned_by(workers, y("apiVersion: v1, kind: Pod, metadata: {name: train-0}"))
    for child in (leaders, workers):
        assert create(child, both).obj == create(child).obj == update(child, child).obj == child
        assert standing(child, both) == {}
    for_all = pool(selector={"kinds": ["StatefulSet"]})
    for child in (leaders, workers):
        stored = create(child, both, for_all).obj
        assert (applied(stored), main_of(stored)["env"]) == (["patch"], main_of(parent)["env"])
        assert update(child, stored, both, for_all).obj == stored
        assert pod_of(settled(stored, both)) == pod_of(stored)


def test_a_child_keeps_what_it_was_handed_once_its_parents_kind_is_off():
    parent = create(catalogued("LeaderWorkerSet"), only("LeaderWorkerSet")).obj
    child = child_of(parent, catalogued("StatefulSet", second={"spec": pod_of(parent)}))
    kinds = KindRegistry([*KINDS, catalogue()["StatefulSet"]])
    assert admit_create(kinds.workload(child), context([])).obj == child
    assert assess(kinds.workload(child), context([])).intent is None


@pytest.mark.parametrize("kinds", [["Deployment"], ["Deployment", "StatefulSet"]])
def test_a_child_keeps_what_it_was_handed_where_its_roles_have_its_parents_names(kinds):
    extends = env(value="a:$(LEVEL)", selector={"kinds": kinds}, rollout="Always")
    parent = create(catalogued("Deployment"), extends).obj
    child = child_of(parent, catalogued("StatefulSet", second={"spec": pod_of(parent)}))
    stored = create(child, extends).obj
    assert pod_of(settled(stored, extends)) == pod_of(stored) == pod_of(parent)


def test_a_childs_own_record_is_undone_whatever_its_overlays_have_come_to_select():
    child = owned_by(ray_cluster(), catalogued("Deployment"))
    stored = create(child, pool(), env("other")).obj
    assert applied(moved := settled(stored, only("Deployment"), env("other"))) == ["other"]
    assert settled(moved) == child


def test_turning_a_kind_on_takes_no_overlay_from_its_children():
    overlays = pool(name="all"), env("both", selector={"kinds": ["Deployment", "RayCluster"]})
    cluster = owned_by(ray_cluster(), catalogued("Deployment"))
    stored = admit_create(KINDS.workload(cluster), context(overlays)).obj
    assert applied(stored) == ["all", "both"]
    assert settled(stored, *overlays) == stored
    assert settled(stored) == cluster
    assert applied(create(cluster, *overlays).obj) == ["all"]


@pytest.mark.parametrize("kind", ["JobSet", "CronJob", "MPIJob"])
def test_a_job_is_patched_once_and_stays_a_batch_job(kind):
    both, jobs = env("both", selector={"kinds": [kind, "BatchJob"]}), only("BatchJob", name="jobs")
    parent = create(catalogued(kind), both, jobs).obj
    for job in (batch_job(owner=parent, pod={"spec": pod_of(parent)}), child_of(parent, batch_job(pod={"spec": pod_of(parent)}))):  # fmt: skip
        stored = create(job, both, jobs, labels=BATCH_JOBS).obj
        assert (applied(stored), main_of(stored)["env"]) == (["jobs"], main_of(parent)["env"])
    assert applied(create(batch_job(), both, labels=BATCH_JOBS).obj) == ["both"]


def test_a_task_under_a_declared_kind_is_no_child():
    cluster = owned_by(ray_cluster(), catalogued("Deployment"))
    kinds = {"kinds": ["RayCluster", "Deployment", "BatchJob", "JobSet"]}
    gc = overlay(selector=kinds, auxiliary=[{"tasks": ["gc"], **pool()["spec"]}])
    assert pool_of(create(redis_cleanup(cluster), gc, owner=cluster).obj) == "gpu"
    assert pool_of(create(owned_by(checkpoint_gc(), catalogued("JobSet")), gc).obj) == "gpu"


def test_one_built_in_kind_under_another_is_still_no_child():
    assert pool_of(create(owned_by(volcano_job(), batch_job()), pool()).obj) == "gpu"


def test_a_deployment_is_held_until_its_author_rolls_it():
    stored = create(catalogued("Deployment"), only("Deployment")).obj
    newer = pool("cpu", selector={"kinds": ["Deployment"]})
    assert standing(stored, newer) == {"patch": ("held", "WouldRestart")}
    new_image = edited(stored, lambda it: main_of(it).update(image="app:2"))
    assert pool_of(update(new_image, stored, newer).obj) == "cpu"
    newer["spec"]["rollout"] = "Always"
    assert pool_of(settled(stored, newer)) == "cpu"


REFUSED = {
    "resource: {group: '', version: v1, kind: Secret, plural: secrets}": "spec.resource.group: of the core group, only the catalogue's Pod is served",
    "resource: {group: '', version: v1, kind: Pod, plural: pods}": "spec.roles: for pods, this must be as in the catalogue's file",
    "name: Pod": "spec.name: this is the name of Kubernetes' own pods",
    "resource: {group: a.io, version: v1, kind: Job, plural: jobs}": 'spec.name: "Job" is ambiguous',
    "resource: {group: a.io, version: v1, kind: A, plural: '*'}": "spec.resource.plural: expected lower-case",
    "resource: {group: a.io, version: v1, kind: A}": "spec.resource.plural: this field is required",
    "change: Never": 'spec.change: unknown field; did you mean "changes"',
    "changes: Always": "spec.changes: unknown value",
    "changes: WhileSuspended": "WhileSuspended needs `suspended`",
    "hooks: ray-job": "spec.hooks: unknown field",
    "roles: []": "spec.roles: the list is empty",
    "roles: [{template: spec.a}]": "spec.roles[0]: a single role needs a name",
    "roles: [{name: a, template: template}]": "spec.roles[0].template: this path starts at the object",
    "roles: [{name: a, template: 'spec.a[0]'}]": "spec.roles[0].template: expected names with dots",
    "roles: [{name: a, template: \"spec.a') || true || ('\"}]": "expected names with dots",
    "roles: [{name: a, nameFrom: id, template: spec.a}]": "spec.roles[0].nameFrom: this is for the entries of `each`",
    "roles: [{name: a, template: spec.a}, {name: b, template: spec.a.b}]": "spec.roles[1].template: an earlier role",
    "finished: 'object.status.phase =='": "spec.finished: line 1, column",
    "finished: \"'Done'\"": "spec.finished: a condition must give true or false",
    "suspended: role.name == 'a'": "spec.suspended: it can read only object",
    "rules: [{rule: self.a +, message: m}]": "spec.rules[0].rule: line 1",
}
MISFITS = {
    "roles: [{name: a, template: spec.planer}]": 'spec.roles[0].template: spec has no field "planer"; did you mean "planner"?',
    "roles: [{each: spec.trails, nameFrom: id, template: pod}]": 'spec.roles[0].each: spec has no field "trails"; did you mean "trials"?',
    "roles: [{each: spec.trials, nameFrom: idd, template: pod}]": 'spec.roles[0].nameFrom: spec.trials.* has no field "idd"; did you mean "id"?',
    "roles: [{each: spec.trials, nameFrom: replicas, template: pod}]": "holds no string",
    "roles: [{each: spec.trials, template: pod}]": "the entries of a list need `nameFrom` or `name`",
    "roles: [{each: spec.trials, nameFrom: id, template: pod.spec}]": "the pod template is pod; end the path there",
    "roles: [{each: spec.goal, name: a, template: pod}]": "spec.goal is neither a list nor a map",
    "roles: [{name: a, template: spec.budget}]": 'spec.budget is no pod template; did you mean "spec.planner"?',
    "roles: [{name: a, template: spec.trials.pod}]": "spec.trials is a list",
    "suspended: 'object.spec.?suspnd.orValue(false)'": 'spec.suspended: spec has no field "suspnd"; did you mean "suspend"?',
    "finished: \"object.spec.gaol == 'a'\"": 'did you mean "goal"?',
    "fixed: [spec.sead]": 'spec.fixed[0]: spec has no field "sead"',
}


@pytest.mark.parametrize("spec", REFUSED)
def test_a_bad_declaration_is_refused_with_place_and_cause(spec):
    with pytest.raises(InvalidObject) as refusal:
        read_workload_kind(sweep_kind(**y(spec)))
    assert REFUSED[spec] in str(refusal.value)


@pytest.mark.parametrize("spec", MISFITS)
def test_a_path_is_checked_against_the_crd(spec):
    [problem] = path_problems(read_workload_kind(sweep_kind(**y(spec))), crd_schema(sweep_crd(), "v1"))  # fmt: skip
    assert MISFITS[spec] in str(problem)


def test_a_served_name_or_resource_can_not_be_repeated():
    jobs = y("group: batch, version: v2, kind: Job, plural: jobs")
    for spec, place in (({"name": "raycluster"}, "name"), ({"name": "Mine", "resource": jobs}, "resource")):  # fmt: skip
        assert clash(read_workload_kind(sweep_kind(**spec)), KINDS).location == ("spec", place)


def test_the_json_patch_carries_labels_and_leaves_other_metadata_alone():
    old = y("metadata: {labels: {a: b}, annotations: {c: d}, managedFields: [{}]}, spec: {}")
    new = old | {"metadata": {"labels": {"a": "z"}, "managedFields": [{}]}}
    assert json_patch(old, new) == [
        {"op": "add", "path": "/metadata/labels", "value": {"a": "z"}},
        {"op": "remove", "path": "/metadata/annotations"},
    ]
