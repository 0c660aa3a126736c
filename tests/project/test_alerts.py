"""The chart's alerts and dashboard, as the real Prometheus evaluates them on our own metrics."""

import json
import re

import pytest
import requests
from prometheus_client import start_http_server

from podoverlay.metrics import Metrics
from podoverlay.sandbox.binaries import fetch
from podoverlay.sandbox.process import Process, free_port
from tests.support.api import eventually
from tools.generate import chart_objects


@pytest.fixture
def prometheus(tmp_path):
    """Gives a function that asks it a query, and the port that it scrapes."""
    scraped, port = free_port(), free_port()
    job = {"job_name": "podoverlay", "static_configs": [{"targets": [f"127.0.0.1:{scraped}"]}]}
    settings = {"global": {"scrape_interval": "200ms"}, "scrape_configs": [job]}
    (tmp_path / "settings.json").write_text(json.dumps(settings))
    command = [fetch(["prometheus"]) / "prometheus", f"--web.listen-address=127.0.0.1:{port}"]
    command += [f"--config.file={tmp_path}/settings.json", f"--storage.tsdb.path={tmp_path}/data"]
    session = requests.Session()
    session.trust_env = False

    def ask(expression):
        answer = session.get(f"http://127.0.0.1:{port}/api/v1/query", params={"query": expression})
        assert answer.ok, answer.text
        return answer.json()["data"]["result"]

    process = Process(command, tmp_path / "prometheus.log")
    yield ask, scraped
    process.kill()


def shipped(kind):
    [obj] = [it for it in chart_objects("--set=monitoring.enabled=true") if it["kind"] == kind]
    return obj


def test_each_trouble_raises_its_alert(prometheus):
    (ask, port), rules = prometheus, shipped("PrometheusRule")["spec"]["groups"][0]["rules"]

    def alerts():
        return {rule["alert"].removeprefix("Podoverlay") for rule in rules if ask(rule["expr"])}

    eventually(lambda: alerts() == {"Down"})

    metrics = Metrics()
    metrics.certificate_expiry.set(2**40)
    server, _ = start_http_server(port, "127.0.0.1", metrics.registry)
    steps = [
        (metrics.ready, 0, {"Down", "NoLeader"}),
        (metrics.ready, 1, {"NoLeader"}),
        (metrics.leader, 1, {"NotReconciling"}),
        (metrics.reconciling, 1, set()),
        (metrics.stuck_pods, 2, {"StuckPods"}),
        (metrics.stuck_pods, -2, set()),
        (metrics.degraded.labels("ml", "gpu"), 1, {"OverlayDegraded"}),
        (metrics.degraded.labels("ml", "gpu"), -1, set()),
        (metrics.kind_unreadable.labels("RayJob"), 1, {"KindUnreadable"}),
        (metrics.reconciler_failures, 1, {"KindUnreadable", "ReconcilerFailing"}),
    ]
    with server:
        for metric, rise, expected in steps:
            metric.inc(rise)
            eventually(lambda: alerts() == expected)  # noqa: B023
        server.shutdown()


def test_each_query_of_the_dashboard_gives_numbers_with_the_labels_of_its_legend(prometheus):
    (ask, port), holder, metrics = prometheus, shipped("ConfigMap"), Metrics()
    assert holder["metadata"]["labels"]["grafana_dashboard"] == "1"
    panels = json.loads(holder["data"]["podoverlay.json"])["panels"]
    for gauge in (metrics.ready, metrics.certificate_expiry, metrics.overlays.labels("stalled")):
        gauge.set(1)
    for gauge, number in ((metrics.failing_pods, 3), (metrics.degraded, 1)):
        gauge.labels("ml", "gpu").set(number)
    metrics.workloads.labels("held").set(2)

    def shown():
        metrics.observe_admission("mutate", "patched", 0.002)
        metrics.reconciles.labels("moved").inc()
        metrics.pod_replacements.labels("replaced").inc()
        values = {}
        for panel in panels:
            for target in panel["targets"]:
                series = ask(target["expr"].replace("$__rate_interval", "1m"))
                assert series and "NaN" not in str(series), target
                assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) == series[0]["metric"].keys()  # fmt: skip
                values[panel["title"]] = series[0]["value"][1]
        return values

    server, _ = start_http_server(port, "127.0.0.1", metrics.registry)
    with server:
        values = eventually(shown)
        server.shutdown()
    expected = {"Degraded overlays": "1", "Failing pods by overlay": "3", "Held workloads": "2"}
    assert expected.items() <= values.items()
