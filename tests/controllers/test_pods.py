"""The kind Pod beside the controllers that make pods, with the manual's recipes."""

import json
import shutil
from contextlib import contextmanager

import pytest

from podoverlay.files.manifests import read_manifests
from podoverlay.sandbox.installation import install_crds
from podoverlay.sandbox.process import Process, free_port
from tests.controllers.kueue import queued
from tests.controllers.pods import HEADS, WORKERS, running
from tests.controllers.programs import controllers_folder
from tests.support.api import Api, eventually
from tests.support.builders import (
    QUEUE,
    applied,
    computed,
    main_of,
    overlay,
    pool,
    ray_job,
    template,
    volcano_job,
    y,
)
from tests.support.commands import on_cluster
from tests.support.kinds import (
    PODS_ENABLED,
    catalogue_files,
    catalogued,
    pod,
    sweep_kind,
    turned_on,
)
from tests.support.recipes import containers_in, recipe, variables_in

pytestmark = pytest.mark.controllers

PODS = {"kinds": ["Pod"]}


@pytest.fixture(scope="module", autouse=True)
def kinds_on(cluster):
    kinds = ["Deployment", "DaemonSet", "Pod", *["JobSet"] * ("jobset" in cluster.processes)]
    with turned_on(Api(cluster.kubeconfig), catalogue_files(*kinds)):
        yield


@pytest.fixture
def api(api):
    api.label_namespace(PODS_ENABLED)
    probe = api.create(pool(name="probe", selector=PODS))
    eventually(lambda: applied(api.try_out(pod())))
    api.delete(probe)
    return api


@contextmanager
def started(plane, program, *flags, **environment):
    if not (path := controllers_folder([]) / program).exists():
        pytest.skip(f"the CONTROLLERS folder has no {program}")
    install_crds(plane, [it.obj for it in read_manifests([f"{path}.yaml"])[0]])
    command = [path, f"--kubeconfig={plane.kubeconfig}", *flags]
    process = Process(command, plane.folder / f"{program}.log", environment)
    try:
        yield
    finally:
        process.kill()
        # Shown if the test has failed.
        print(process.log.read_text()[-3000:])


def mirror():
    """It would show if it reached a container twice."""
    text = "selector: {kinds: ['*', Pod]}, allContainers: {image: $(variables.image)}"
    return computed(text, "mirror", image="'mirror.example.com/' + container.image")


@pytest.mark.parametrize(
    ("kind", "selector", "count"),
    [
        ("Deployment", "app=w", 1),
        ("JobSet", "jobset.sigs.k8s.io/jobset-name", 2),
        ("VolcanoJob", "volcano.sh/job-name", 1),
    ],
)
def test_an_overlay_for_all_kinds_reaches_each_pod_once(api, cluster, kind, selector, count):
    if kind == "JobSet" and "jobset" not in cluster.processes:
        pytest.skip("the CONTROLLERS folder has no jobset")
    api.apply(mirror())
    api.create(volcano_job() if kind == "VolcanoJob" else catalogued(kind))
    for each in running(api, selector, count):
        assert (main_of(each)["image"], applied(each)) == ("mirror.example.com/app:1", [])


def test_a_daemon_sets_pods_too(api):
    api.apply(mirror())
    api.create(catalogued("DaemonSet", second=template(nodeSelector={"pool": "cpu"})))
    [first, *_] = eventually(lambda: api.list("v1", "Pod"))
    assert (first["spec"]["containers"][0]["image"], applied(first)) == ("mirror.example.com/app:1", [])  # fmt: skip


def test_kuberay(api):
    api.apply(recipe("kuberay"))
    api.create(ray_job(entrypoint="true", submissionMode="SidecarMode"))
    [head], [worker] = running(api, HEADS), running(api, WORKERS)
    assert containers_in(worker)["wait-gcs-ready"]["resources"]["limits"]["memory"] == "512Mi"
    assert containers_in(worker)["main"]["resources"] == {}
    proxies = {k: variables_in(it).count("HTTPS_PROXY") for k, it in containers_in(head).items()}
    assert proxies == {"main": 1, "ray-job-submitter": 1}
    said = on_cluster(api, "explain", f"pod/{worker['metadata']['name']}").stdout
    assert 'spec.initContainers[name=wait-gcs-ready].resources.limits.memory = "512Mi"' in said


def test_changing_what_kueue_and_volcano_have_counted_warns(api, queue):
    api.apply(overlay(selector=PODS, mainContainer=y("resources: {requests: {memory: 1Mi}}")))
    api.create(queued())
    api.create(volcano_job())
    for selector, name in ((WORKERS, "Kueue"), ("volcano.sh/job-name", "Volcano")):
        [made] = running(api, selector)
        said = on_cluster(api, "explain", f"pod/{made['metadata']['name']}").stderr
        assert f"after {name} has counted the workload above" in said


def test_kueue_takes_a_pod_that_an_overlay_queues(api, queue):
    sized = y("resources: {requests: {cpu: 1}}")
    api.apply(overlay(selector=PODS, workload={"metadata": {"labels": QUEUE}}, mainContainer=sized))
    assert api.create(pod(labels={"a": "b"}))["spec"]["schedulingGates"]
    assert running(api, "a=b")[0]["spec"]["nodeSelector"] == {"pool": "cpu"}


def test_argo_workflows(api, cluster):
    api.create(
        y("apiVersion: v1, kind: ConfigMap, metadata: {name: workflow-controller-configmap}")
    )
    flags = "--namespaced", f"--namespace={api.namespace}", "--executor-image=argoexec"
    with started(cluster, "workflow-controller", *flags, LEADER_ELECTION_DISABLE="true"):
        api.apply(recipe("argo"))
        step = y("name: step, container: {image: 'app:1', command: [train], resources: {requests: {cpu: 1}}}")  # fmt: skip
        workflow = y("apiVersion: argoproj.io/v1alpha1, kind: Workflow, metadata: {name: w}")
        api.create(workflow | {"spec": {"entrypoint": "step", "templates": [step]}})
        [made] = running(api, "workflows.argoproj.io/workflow=w")
    found = containers_in(made)
    assert {k: it["resources"]["requests"]["cpu"] for k, it in found.items()} == {"init": "50m", "wait": "50m", "main": "1"}  # fmt: skip
    assert [name for name, it in found.items() if "HF_HOME" in variables_in(it)] == ["main"]


def test_notebooks(api, cluster):
    with started(cluster, "notebook-controller", "--metrics-addr=0", "--probe-addr=0"):
        api.apply(recipe("notebooks"))
        notebook = y("apiVersion: kubeflow.org/v1, kind: Notebook, metadata: {name: lab}")
        api.create(notebook | {"spec": {"template": template("lab")}})
        [made] = running(api, "notebook-name=lab")
        assert made["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "false"  # fmt: skip
        # The controller's own default is still there.
        assert made["spec"]["securityContext"] == {"fsGroup": 100, "runAsNonRoot": True}

        declared = sweep_kind("Notebook", "kubeflow.org", roles=[y("name: pod, template: spec.template")], changes="Never")  # fmt: skip
        rights = catalogue_files("PyTorchJob")[1]
        rights["rules"][0]["resources"] = ["notebooks"]
        with turned_on(api, [declared, rights]):
            labels = api.apply(overlay(selector={"kinds": ["Notebook"]}, template=y("metadata: {labels: {a: b}}")))  # fmt: skip
            api.delete(notebook)
            api.create(notebook | {"spec": {"template": template("lab")}})
            cause = "a Notebook has no room for its pods' labels and annotations"
            assert cause in api.warnings
            eventually(lambda: cause in api.get(labels)["status"]["workloads"][0]["message"])


def test_kubeflow_trainer(api, cluster, tmp_path):
    if "jobset" not in cluster.processes:
        pytest.skip("the CONTROLLERS folder has no jobset")
    (certificates := tmp_path / "k8s-webhook-server/serving-certs").mkdir(parents=True)
    for suffix in ("crt", "key"):
        shutil.copy(cluster.folder / f"server.{suffix}", certificates / f"tls.{suffix}")
    settings = y("""
        apiVersion: config.trainer.kubeflow.org/v1alpha1, kind: Configuration, certManagement: {enable: false},
        health: {healthProbeBindAddress: '0'}, metrics: {bindAddress: '0'}, leaderElection: {leaderElect: false}
    """)
    (tmp_path / "trainer.json").write_text(
        json.dumps(settings | {"webhook": {"port": free_port()}})
    )
    with started(cluster, "trainer", f"--config={tmp_path}/trainer.json", TMPDIR=str(tmp_path)):
        api.apply(recipe("trainer"))
        steps = {"node": "trainer", "model-initializer": "model-initializer"}
        jobs = [
            {"name": name, "template": {"metadata": {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": step}}, "spec": {"template": template(name)}}}
            for name, step in steps.items()
        ]  # fmt: skip
        head = y("apiVersion: trainer.kubeflow.org/v1alpha1, metadata: {name: torch}")
        runtime = {"mlPolicy": {"numNodes": 1, "torch": {}}, "template": {"spec": {"replicatedJobs": jobs}}}  # fmt: skip
        api.create(head | {"kind": "TrainingRuntime", "spec": runtime})
        spec = y("runtimeRef: {kind: TrainingRuntime, name: torch}, trainer: {numNodes: 2}")
        api.create(head | {"kind": "TrainJob", "spec": spec})
        made = running(api, "jobset.sigs.k8s.io/jobset-name=torch", 3)
    mounted = [(main_of(it)["name"], "/dev/shm" in str(main_of(it)["volumeMounts"])) for it in made]
    assert sorted(mounted) == [("model-initializer", False), ("node", True), ("node", True)]
