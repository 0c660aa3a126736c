import pytest

from tests.support.builders import edited, main_of, overlay, pod_of, template, volcano_job, y
from tests.support.steps import create, undone

OWN = """
nodeSelector: {a.io/b: x, disk: ssd}, affinity: {podAffinity: {}},
tolerations: [{key: spot, operator: Exists}, {key: gpu, value: a}, {key: gpu, value: b}],
securityContext: {supplementalGroups: [1, 2]}, dnsConfig: {searches: [a, b]},
volumes: [{name: v, emptyDir: {medium: Memory}}],
containers: [
  {name: main, image: a, env: [{name: A}, {name: DEBUG}, {name: Z}], ports: [{containerPort: 80}],
   envFrom: [{secretRef: {name: s}}], livenessProbe: {exec: {command: [a]}}},
  {name: side, image: s, livenessProbe: {exec: {command: [a]}}}]
"""


def drop(*location):
    def change(pod):
        for step in location[:-1]:
            pod = pod[step]
        del pod[location[-1]]

    return change


ROWS = {
    "spec.affinity": [drop("affinity")],
    'spec.nodeSelector["a.io/b"]': [drop("nodeSelector", "a.io/b")],
    "spec.nodeSelector.disk": [drop("nodeSelector", "disk")],
    "spec.tolerations[key=gpu]": [drop("tolerations", 2), drop("tolerations", 1)],
    'spec.tolerations[key=gpu, value="b", operator=Equal]': [drop("tolerations", 2)],
    "spec.securityContext.supplementalGroups[1]": [
        drop("securityContext", "supplementalGroups", 0)
    ],
    'spec.dnsConfig.searches["b"]': [drop("dnsConfig", "searches", 1)],
    "spec.volumes[name=v].emptyDir.medium": [drop("volumes", 0, "emptyDir", "medium")],
    "spec.containers[name=side]": [drop("containers", 1)],
    "mainContainer.env[name=DEBUG]": [drop("containers", 0, "env", 1)],
    "mainContainer.ports[containerPort=80]": [drop("containers", 0, "ports")],
    "mainContainer.envFrom[secretRef.name=s]": [drop("containers", 0, "envFrom")],
    'mainContainer.envFrom[{"secretRef":{"name":"s"}}]': [drop("containers", 0, "envFrom")],
    "allContainers.livenessProbe": [drop("containers", n, "livenessProbe") for n in (0, 1)],
    'metadata.annotations["a/b"]': [],
    "spec.hostAliases[ip=none].hostnames": [],
}


def workload():
    return volcano_job(tasks={"a": template(**y(OWN))})


@pytest.mark.parametrize("path", ROWS)
def test_a_path_is_taken_out_and_comes_back(path):
    expected = y(OWN)
    for change in ROWS[path]:
        change(expected)
    merged = create(workload(), overlay(remove=[path])).obj
    assert pod_of(merged) == expected
    assert undone(merged) == workload()


def test_the_main_container_stays_under_any_name():
    result = create(workload(), overlay(remove=["spec.containers[name=main]"]))
    assert result.obj["spec"] == workload()["spec"]
    assert "main container" in result.warnings[0]


def test_remove_and_set_replace_and_the_order_comes_back():
    patch = overlay(
        remove=["mainContainer.env[name=A]"], mainContainer=y("env: [{name: A, value: z}]")
    )
    merged = create(workload(), patch).obj
    assert [entry["name"] for entry in main_of(merged)["env"]] == ["DEBUG", "Z", "A"]
    assert undone(merged) == workload()


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        ("N A Z", "N A DEBUG Z"),
        ("N M Z", "N M DEBUG Z"),
        ("Z A", "Z A DEBUG"),
        ("Z DEBUG", "Z DEBUG"),
    ],
)
def test_a_removed_entry_returns_among_its_neighbours(now, expected):
    merged = create(workload(), overlay(remove=["mainContainer.env[name=DEBUG]"])).obj
    changed = edited(merged, lambda o: main_of(o).update(env=[{"name": n} for n in now.split()]))
    assert [entry["name"] for entry in main_of(undone(changed))["env"]] == expected.split()
