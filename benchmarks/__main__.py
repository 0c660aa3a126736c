"""Runs the benchmarks that are named, or all of them, and prints Markdown tables."""

import os
import platform
import sys
import tempfile
from functools import partial
from pathlib import Path

import uvloop

from benchmarks import (
    catalogue,
    commands,
    computed,
    contenders,
    first_call,
    heavy,
    large_jobs,
    latency,
    memory,
    nodes,
    peers,
    pods,
    profile,
    reapply,
    rollout,
    scaling,
    start_up,
    status_lag,
    work,
)
from benchmarks.rig import Rig, print_table, start_replica
from podoverlay.errors import suggest
from podoverlay.kube.client import Client
from podoverlay.kube.credentials import load_credentials
from podoverlay.sandbox.installation import Installation
from tests.support.clusters import KUBERNETES, installed, upstream_crds

BENCHMARKS = {
    "idle": catalogue.run_idle,
    "start-up": start_up.run,
    "catalogue": catalogue.run,
    "peers": peers.run,
    "reapply": reapply.run,
    "latency": latency.run,
    "first-call": first_call.run,
    "computed": computed.run,
    "profile": profile.run,
    "large-jobs": large_jobs.run,
    "scaling": scaling.run,
    "heavy": heavy.run,
    "nodes": nodes.run,
    "commands": commands.run,
    "status-lag": status_lag.run,
    "rollout": rollout.run,
    "memory": memory.run,
    "pods": pods.run,
}
WITH_THE_CATALOGUE = ("idle", "start-up", "catalogue")


async def measure(installation: Installation, names: list[str]) -> None:
    plane = installation.plane
    catalogue.install(installation)
    # Neither has a part in admission, and they would only take CPU time from those that do.
    for name in ("kube-scheduler", "kube-controller-manager"):
        plane.processes.pop(name).kill()
    contenders.set_up(installation)
    async with Client(partial(load_credentials, str(plane.kubeconfig))) as client:
        rig = Rig(installation, client, start_replica(installation))
        for namespace in (contenders.OURS, contenders.CROWDED, contenders.FLEET):
            await rig.create(namespace, work.overlay("main"))
            await rig.settled(namespace, "main", applied=0)
        catalogue.wait_until_served(rig)
        for name in names:
            if name not in WITH_THE_CATALOGUE:
                await catalogue.turn_off(rig)
            await BENCHMARKS[name](rig)
        print_table(("Measure", "Result", "Target", ""), *rig.verdicts)


def main() -> None:
    for name in set(sys.argv[1:]) - BENCHMARKS.keys():
        sys.exit(f"there is no benchmark {name}; {suggest(name, BENCHMARKS)}")
    crds = upstream_crds()
    print(f"Kubernetes {KUBERNETES} with the {'upstream' if crds else 'stand-in'} CRDs,", end=" ")
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores\n", flush=True)
    with (
        tempfile.TemporaryDirectory() as folder,
        installed(Path(folder), crds, contenders.POLICY_FLAGS) as installation,
    ):
        uvloop.run(measure(installation, [n for n in BENCHMARKS if n in (sys.argv[1:] or [n])]))


main()
