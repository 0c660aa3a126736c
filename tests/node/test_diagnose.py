"""What only a real kubelet shows: Secrets, ConfigMaps, volumes and images."""

import pytest

from tests.node.workloads import printed, reaches, real_ray, running
from tests.support.api import eventually
from tests.support.builders import main_of, overlay, ray_job, volcano_job, y
from tests.support.commands import apply_the_fix, diagnosed, on_cluster
from tests.support.surroundings import named, setting

pytestmark = [pytest.mark.node, pytest.mark.usefixtures("operator")]

SAYS = ["sh", "-c", "cat /data/word 2>/dev/null || echo $word"]
MOUNT = "volumeMounts: [{name: data, mountPath: /data}]"
# The pod and its container, and the words of the finding.
STUCK = {
    "secret volume": ("volumes: [{name: data, secret: {secretName: word}}]", MOUNT, "no Secret word"),
    "projected volume": ("volumes: [{name: data, projected: {sources: [{configMap: {name: word}}]}}]", MOUNT, "no ConfigMap word"),
    "envFrom": ("", "envFrom: [{configMapRef: {name: word}}]", "no ConfigMap word"),
    "variable": ("", "env: [{name: word, valueFrom: {secretKeyRef: {name: word, key: word}}}]", "no Secret word"),
}  # fmt: skip


def job(pod="", main=""):
    manifest = volcano_job(tasks={"worker": running(SAYS, restartPolicy="Never", **y(pod))})
    main_of(manifest).update(y(main))
    manifest["spec"]["schedulerName"] = "volcano"
    return manifest


def assert_it_completes(api, stored, words):
    reaches(api, stored, lambda it: it["state"]["phase"] == "Completed")
    assert printed(api, "train-worker-0").strip() == words


@pytest.mark.parametrize(("pod", "main", "words"), STUCK.values(), ids=STUCK)
def test_a_job_completes_with_the_object_that_is_chosen(api, pod, main, words):
    api.create(named("Secret", "words") | {"stringData": {"word": "found"}})
    api.create(named("ConfigMap", "words") | {"data": {"word": "found"}})
    stored = api.create(job(pod, main))
    [finding] = diagnosed(api, "vcjob/train", "Missing")["findings"]
    assert f'{words} (did you mean "words"?)' in finding["message"]
    apply_the_fix(api, "vcjob/train", "words")
    assert_it_completes(api, stored, "found")


@pytest.mark.usefixtures("tainted")
def test_a_rayjob_succeeds_with_one_overlay_for_its_cluster_and_its_submitter(api):
    stored = api.create(ray_job(cluster=real_ray(workers=0), entrypoint="echo done"))
    [finding] = diagnosed(api, "rayjob/train", "Taint")["findings"]
    assert finding["roles"] == ["head", "submitter"]
    assert "auxiliary" not in apply_the_fix(api, "rayjob/train")["spec"]
    done = reaches(api, stored, lambda it: it["jobDeploymentStatus"] in ("Complete", "Failed"))
    assert done["status"]["jobStatus"] == "SUCCEEDED"


def test_an_image_that_cannot_be_pulled_lists_the_pull_secrets(api):
    api.kubectl("create", "secret", "docker-registry", "hub", "--docker-username=a", "--docker-password=b")  # fmt: skip
    api.create(job("imagePullSecrets: [{name: hbu}]", "image: 'localhost:1/app:1'"))
    [finding] = diagnosed(api, "vcjob/train", "Image")["findings"]
    assert "the image localhost:1/app:1 can't be pulled: " in finding["message"]
    assert "there is no Secret hbu" in finding["advice"]
    assert [it["cure"] for it in finding["choices"]] == ["pull with the Secret hub"]


BAD = {
    "Image": overlay(pendingPods="Replace", mainContainer={"image": "localhost:1/app:1"}),
    "Configuration": overlay(pendingPods="Replace", mainContainer=y("env: [{name: A, valueFrom: {configMapKeyRef: {name: kube-root-ca.crt, key: a}}}]")),
    "Volume": setting("volumes: [{name: data, hostPath: {path: /none, type: Directory}}]", pendingPods="Replace", mainContainer=y(MOUNT)),
}  # fmt: skip


@pytest.mark.parametrize("cause", BAD)
def test_an_overlay_is_blamed_and_the_job_completes_once_that_is_deleted(api, cause):
    api.label_namespace({"podoverlay.dev/host-access": "allowed"})
    manifest, stored = api.create(BAD[cause]), api.create(job(main="env: [{name: word, value: own}]"))  # fmt: skip
    assert diagnosed(api, "vcjob/train", cause)["findings"][0]["setBy"] == ["patch"]
    assert on_cluster(api, "diagnose", "vcjob/train", "--fix", expect=1).stdout == ""
    eventually(lambda: api.settled(manifest, failingPods=1), 90)
    api.delete(manifest)
    assert_it_completes(api, stored, "own")
