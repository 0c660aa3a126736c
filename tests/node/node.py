"""A control plane with one real node: containerd, the kubelet, kube-proxy and CoreDNS."""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from podoverlay.sandbox.binaries import cache_folder, fetch, kubernetes_binaries
from podoverlay.sandbox.control_plane import ControlPlane
from podoverlay.sandbox.process import Process
from tests.node.confinement import ADDRESS, FIRST_ID, NAME, PODS, SERVICES, confined
from tests.node.images import PAUSE
from tests.support.clusters import KUBERNETES

_DEBIAN_PACKAGES = ("containerd", "runc", "containernetworking-plugins")
_SERVER_FLAGS = (
    "--bind-address=0.0.0.0",
    f"--advertise-address={ADDRESS}",
    "--endpoint-reconciler-type=lease",
    "--kubelet-preferred-address-types=InternalIP",
)
_SOCKET = "/run/containerd/containerd.sock"

_CONTAINERD = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{pause}"
  disable_cgroup = true
  disable_apparmor = true
  disable_hugetlb_controller = true
  restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "{binaries}"
  conf_dir = "{networks}"
"""
_NETWORK = {
    "type": "bridge",
    "bridge": "cni0",
    "isGateway": True,
    "hairpinMode": True,
    "ipam": {"type": "host-local", "subnet": PODS, "routes": [{"dst": SERVICES}]},
}
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": f"unix://{_SOCKET}",
    "featureGates": {"KubeletInUserNamespace": True},
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "clusterDNS": [ADDRESS],
    "clusterDomain": "cluster.local",
    "resolvConf": "",
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "evictionHard": {"memory.available": "50Mi", "nodefs.available": "100Mi"},
    "imageGCHighThresholdPercent": 100,
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
}
_COREFILE = """
cluster.local:53 {{
  bind {address}
  kubernetes cluster.local {{
    kubeconfig {kubeconfig}
    ttl 1
  }}
}}
"""


class Node(ControlPlane):
    """Each of its programs runs inside the confinement."""

    hosts = (*ControlPlane.hosts, ADDRESS, "10.96.0.1")

    def __init__(self, folder, inside):
        super().__init__(folder / "bin", folder / "plane", _SERVER_FLAGS)
        self.folder.mkdir()
        self.inside = inside

    def spawn(self, program, *flags):
        for path in (self.folder, *self.folder.rglob("*")):
            os.chown(path, FIRST_ID, FIRST_ID)
        command = [*self.inside, program, *flags]
        self.processes[program] = Process(command, self.folder / f"{program}.log")
        return self.processes[program]

    def run(self, *command, **options):
        return subprocess.run([*self.inside, *command], check=True, **options)

    def start_node(self, archives):
        networks = self.folder / "networks"
        networks.mkdir()
        plugins = {"cniVersion": "1.0.0", "name": "pods", "plugins": [_NETWORK]}
        (networks / "pods.conflist").write_text(json.dumps(plugins))
        settings = _CONTAINERD.format(pause=PAUSE, binaries=self.binaries, networks=networks)
        containerd = self.spawn("containerd", f"--config={self._file('containerd.toml', settings)}")
        containerd.wait_until(lambda: "successfully booted" in containerd.log.read_text())
        for archive in archives:
            with archive.open("rb") as stream:
                self.run("ctr", "-n", "k8s.io", "images", "import", "-", stdin=stream)

        login = f"--kubeconfig={self.kubeconfig}"
        settings = self._file("kubelet.json", json.dumps(_KUBELET))
        kubelet = self.spawn("kubelet", login, f"--config={settings}", f"--node-ip={ADDRESS}")
        self.spawn(
            *("kube-proxy", login, "--proxy-mode=iptables", f"--cluster-cidr={PODS}"),
            "--conntrack-max-per-core=0",
            "--conntrack-tcp-timeout-established=0",
            "--conntrack-tcp-timeout-close-wait=0",
        )
        corefile = _COREFILE.format(address=ADDRESS, kubeconfig=self.kubeconfig)
        self.spawn("coredns", "-conf", self._file("Corefile", corefile))
        ready = ("wait", f"node/{NAME}", "--for=condition=Ready", "--timeout=5s")
        kubelet.wait_until(lambda: self.run_kubectl(*ready).returncode == 0)

    def _file(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name


@contextmanager
def confined_node(programs):
    """Nothing runs on it yet. `programs` are copied in, as it can't read the caller's home."""
    folders = kubernetes_binaries(KUBERNETES), fetch(["coredns"])
    own = (it for folder in folders for it in folder.glob("*") if it.name.startswith(("kube", "etcd", "coredns")))  # fmt: skip
    with tempfile.TemporaryDirectory(prefix="podoverlay-node-") as name:
        (binaries := Path(name, "bin")).mkdir()
        for program in (*own, *_debian_programs(), *programs):
            shutil.copy(program, binaries)
        with confined(Path(name)) as inside, Node(Path(name), inside) as node:
            yield node


def _debian_programs():
    """Unpacked and not installed, so that no service starts."""
    if not (unpacked := cache_folder() / "_".join(_DEBIAN_PACKAGES)).exists():
        with tempfile.TemporaryDirectory(dir=cache_folder()) as folder:
            subprocess.run(["apt-get", "download", *_DEBIAN_PACKAGES], cwd=folder, check=True)
            for package in Path(folder).glob("*.deb"):
                subprocess.run(["dpkg", "-x", package, Path(folder, "files")], check=True)
            Path(folder, "files").rename(unpacked)
    plugins = (unpacked / "usr/lib/cni" / name for name in ("bridge", "host-local", "loopback"))
    return [*unpacked.glob("usr/*bin/*"), *plugins]
