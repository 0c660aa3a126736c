"""The kind Pod, on files."""

import pytest

from podoverlay.files.manifests import Manifest
from podoverlay.plan.explanation import explanation
from podoverlay.plan.sources import from_files
from tests.support.builders import (
    BATCH_JOBS,
    INLINE_PATCHES,
    PATCH,
    RECORD,
    SKIP,
    USE,
    annotate,
    applied,
    audit,
    batch_job,
    cluster_of,
    computed,
    env,
    fresh,
    overlay,
    owned_by,
    pool,
    ray_cluster,
    ray_job,
    redis_cleanup,
    template,
    with_http_port,
    y,
)
from tests.support.kinds import PODS_ENABLED, catalogued, pod, sweep, sweep_kind
from tests.support.recipes import containers_in, recipe, variables_in
from tests.support.steps import create

PODS = {"kinds": ["Pod"]}
EVERYTHING = {"kinds": ["*", "BatchJob", "Pod"]}
ROOMY = y("resources: {limits: {memory: 1Gi}}")


def inputs_of(*objects, labels=PODS_ENABLED):
    namespace = y("apiVersion: v1, kind: Namespace") | {"metadata": {"name": "default", "labels": labels}}  # fmt: skip
    return from_files([Manifest(fresh(it)) for it in (namespace, *objects)], None)


def admitted(*objects, **options):
    """The result for the last, which must also be the same a second time, and be undone whole."""

    def last_of(*some):
        inputs = inputs_of(*some, **options)
        assert inputs.errors == []
        return inputs.create(list(inputs.workloads())[-1])

    result = last_of(*objects)
    assert last_of(*objects[:-1], result.obj).obj == result.obj
    if PATCH not in str(objects[-1]):
        assert last_of(result.obj).obj == objects[-1]
    return result


def worker_of(cluster, group="small"):
    labels = {"ray.io/node-type": "worker", "ray.io/group": group}
    return pod(labels=labels, owner=cluster, initContainers=[y("name: wait-gcs-ready, image: r")])


def between(kind, owner, **metadata):
    obj = {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "between", **metadata}}
    return owned_by(obj | {"spec": {"template": template()}}, owner)


@pytest.mark.parametrize(
    ("kinds", "labels", "reaches"),
    [(["Pod"], PODS_ENABLED, True), (["Pod"], {}, False), (["*"], PODS_ENABLED, False), (None, PODS_ENABLED, False)],
)  # fmt: skip
def test_it_takes_its_name_and_the_label(kinds, labels, reaches):
    patch = pool(selector={"kinds": kinds} if kinds else {})
    assert bool(applied(admitted(patch, pod(), labels=labels).obj)) is reaches


@pytest.mark.parametrize(
    ("names", "annotated", "main"),
    [
        (["init", "wait", "main"], None, "main"),
        (["proxy", "spark-kubernetes-driver"], None, "spark-kubernetes-driver"),
        (["queue-proxy", "kserve-container"], None, "kserve-container"),
        (["base", "node"], None, "node"),
        (["a", "b"], None, "a"),
        (["main", "b"], "b", "b"),
    ],
)
def test_the_main_container(names, annotated, main):
    given = annotate(pod(containers=names), "kubectl.kubernetes.io/default-container", annotated)
    found = admitted(env(selector=PODS), given).obj["spec"]["containers"]
    assert [it["name"] for it in found if "env" in it] == [main]


def test_workload_metadata_is_the_pods_own_and_other_fields_pass_it_by():
    both = computed(
        """selector: {kinds: [RayJob, Pod]}, template: {metadata: {labels: {a: pod}}},
        workload: {metadata: {labels: {a: all, b: $(variables.kind)}}, spec: {backoffLimit: 1}}""",
        kind="object.kind",
    )
    found = admitted(both, pod(labels={"c": "d"})).obj
    assert (found["metadata"]["labels"], found["spec"]) == ({"a": "pod", "b": "Pod", "c": "d"}, pod()["spec"])  # fmt: skip
    [error] = inputs_of(overlay(selector=PODS, workload=y("spec: {hostname: h}"))).errors
    assert "it is a pod template; patch it with `template`" in error


CHAINS = {
    "directly": lambda: [catalogued("PyTorchJob")],
    "a ReplicaSet": lambda: [between("ReplicaSet", top := catalogued("Deployment")), top],
    "a StatefulSet": lambda: [between("StatefulSet", top := catalogued("LeaderWorkerSet")), top],
    "a label": lambda: [between("StatefulSet", pod(), labels={"leaderworkerset.sigs.k8s.io/name": "train"}), catalogued("LeaderWorkerSet")],
    "a Job": lambda: [batch_job(owner=(top := catalogued("JobSet"))), top],
    "a RayCluster": lambda: [cluster_of(top := ray_job()), top],
    "a clean-up Job": lambda: [redis_cleanup(top := ray_cluster()), top],
}  # fmt: skip


@pytest.mark.parametrize("chain", CHAINS)
def test_each_overlay_reaches_it_once(chain):
    nearest, *_, top = (owners := CHAINS[chain]()) * 2
    both = pool(name="both", selector={"kinds": [top["kind"], "Pod"]})
    other = env("other", selector={"kinds": ["CronJob", "Pod"]})
    objects = both, other, env("pods", "B", selector=PODS), *owners, pod(owner=nearest)
    assert applied(admitted(*objects).obj) == ["other", "pods"]
    inputs = inputs_of(*objects)
    said = {it["overlay"]: it["message"] for it in explanation(list(inputs.workloads())[-1], inputs)["overlays"]}  # fmt: skip
    assert said["both"] == f"it reaches this pod through {top['kind']}/train"


def test_what_does_not_reach_the_workload_reaches_the_pod():
    cluster, both = ray_cluster(), {"kinds": ["RayCluster", "Pod"]}
    by_label = pool(name="a", selector=both | {"matchLabels": {"ray.io/group": "small"}})
    by_role = overlay("b", selector=both, roles=[{"names": ["pod"], "mainContainer": ROOMY}])
    assert applied(admitted(by_label, by_role, cluster, worker_of(cluster)).obj) == ["a", "b"]
    job = batch_job()
    for labels, names in ((PODS_ENABLED, ["patch"]), (PODS_ENABLED | BATCH_JOBS, [])):
        found = admitted(pool(selector=EVERYTHING), job, pod(owner=job), labels=labels)
        assert applied(found.obj) == names


def test_an_owner_that_is_another_of_that_name_does_not_count():
    cluster = ray_cluster()
    worker = worker_of(cluster)
    cluster["metadata"]["uid"] = "other"
    assert admitted(pool(selector=EVERYTHING), cluster, worker).obj["spec"]["nodeSelector"]


def test_a_condition_is_judged_on_what_the_workloads_author_wrote():
    once = computed("when: \"!has(template.spec.nodeSelector)\", mainContainer: {workingDir: /a}, template: {spec: {nodeSelector: {a: b}}}")  # fmt: skip
    once["spec"]["selector"] = EVERYTHING
    cluster = create(ray_cluster(), once).obj
    annotate(cluster, "podoverlay.dev/applied", None)
    assert not applied(admitted(once, cluster, worker_of(cluster)).obj)


@pytest.mark.parametrize(
    ("patch", "gets"),
    [
        ({"allContainers": ROOMY}, ROOMY),
        ({"allContainers": ROOMY, "containerSelector": {"types": ["Init"]}}, ROOMY),
        ({"allContainers": ROOMY, "containerSelector": {"names": ["main"]}}, {}),
        ({"template": {"spec": {"initContainers": [{"name": "wait-gcs-ready", **ROOMY}]}}}, ROOMY),
        ({"roles": [{"names": ["small"], "allContainers": ROOMY}]}, ROOMY),
        ({"roles": [{"names": ["head"], "allContainers": ROOMY}]}, {}),
        ({"mainContainer": ROOMY, "template": y("spec: {hostname: h}")}, {}),
        ({"remove": ["allContainers.tty", "spec.subdomain"]}, {"tty": None}),
        ({"remove": ["spec.initContainers[name=wait-gcs-ready].tty"]}, {"tty": None}),
        ({"remove": ["spec.initContainers[name=wait-gcs-ready]"]}, {}),
    ],
)
def test_of_a_ray_pod_only_what_kuberay_added(patch, gets):
    cluster = ray_cluster(labels={"team": "a"})
    worker = worker_of(cluster)
    worker["spec"]["subdomain"] = "s"
    worker["spec"]["containers"][0]["tty"] = worker["spec"]["initContainers"][0]["tty"] = True
    # The pod has none of its cluster's labels.
    selected = overlay(selector=EVERYTHING | {"matchLabels": {"team": "a"}}, **patch)
    found = admitted(selected, cluster, worker).obj
    wanted = {k: it for k, it in (worker["spec"]["initContainers"][0] | gets).items() if it}
    assert found["spec"] == worker["spec"] | {"initContainers": [wanted]}
    assert bool(applied(found)) is bool(gets)


def test_those_containers_follow_the_workloads_choices_and_values():
    team = computed("allContainers: {workingDir: /$(variables.name)}", name="team")
    team["spec"] |= {"selector": EVERYTHING, "variables": [y("name: name, expression: object.metadata.name")]}  # fmt: skip
    others = [overlay(it, selector=EVERYTHING, optIn=it != "skipped", allContainers=ROOMY) for it in ("used", "unused", "skipped")]  # fmt: skip
    for_templates = overlay("templates", allContainers={"tty": True})
    cluster = ray_cluster(annotations={USE: "used", SKIP: "skipped"})
    found = admitted(team, *others, for_templates, cluster, worker_of(cluster)).obj
    assert applied(found) == ["team", "used"]
    assert found["spec"]["initContainers"][0]["workingDir"] == "/train"


def test_the_submitter_that_kuberay_writes_into_a_rayjobs_cluster_is_in_no_authors_template():
    cluster = cluster_of(job := ray_job(submissionMode="SidecarMode"))
    cluster["spec"]["headGroupSpec"]["template"] = head = pod(containers=["main", "ray-job-submitter"], owner=cluster)  # fmt: skip
    found = admitted(overlay(selector=EVERYTHING, allContainers=ROOMY), job, cluster, head).obj
    assert ["resources" in it for it in found["spec"]["containers"]] == [False, True]


def test_an_authors_own_container_of_that_name_is_patched_in_the_template_alone():
    own = template(initContainers=[y("name: wait-gcs-ready, image: r")])
    cluster = ray_cluster(workers={"small": own})
    patch = overlay(selector=EVERYTHING, allContainers=ROOMY)
    assert not applied(admitted(patch, cluster, worker_of(cluster)).obj)


def test_a_required_overlay_refuses_a_pod_but_none_of_a_workload_that_it_reaches():
    assert admitted(audit(selector=PODS), with_http_port(pod())).refusals
    cached = y("template: {spec: {volumes: [{name: c, emptyDir: {}}]}}, allContainers: {volumeMounts: [{name: c, mountPath: /c}]}")  # fmt: skip
    cluster = ray_cluster()
    result = admitted(overlay(selector=EVERYTHING, required=True, **cached), cluster, worker_of(cluster))  # fmt: skip
    assert (result.refusals, result.outcomes["patch"].reason) == ([], "WouldBreak")


@pytest.mark.parametrize("patch", ["metadata: {labels: {app: x}}", "spec: {restartPolicy: Never}"])
def test_what_its_controller_relies_on_stays(patch):
    changing = overlay(selector=PODS, template=y(patch))
    assert applied(admitted(changing, pod(labels={"app": "w"})).obj)
    owned = pod(labels={"app": "w"}, owner=between("ReplicaSet", pod()))
    assert "its ReplicaSet" in admitted(changing, owned).outcomes["patch"].message


def test_an_inline_patch_and_a_preset_apply_once():
    labels, text = PODS_ENABLED | INLINE_PATCHES, "mainContainer: {workingDir: /w}"
    own = pod(annotations={PATCH: text, USE: "patch"})
    assert applied(admitted(pool(selector=PODS, optIn=True), own, labels=labels).obj) == ["(inline)", "patch"]  # fmt: skip
    cluster = ray_cluster(workers={"small": annotate(template(), PATCH, text)})
    worker = annotate(worker_of(cluster), PATCH, text)
    assert not applied(admitted(cluster, worker, labels=labels).obj)


def test_a_record_that_was_handed_down_undoes_nothing():
    above = create(catalogued("Deployment"), pool(selector={"kinds": ["Deployment"]})).obj
    given = pod(annotations=above["metadata"]["annotations"], nodeSelector={"pool": "gpu"})
    assert admitted(given).obj == given
    inputs = inputs_of(env(selector=PODS), given)
    found = inputs.create(next(iter(inputs.workloads()))).obj
    assert found["spec"]["nodeSelector"] == {"pool": "gpu"}
    assert found["metadata"]["annotations"][RECORD] != given["metadata"]["annotations"][RECORD]


@pytest.mark.parametrize(
    ("marks", "queue"),
    [
        ({"labels": {"kueue.x-k8s.io/podset": "main"}}, "Kueue"),
        ({"annotations": {"kueue.x-k8s.io/pod-suspending-parent": "statefulset"}}, "Kueue"),
        ({"annotations": {"scheduling.k8s.io/group-name": "g"}}, "Volcano"),
        ({"annotations": {"kueue.x-k8s.io/pod-suspending-parent": "deployment"}}, None),
    ],
)
def test_changing_what_a_queue_has_counted_warns(marks, queue):
    said = f"overlays on pod: its resources or placement change after {queue} has counted the workload above"
    for patch in (pool(selector=PODS), overlay(selector=PODS, mainContainer=ROOMY)):
        assert list(admitted(patch, pod(**marks)).warnings) == [said] * bool(queue)
    assert not admitted(env(selector=PODS), pod(**marks)).warnings


class TestNoTemplate:
    BARE = sweep() | {"spec": {}}

    @pytest.mark.parametrize("patch", [{"mainContainer": ROOMY}, {"roles": [{"names": ["small"], "mainContainer": ROOMY}]}])  # fmt: skip
    def test_it_is_reported_with_the_way_round(self, patch):
        required = overlay(selector={"kinds": ["Sweep"]}, required=True, **patch)
        inputs = inputs_of(sweep_kind(), required, self.BARE)
        result = inputs.create(next(iter(inputs.workloads())))
        assert (result.refusals, result.outcomes["patch"][:2]) == ([], ("skipped", "NoTemplate"))
        assert "has no pod template; to patch its pods, turn the kind Pod on" in str(
            result.warnings
        )

    def test_an_overlay_that_names_pods_too_reaches_them(self):
        inputs = inputs_of(sweep_kind(), pool(selector=EVERYTHING), self.BARE, pod(owner=self.BARE))
        above, below = map(inputs.create, inputs.workloads())
        assert (above.warnings, applied(below.obj)) == ({}, ["patch"])


@pytest.mark.parametrize("kind", ["StatefulSet", "LeaderWorkerSet"])
def test_a_multikueue_copy_keeps_the_overlays_of_its_source(kind):
    source = create(catalogued(kind), pool(selector={"kinds": [kind]})).obj
    source["metadata"]["labels"] = {"kueue.x-k8s.io/multikueue-origin": "manager"}
    assert create(source).obj == source


def test_the_recipe_for_spark():
    driver = pod(labels={"spark-role": "driver"}, containers=["spark-kubernetes-driver"])
    executor = pod("e", {"spark-role": "executor"}, ["proxy", "spark-kubernetes-executor"], driver)
    assert admitted(recipe("spark"), driver).obj["spec"]["nodeSelector"] == {
        "capacity": "on-demand"
    }
    found = containers_in(admitted(recipe("spark"), driver, executor).obj)
    assert list(map(variables_in, found.values())) == [[], ["OMP_NUM_THREADS"]]


def test_the_recipe_for_kserve():
    labels = {"serving.kserve.io/inferenceservice": "llm", "component": "predictor"}
    fetching = [y("name: storage-initializer, image: s")]
    served = pod(labels=labels, containers=["queue-proxy", "kserve-container"], initContainers=fetching)  # fmt: skip
    found = containers_in(admitted(recipe("kserve"), served).obj)
    assert {k: (variables_in(it), "lifecycle" in it) for k, it in found.items()} == {
        "storage-initializer": (["HTTPS_PROXY"], False),
        "queue-proxy": ([], False),
        "kserve-container": ([], True),
    }


@pytest.mark.parametrize(
    ("kinds", "labels", "warns"),
    [(["RayCluster", "Pod"], PODS_ENABLED, False), (["RayCluster", "Pod"], {}, True), (["RayCluster"], PODS_ENABLED, True)],
)  # fmt: skip
def test_naming_a_container_that_kuberay_adds_warns_only_if_the_pod_is_out_of_reach(kinds, labels, warns):  # fmt: skip
    waiting = {"spec": {"initContainers": [{"name": "wait-gcs-ready"} | ROOMY]}}
    patch = overlay(selector={"kinds": kinds}, roles=[{"names": ["worker"], "template": waiting}])
    result = admitted(patch, ray_cluster(), labels=labels)
    assert (result.outcomes["patch"].reason == "Adjusted") is warns
    assert any("adds the container wait-gcs-ready later" in it for it in result.warnings) is warns


def test_a_workload_outside_an_overlays_share_keeps_its_pods_out_too():
    patch, shares = pool(selector=EVERYTHING, percent=50), set()
    for number in range(20):
        cluster = ray_cluster()
        cluster["metadata"]["name"] = f"w{number}"
        shares.add(bool(applied(create(cluster, patch).obj)))
        worker = worker_of(cluster)
        worker["metadata"]["name"] = f"w{number}-worker"
        assert "nodeSelector" not in admitted(patch, cluster, worker).obj["spec"]
    assert shares == {True, False}


def test_explain_evaluates_nothing_on_a_pod_for_an_overlay_that_came_through_its_workload():
    patch = computed("selector: {kinds: ['*', Pod]}, mainContainer: {workingDir: $(variables.it)}", it="container.image")  # fmt: skip
    inputs = inputs_of(patch, cluster := ray_cluster(), worker_of(cluster))
    assert explanation(list(inputs.workloads())[-1], inputs)["expressions"] == []
