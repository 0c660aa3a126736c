"""Writes an overlay for a CodeFlare cluster, and says what it will do. Needs `codeflare-sdk`.

The SDK looks for a queue in the cluster of ~/.kube/config. This changes nothing there by itself.

python examples/with_codeflare.py | kubectl apply -f -
"""

import contextlib
import sys

import yaml
from codeflare_sdk import Cluster, ClusterConfiguration

import podoverlay

# The SDK prints as it builds the manifest.
with contextlib.redirect_stdout(sys.stderr):
    configuration = ClusterConfiguration(
        name="finetune",
        namespace="default",
        num_workers=2,
        worker_extended_resource_requests={"nvidia.com/gpu": 1},
    )
    ray_cluster = Cluster(configuration).resource_yaml

placement = podoverlay.overlay(
    "placement",
    namespace="default",
    selector={"names": ["finetune"]},
    roles=[
        {"names": ["head"], "template": {"spec": {"nodeSelector": {"pool": "cpu"}}}},
        {
            "with_resources": ["nvidia.com/gpu"],
            "template": {"spec": {"nodeSelector": {"pool": "gpu"}, "runtimeClassName": "nvidia"}},
        },
    ],
)

for group in podoverlay.explain([placement, ray_cluster])["roles"]:
    for field in group["fields"]:
        print(f"# {', '.join(group['roles'])}: {field['path']} = {field['value']}")
print(yaml.safe_dump(placement, sort_keys=False), end="")
