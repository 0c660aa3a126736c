"""The chart's alerts, as the real Prometheus evaluates them on the operator's own metrics."""

import json

import pytest
import requests
from prometheus_client import start_http_server

from podoverlay.metrics import Metrics
from podoverlay.sandbox.binaries import fetch
from podoverlay.sandbox.process import Process, free_port
from tests.support.api import eventually
from tools.generate import chart_objects


@pytest.fixture
def firing(tmp_path):
    """Gives the alerts whose condition holds now, and the port that is scraped."""
    scraped, port = free_port(), free_port()
    job = {"job_name": "podoverlay", "static_configs": [{"targets": [f"127.0.0.1:{scraped}"]}]}
    settings = {"global": {"scrape_interval": "200ms"}, "scrape_configs": [job]}
    (tmp_path / "settings.json").write_text(json.dumps(settings))
    command = [fetch(["prometheus"]) / "prometheus", f"--web.listen-address=127.0.0.1:{port}"]
    command += [f"--config.file={tmp_path}/settings.json", f"--storage.tsdb.path={tmp_path}/data"]
    [rules] = [o for o in chart_objects("--set=monitoring.enabled=true") if "Rule" in o["kind"]]
    session = requests.Session()
    session.trust_env = False

    def holds(expression):
        answer = session.get(f"http://127.0.0.1:{port}/api/v1/query", params={"query": expression})
        assert answer.ok, answer.text
        return answer.json()["data"]["result"]

    def alerts():
        every = rules["spec"]["groups"][0]["rules"]
        return {rule["alert"].removeprefix("Podoverlay") for rule in every if holds(rule["expr"])}

    prometheus = Process(command, tmp_path / "prometheus.log")
    yield alerts, scraped
    prometheus.kill()


def test_each_trouble_raises_its_alert(firing):
    alerts, port = firing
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
        (metrics.kind_unreadable.labels("RayJob"), 1, {"KindUnreadable"}),
        (metrics.reconciler_failures, 1, {"KindUnreadable", "ReconcilerFailing"}),
    ]
    with server:
        for metric, rise, expected in steps:
            metric.inc(rise)
            eventually(lambda: alerts() == expected)  # noqa: B023
        server.shutdown()
