"""The Lease, the resync and the gate, each by itself against the API server."""

import asyncio
from functools import partial

from aiohttp.test_utils import make_mocked_request

from podoverlay.kube.client import Client
from podoverlay.kube.credentials import load_credentials
from podoverlay.kube.lease import Lease
from podoverlay.metrics import Metrics
from podoverlay.reconciler.kinds import resync
from podoverlay.reconciler.snapshot import take_snapshot
from podoverlay.reconciler.workload_index import IndexedWorkload, WorkloadIndex
from podoverlay.webhook.callers import CallerGate
from tests.support.builders import KINDS, as_workload, ray_cluster, y

LEASE = y("apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: test}")


def with_client(api, scene):
    async def run():
        async with Client(partial(load_credentials, api.kubeconfig)) as client, asyncio.timeout(60):
            await scene(client)

    asyncio.run(run())


async def until(check):
    while not check():
        await asyncio.sleep(0.02)


def leases(client, api):
    return [Lease(client, api.namespace, "test", name, seconds=2) for name in ("a", "b")]


def test_a_lease_is_kept_while_it_is_renewed_and_handed_over_on_release(api):
    async def scene(client):
        first, second = leases(client, api)
        await first.acquire()
        holding, waiting = asyncio.create_task(first.hold()), asyncio.create_task(second.acquire())
        renewals = set()
        # Seven renewals outlast the Lease's two seconds.
        await until(lambda: renewals.add(api.get(LEASE)["spec"]["renewTime"]) or len(renewals) > 7)
        assert (holding.done(), waiting.done()) == (False, False)
        holding.cancel()
        await first.release()
        await waiting

    with_client(api, scene)
    spec = api.get(LEASE)["spec"]
    assert (spec["holderIdentity"], spec["leaseTransitions"]) == ("b", 1)


def test_a_lease_that_is_not_renewed_is_taken_and_its_holder_knows(api):
    async def scene(client):
        first, second = leases(client, api)
        await first.acquire()
        await second.acquire()
        await first.hold()
        await first.release()

    with_client(api, scene)
    assert api.get(LEASE)["spec"]["holderIdentity"] == "b"


def test_a_holder_steps_down_when_another_has_written_itself_in(api):
    async def scene(client):
        first, _ = leases(client, api)
        await first.acquire()
        api.patch(LEASE, {"spec": {"holderIdentity": "other", "leaseDurationSeconds": 600}})
        await first.hold()

    with_client(api, scene)
    assert api.get(LEASE)["spec"]["holderIdentity"] == "other"


def test_a_resync_forgets_what_is_gone_and_waits_for_what_the_watch_has_yet_to_bring(
    api, monkeypatch
):
    monkeypatch.setattr(resync, "_PAUSE_SECONDS", 0.1)
    monkeypatch.setattr(resync, "_STUCK_SECONDS", 0.3)
    gone, late = (api.create(ray_cluster(name)) for name in ("gone", "late"))
    api.delete(gone)
    index, restarts = WorkloadIndex(KINDS), []
    everywhere = api.send("GET", KINDS["RayCluster"].resource.path())["items"]
    for obj in (gone, *(it for it in everywhere if it["metadata"]["uid"] != late["metadata"]["uid"])):  # fmt: skip
        index.add(IndexedWorkload(take_snapshot(as_workload(obj)), is_new=False))

    async def scene(client):
        check = resync.WorkloadResync(
            KINDS["RayCluster"], client, index, index.remove, lambda: restarts.append(1), 60
        )
        running = asyncio.create_task(check.run())
        await until(lambda: restarts)
        assert (list(index.entries(api.namespace)), check.complete.is_set()) == ([], False)

        def watch_catches_up():
            for obj in api.send("GET", KINDS["RayCluster"].resource.path())["items"]:
                snapshot = take_snapshot(as_workload(obj))
                index.add(IndexedWorkload(snapshot, is_new=False))
                check.saw(snapshot.key, snapshot.version, from_list=False)
            return check.complete.is_set()

        await until(watch_catches_up)
        running.cancel()

    with_client(api, scene)


def test_a_gate_that_is_stopped_looks_no_caller_up_again(api):
    async def scene(client):
        gate, before = CallerGate(client, (), Metrics()), asyncio.all_tasks()
        request = make_mocked_request("POST", "/mutate").clone(remote="127.0.26.1")
        assert await gate.refusal(request, "webhook") is None
        [rechecks] = asyncio.all_tasks() - before
        gate.stop()
        await asyncio.wait([rechecks])
        assert rechecks.cancelled()

    with_client(api, scene)
