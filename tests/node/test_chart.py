"""The chart's own pods: installing, upgrading and uninstalling."""

import json

import pytest

from tests.node.chart import (
    CURRENT,
    RELEASE,
    doctor,
    documented,
    helm_install,
    helm_uninstall,
    rolled_out,
)
from tests.node.confinement import ADDRESS
from tests.node.loops import meanwhile
from tests.node.workloads import inside, printed, running
from tests.support.api import Api, eventually
from tests.support.builders import (
    GPU_TOLERATION,
    ROOT,
    applied,
    env,
    meaning,
    overlay,
    pool,
    pool_of,
    ray_cluster,
    ray_job,
    y,
)
from tests.support.callers import review
from tests.support.commands import in_a_shell, on_cluster

pytestmark = pytest.mark.node


@pytest.fixture
def admin(cluster):
    client = Api(cluster.kubeconfig, "podoverlay-system")
    yield client
    helm_uninstall(client)


def findings(admin, expect=0):
    return {it["check"]: it for it in json.loads(doctor(admin, "-o", "json", expect=expect).stdout)["findings"]}  # fmt: skip


def test_doctor_finds_no_fault_from_the_first_moment_and_an_uninstall_leaves_no_lease(admin):
    helm_install(admin, "--wait=hookOnly")
    assert "still starting" in findings(admin)["replicas"]["message"]
    eventually(lambda: "unchecked" not in {it["result"] for it in findings(admin).values()}, 120)
    assert inside(admin, "deployment/podoverlay", "id -u; id -G").split() == ["65532", "65532"]
    assert admin.list("coordination.k8s.io/v1", "Lease")
    helm_uninstall(admin)
    eventually(lambda: not admin.list("coordination.k8s.io/v1", "Lease"))


def test_doctor_names_an_image_that_is_not_there(admin):
    helm_install(admin, "--wait=hookOnly --set image.pullPolicy=Never", tag="missing")
    eventually(lambda: "is not present" in findings(admin, None)["replicas"]["message"])
    found = findings(admin, expect=1)
    assert "Delete" not in found["certificate"]["cure"]


def test_it_serves_on_other_ports_on_the_hosts_network_from_another_namespace(api, admin):
    admin.namespace = "platform"
    ports = "settings.webhook-port=10260,settings.http-port=10261"
    helm_install(admin, f"--set hostNetwork=true,replicas=1,{ports}")
    assert [pod["status"]["podIP"] for pod in admin.list("v1", "Pod")] == [ADDRESS]
    eventually(lambda: api.create(pool(cluster=True)))
    assert pool_of(api.create(ray_cluster(suspend=True))) == "gpu"
    assert not applied(admin.create(ray_cluster(suspend=True)))
    assert (
        "is excluded from all overlays" in on_cluster(admin, "explain", "raycluster/train").stdout
    )
    admin.delete(ray_cluster())


def test_status_gives_the_kubelets_word_on_a_pod_that_it_cannot_make(api, admin):
    helm_install(admin)
    head = running(volumes=[y("name: key, secret: {secretName: absent}")])
    head["spec"]["containers"][0]["volumeMounts"] = [y("name: key, mountPath: /key")]
    eventually(lambda: api.create(ray_cluster(head=head, workers={})))
    eventually(lambda: 'secret "absent" not found' in " ".join(on_cluster(api, "status", "--pods").stdout.split()))  # fmt: skip


def test_an_upgrade_from_the_last_release_fails_no_create_and_changes_no_template(api, admin, release, record_property):  # fmt: skip
    if not release:
        pytest.skip(f"this clone lacks the commit {RELEASE}")
    helm_install(admin, checkout=release, tag=RELEASE)
    tolerant = overlay("tolerant", template={"spec": {"tolerations": [GPU_TOLERATION]}})
    overlays = [eventually(lambda: api.create(it)) for it in (pool(), env("env"), tolerant)]  # noqa: B023
    first = api.create(ray_job(entrypoint="true", suspend=True, shutdownAfterJobFinishes=True))
    api.settled(tolerant, applied=1)
    old_pods = {pod["metadata"]["uid"] for pod in admin.list("v1", "Pod")}

    command = documented("docs/install.md", "helm upgrade").replace("podoverlay-*.tgz", f"{ROOT}/manifests/chart")  # fmt: skip
    creator = Api(api.kubeconfig, api.namespace)
    with meanwhile(lambda n: creator.create(ray_cluster(f"c{n}", suspend=True))) as created:
        eventually(lambda: created)
        in_a_shell(admin, f"{command} --set image.tag={CURRENT}")
        rolled_out(admin)
        eventually(lambda: old_pods.isdisjoint(it["metadata"]["uid"] for it in admin.list("v1", "Pod")))  # fmt: skip
    for each in overlays:
        api.settled(each, matched=len(created) + 1, applied=len(created) + 1)
    eventually(lambda: doctor(admin, expect=None).returncode == 0)
    for before in (first, *created):
        now = api.get(before)
        assert applied(before) == ["env", "patch", "tolerant"]
        assert meaning(now) == meaning(before)
        assert applied(now) == applied(before)
    helm_uninstall(admin)
    eventually(lambda: not admin.list("coordination.k8s.io/v1", "Lease"))
    record_property("printed", f"{len(created)} creates during the upgrade, and none failed")


# Asks the webhook ten times a second, and prints each new status with the seconds since its start.
KNOCKS = """
import http.client, ssl, sys, time
began, last = time.monotonic(), None
while time.monotonic() < began + 120:
    webhook = http.client.HTTPSConnection(sys.argv[1], context=ssl._create_unverified_context())
    webhook.request("POST", "/mutate", sys.argv[2])
    if (status := webhook.getresponse().status) != last:
        print(status, round(time.monotonic() - began, 1), flush=True)
    last = status
    time.sleep(0.1)
"""


def test_a_tenants_pod_is_refused_by_the_webhooks_port_while_creates_go_on(api, admin, record_property):  # fmt: skip
    helm_install(admin, "--set replicas=1")
    eventually(lambda: api.create(pool()))
    service = admin.get(y("apiVersion: v1, kind: Service, metadata: {name: podoverlay}"))
    body = json.dumps(review(ray_cluster(), api.namespace))
    knocks = running(["python", "-c", KNOCKS, service["spec"]["clusterIP"], body])
    creator = Api(api.kubeconfig, api.namespace)
    with meanwhile(lambda _: pool_of(creator.try_out(ray_cluster()))) as created:
        for name in ("first", "second", "third"):
            eventually(lambda: api.create(y(f"apiVersion: v1, kind: Pod, metadata: {{name: {name}}}") | knocks))  # noqa: B023  # fmt: skip
            seen = eventually(lambda: "403" in (log := api.kubectl("logs", name, check=False).stdout) and log, 120)  # noqa: B023  # fmt: skip
            record_property("printed", f"status and seconds since the start: {seen.split()}")
    assert set(created) == {"gpu"}
    assert printed(api, "first").split()[-2] == "403"
    assert findings(admin)["admission"]["result"] == "warning"
