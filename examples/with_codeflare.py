"""Creates a CodeFlare cluster whose head and workers have tolerations. Needs `codeflare-sdk`.

The cluster carries its own patch, so its author needs no right to overlays. The namespace needs the
label podoverlay.dev/inline-patches=enabled. This creates a RayCluster with your kubeconfig.

python examples/with_codeflare.py
"""

from codeflare_sdk import Cluster, ClusterConfiguration

import podoverlay


def tolerating(role: str, taint: str) -> dict[str, object]:
    toleration = {"key": taint, "operator": "Exists", "effect": "NoSchedule"}
    return {"names": [role], "template": {"spec": {"tolerations": [toleration]}}}


configuration = ClusterConfiguration(
    name="finetune",
    namespace="default",
    num_workers=2,
    worker_extended_resource_requests={"nvidia.com/gpu": 1},
    annotations=podoverlay.annotations(
        roles=[tolerating("head", "on-demand"), tolerating("worker", "nvidia.com/gpu")]
    ),
)
# The SDK then waits this long for the cluster's certificates.
Cluster(configuration).apply(timeout=10)
