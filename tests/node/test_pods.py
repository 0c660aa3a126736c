"""An overlay reaches the containers that KubeRay adds, and Ray's own just once."""

import pytest

from tests.node.workloads import inside, reaches, real_ray
from tests.support.api import Api
from tests.support.builders import computed, ray_job, y
from tests.support.kinds import PODS_ENABLED, catalogue_files, turned_on
from tests.support.recipes import containers_in

pytestmark = pytest.mark.node


@pytest.fixture(scope="module", autouse=True)
def pods_on(cluster, operator):
    with turned_on(Api(cluster.kubeconfig), catalogue_files("Pod")):
        yield


def test_a_rayjob_in_sidecar_mode_succeeds(api):
    api.label_namespace(PODS_ENABLED)
    # The variable would grow each time that the overlay reached a container.
    marks = "container.?env.orValue([]).filter(e, e.name == 'MARKS').map(e, e.value).join('') + 'x'"
    patch = computed("selector: {kinds: [RayJob, Pod]}, allContainers: {env: [{name: MARKS, value: $(variables.marks)}]}", marks=marks)  # fmt: skip
    patch["spec"]["roles"] = [y("names: [worker], template: {spec: {initContainers: [{name: wait-gcs-ready, resources: {limits: {cpu: 1, memory: 1Gi}}}]}}")]  # fmt: skip
    api.kubectl("apply", objects=[patch])
    # KubeRay pastes the entrypoint into the submitter's own script, so it is just one command.
    script = (
        "import os, ray, time; print('marks', ray.get(ray.remote(lambda: os.environ['MARKS']).remote()));"
        "[time.sleep(1) for _ in iter(lambda: os.path.exists('/tmp/seen'), True)]"
    )
    job = api.create(ray_job(cluster=real_ray(), entrypoint=f'python -c "{script}"', submissionMode="SidecarMode"))  # fmt: skip

    reaches(api, job, lambda it: it["jobStatus"] == "RUNNING")
    [head], [worker] = (api.list("v1", "Pod", labelSelector=f"ray.io/node-type={it}") for it in ("head", "worker"))  # fmt: skip
    assert containers_in(worker)["wait-gcs-ready"]["resources"]["limits"] == y("cpu: '1', memory: 1Gi")  # fmt: skip
    name = head["metadata"]["name"]
    for container in ("main", "ray-job-submitter"):
        assert api.kubectl("exec", name, "-c", container, "--", "printenv", "MARKS").stdout == "x\n"
    assert api.settled(patch, applied=1)["workloads"] == []
    inside(api, name, "touch /tmp/seen")

    done = reaches(api, job, lambda it: it["jobDeploymentStatus"] in ("Complete", "Failed"))
    assert done["status"]["jobStatus"] == "SUCCEEDED"
    assert "marks x\n" in api.kubectl("logs", name, "-c", "ray-job-submitter").stdout
