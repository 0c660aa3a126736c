"""The API server's own Pod Security admission agrees with our table, at both levels."""

import random

import pytest

from podoverlay.names import DEFAULT_KUBERNETES
from podoverlay.sandbox.binaries import kubernetes_binaries
from podoverlay.sandbox.control_plane import ControlPlane
from podoverlay.schema.node import bundled_schema
from podoverlay.schema.pod_security import BASELINE, CONTROLS, RESTRICTED, enforced_level
from podoverlay.tree import ABSENT, with_values
from tests.support.api import Api, Refusal, eventually
from tests.support.builders import y
from tests.support.clusters import KUBERNETES

pytestmark = pytest.mark.skipif(KUBERNETES != DEFAULT_KUBERNETES, reason="levels differ by version")

LOCKED = y("allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}")
POD = {
    "metadata": {"name": "pod"},
    "spec": y("securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}")
    | {key: [{"name": key.lower(), "image": "a", "securityContext": LOCKED}] for key in ("containers", "initContainers")},
}  # fmt: skip

CAPABILITIES = """AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE SETFCAP
SETGID SETPCAP SETUID SYS_CHROOT NET_RAW NET_ADMIN SYS_ADMIN SYS_PTRACE IPC_LOCK CAP_CHOWN chown ALL"""
SYSCTLS = """kernel.shm_rmid_forced kernel/shm_rmid_forced kernel.msgmax net.core.somaxconn
ip_local_port_range ip_local_reserved_ports ip_unprivileged_port_start ping_group_range ip_forward
tcp_syncookies tcp_fin_timeout tcp_rmem tcp_wmem tcp_mem tcp_keepalive_time tcp_keepalive_intvl
tcp_keepalive_probes tcp_max_syn_backlog tcp_slow_start_after_idle tcp_notsent_lowat"""
PROFILES = [ABSENT, y("type: RuntimeDefault"), y("type: Unconfined"), y("type: Localhost, localhostProfile: a")]  # fmt: skip
FLAGS = [ABSENT, True, False]
SELINUX = ("container_t", "container_init_t", "container_kvm_t", "container_engine_t", "spc_t", "")
IN_BOTH = {
    "runAsNonRoot": FLAGS,
    "runAsUser": [0, 1000],
    "runAsGroup": [0],
    "seccompProfile": PROFILES,
    "appArmorProfile": PROFILES,
    "seLinuxOptions": [*({"type": it} for it in SELINUX), {"user": "a"}, {"role": "a"}, {"level": "s0"}],
    "windowsOptions": [{"hostProcess": False}],
}  # fmt: skip
IN_A_CONTAINER = {
    **{f"securityContext.{key}": values for key, values in IN_BOTH.items()},
    "securityContext": [ABSENT, {"privileged": True}, LOCKED | {"privileged": False}],
    "securityContext.allowPrivilegeEscalation": FLAGS,
    "securityContext.procMount": ["Default", "Unmasked"],
    "securityContext.capabilities.add": [[], *([it] for it in CAPABILITIES.split())],
    "securityContext.capabilities.drop": [ABSENT, [], ["CHOWN"], ["all"], ["CHOWN", "ALL"]],
    "ports": [[{"containerPort": 80, "hostPort": it}] for it in (0, 80)],
    **{
        key: [{how: {"port": 80, "host": host}} for how in ("httpGet", "tcpSocket") for host in ("", "10.0.0.1")]
        for key in ("livenessProbe", "readinessProbe", "startupProbe", "lifecycle.postStart", "lifecycle.preStop")
    },
}  # fmt: skip
VOLUMES = y("""
    hostPath: {path: /}, emptyDir: {}, configMap: {name: a}, secret: {secretName: a}, csi: {driver: a},
    persistentVolumeClaim: {claimName: a}, downwardAPI: {}, projected: {}, image: {reference: a},
    nfs: {server: a, path: /}, gitRepo: {repository: a}, flexVolume: {driver: a}, cephfs: {monitors: [a]},
    ephemeral: {volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}
""")
APPARMOR = "container.apparmor.security.beta.kubernetes.io/containers"
SETTINGS = {
    **{("spec", "securityContext", key): values for key, values in IN_BOTH.items()},
    **{("spec", key, 0, *path.split(".")): values for key in ("containers", "initContainers") for path, values in IN_A_CONTAINER.items()},
    **{("spec", key): FLAGS for key in ("hostNetwork", "hostPID", "hostIPC", "hostUsers", "shareProcessNamespace")},
    ("spec", "securityContext", "sysctls"): [[{"name": it if "." in it or "/" in it else f"net.ipv4.{it}", "value": "1"}] for it in SYSCTLS.split()],
    ("spec", "volumes"): [[{"name": "v"}], *([{"name": "v", key: it}] for key, it in VOLUMES.items())],
    ("spec", "nodeSelector"): [{"hostPath": "a", "procMount": "a", "runAsNonRoot": ""}],
    ("metadata", "annotations"): [{APPARMOR: it} for it in ("runtime/default", "localhost/a", "unconfined", "")],
}  # fmt: skip
ON_WINDOWS = [
    y(f"metadata: {{name: pod}}, spec: {{os: {{name: windows}}, containers: [{{name: a, image: a}}], {more}}}")
    for more in ("", "securityContext: {runAsNonRoot: true}", "securityContext: {runAsNonRoot: true, windowsOptions: {hostProcess: true}}, hostNetwork: true")
]  # fmt: skip


def pods():
    """Each setting alone, and then seeded sets of them."""
    settings = [(path, value) for path, values in SETTINGS.items() for value in values]
    # Only such a pod may have another procMount.
    own_users = with_values(POD, [(("spec", "hostUsers"), False)])
    yield from (with_values(own_users, [it]) for it in settings if "securityContext" in it[0])
    chance = random.Random(1)
    yield from (POD, *ON_WINDOWS, *(with_values(POD, [it]) for it in settings))
    for _ in range(300):
        paths = chance.sample(list(SETTINGS), 3)
        pod = POD
        for path in paths:
            pod = with_values(pod, [(path, chance.choice(SETTINGS[path]))])
        yield pod


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    flags = ["--disable-admission-plugins=ServiceAccount", "--feature-gates=ImageVolume=true"]
    with ControlPlane(kubernetes_binaries(), tmp_path_factory.mktemp("levels"), flags) as plane:
        plane.start()
        yield Api(plane.kubeconfig)


def verdict(api, pod):
    try:
        api.try_out({"apiVersion": "v1", "kind": "Pod"} | pod)
    except Refusal as refusal:
        assert refusal.code == 422 or "violates PodSecurity" in refusal.message, refusal
        return "invalid" if refusal.code == 422 else "refused"
    return "admitted"


@pytest.mark.parametrize(("level", "minor"), [(BASELINE, 34), (RESTRICTED, 34), (RESTRICTED, 33)])
def test_kubernetes_agrees_with_every_verdict(api, level, minor):
    enforce = "pod-security.kubernetes.io/enforce"
    labels = {enforce: level, f"{enforce}-version": f"v1.{minor}"}
    metadata = {"name": f"{level}-{minor}", "labels": labels}
    api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    api.namespace, disagreements, used = metadata["name"], [], set()
    eventually(lambda: verdict(api, with_values(POD, [(("spec", "hostPID"), True)])) == "refused")
    for pod in pods():
        if (theirs := verdict(api, pod)) != "invalid":
            ours = list(enforced_level(labels, bundled_schema()).breaches(pod))
            used.update(breach.control for breach in ours)
            if bool(ours) != (theirs == "refused"):
                disagreements.append((theirs, [it[:2] for it in ours], pod))
    assert not disagreements
    assert used == {it for it in CONTROLS if level in (it.level, RESTRICTED) and it.since <= minor}
