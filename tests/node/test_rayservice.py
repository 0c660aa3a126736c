import urllib.request

import pytest

from tests.controllers.pods import unschedulable
from tests.node.loops import meanwhile
from tests.node.workloads import PATIENCE, TOLERATION, reaches, real_ray
from tests.support.api import eventually
from tests.support.builders import env, overlay, y
from tests.support.commands import on_cluster

pytestmark = [pytest.mark.node, pytest.mark.usefixtures("tainted")]

APP = """
import os
from ray import serve

@serve.deployment
def greet(_):
    return os.environ["GREETING"]

app = greet.bind()
"""


def greeter(api):
    api.create(y("apiVersion: v1, kind: ConfigMap, metadata: {name: app}") | {"data": {"greeter.py": APP}})  # fmt: skip
    cluster = real_ray(workers=0)
    head = cluster["headGroupSpec"]["template"]["spec"]
    head["volumes"] = [y("name: app, configMap: {name: app}")]
    head["containers"][0] |= y("env: [{name: PYTHONPATH, value: /app}], volumeMounts: [{name: app, mountPath: /app}]")  # fmt: skip
    applications = "applications: [{name: greeter, import_path: 'greeter:app'}]"
    spec = {"rayClusterConfig": cluster, "serveConfigV2": applications}
    return y("apiVersion: ray.io/v1, kind: RayService, metadata: {name: serve}") | {"spec": spec}


def test_one_that_never_started_serves_an_overlays_value_and_takes_an_edit(api, record_property):
    api.create(env("greeting", "GREETING", "hello"))
    service = api.create(greeter(api))
    [stuck] = unschedulable(api, "ray.io/cluster")
    report = on_cluster(api, "status", "--pods").stdout
    assert stuck["metadata"]["name"] in report
    assert "untolerated taint" in report

    cure = overlay(pendingPods="Replace", template={"spec": {"tolerations": [TOLERATION]}})
    api.kubectl("apply", objects=[cure])
    serving = reaches(api, service, lambda it: it["serviceStatus"] == "Running")
    assert serving["status"]["activeServiceStatus"]["rayClusterName"] == stuck["metadata"]["labels"]["ray.io/cluster"]  # fmt: skip
    address = api.get(y("apiVersion: v1, kind: Service, metadata: {name: serve-serve-svc}"))["spec"]["clusterIP"]  # fmt: skip
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def greeting(_=0):
        with direct.open(f"http://{address}:8000/", timeout=30) as response:
            return response.read().decode()

    def is_reachable():
        try:
            return greeting()
        except OSError:
            return None

    assert eventually(is_reachable) == "hello"
    with meanwhile(greeting) as answers:
        edit = api.apply(env("greeting", "GREETING", "good day"), force="true")
        assert api.settled(edit, held=1)["workloads"][0]["reason"] == "WouldRestart"
        on_cluster(api, "refresh", "rayservice/serve", "--held", "--yes")
        eventually(lambda: answers[-20:] == ["good day"] * 20, PATIENCE)
    assert list(dict.fromkeys(answers)) == ["hello", "good day"]
    record_property("printed", f"hello, then good day, in {len(answers)} requests with no failure")
