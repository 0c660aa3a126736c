"""A control plane with nodes, workload CRDs and the operator in it."""

import signal
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from podoverlay.kinds.registry import builtin_kinds
from podoverlay.names import OPERATOR_NAMESPACE, operator_account
from podoverlay.sandbox.binaries import kubernetes_binaries
from podoverlay.sandbox.control_plane import ControlPlane
from podoverlay.sandbox.installation import Installation, install_crds
from podoverlay.sandbox.stand_in_crds import stand_in_crds
from podoverlay.sandbox.stand_ins import running_stand_ins, volcano_stand_in
from podoverlay.schema.node import bundled_schema
from podoverlay.tree import Json

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def prepare_cluster(plane: ControlPlane, crds: Sequence[Json] | None = None) -> Installation:
    """Returns an installation of everything but the operator's process."""
    plane.start()
    plane.create(sandbox_nodes())
    install_crds(plane, stand_in_crds(builtin_kinds(), bundled_schema()) if crds is None else crds)
    # The garbage collector would learn of later kinds only after half a minute.
    plane.start_controllers()
    return Installation(plane)


@contextmanager
def running_sandbox(
    version: str, crds: Sequence[Json] | None, say: Callable[[str], None], with_pods: bool
) -> Iterator[ControlPlane]:
    """Any signal that asks us to end raises KeyboardInterrupt, once."""

    def interrupt(*_: object) -> None:
        for number in _ENDING_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in _ENDING_SIGNALS:
        signal.signal(number, interrupt)
    binaries = kubernetes_binaries(version)
    with (
        tempfile.TemporaryDirectory(prefix="podoverlay-") as folder,
        ControlPlane(binaries, Path(folder)) as plane,
    ):
        say(f"Starting Kubernetes {version} and the operator on loopback ...")
        installation = prepare_cluster(plane, crds)
        kinds = builtin_kinds()
        if crds is None:
            plane.create(
                volcano_stand_in(kinds["VolcanoJob"], operator_account(OPERATOR_NAMESPACE))
            )
        installation.start_replica().wait_ready()
        installation.wait_until_called()
        # Pods are refused until the controller manager has made this.
        plane.wait_until(lambda: plane.run_kubectl("get", "serviceaccount/default").returncode == 0)
        with running_stand_ins(plane.kubeconfig, kinds) if with_pods else nullcontext():
            yield plane


_GPU = "nvidia.com/gpu"


def sandbox_nodes() -> list[Json]:
    return [_node(pool, number) for pool in ("cpu", "gpu") for number in (1, 2)]


def _node(pool: str, number: int) -> Json:
    name = f"{pool}-{number}"
    labels = {"pool": pool, "kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}
    capacity = {"cpu": "64", "memory": "512Gi", "ephemeral-storage": "1Ti", "pods": "250"}
    taints = []
    if pool == "gpu":
        labels[f"{_GPU}.present"], capacity[_GPU] = "true", "8"
        taints.append({"key": _GPU, "value": "present", "effect": "NoSchedule"})
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": taints},
        "status": {
            "capacity": capacity,
            "allocatable": capacity,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }
