import asyncio

from podoverlay.reconciler.queues import AssessmentBacklog
from podoverlay.reconciler.snapshot import WorkloadKey


def key(name, namespace="a"):
    return WorkloadKey("RayCluster", namespace, name)


def log_of(start, during=None):
    """The names assessed, and whatever else is logged, once the backlog is empty."""
    log = []

    async def scenario():
        async def assess(workload):
            if during:
                await during(backlog, workload, log)
            await asyncio.sleep(0)
            log.append(workload.name)

        async with asyncio.timeout(30), asyncio.TaskGroup() as tasks:
            backlog = AssessmentBacklog(assess, tasks)
            start(backlog, log)

    asyncio.run(scenario())
    return log


def test_a_workload_waits_once_and_status_waits_for_all_before_it():
    def start(backlog, log):
        backlog.when_done("a", lambda: log.append("idle"))
        for name in "xyx":
            backlog.add(key(name))
        backlog.when_done("a", lambda: log.append("status"))

    assert log_of(start) == ["idle", "x", "y", "status"]


def test_a_workload_that_never_rests_does_not_hold_up_status():
    def start(backlog, log):
        backlog.add(key("x"))
        backlog.when_done("a", lambda: log.append("status"))

    async def change_it(backlog, workload, log):
        if "status" not in log:
            backlog.add(workload)

    assert log_of(start, change_it) == ["x", "status", "x", "x"]


def test_a_stalled_namespace_holds_up_only_its_own_and_the_cluster_s_overlays():
    released = asyncio.Event()

    def start(backlog, log):
        backlog.add(key("stalled", "a"))
        backlog.add(key("other", "b"))
        backlog.when_done("", lambda: log.append("cluster"))
        backlog.when_done("b", lambda: (log.append("b"), released.set()))

    async def stall(backlog, workload, log):
        if workload.name == "stalled":
            await released.wait()

    assert log_of(start, stall) == ["other", "b", "stalled", "cluster"]


def test_waiting_workloads_cost_no_task_each():
    def start(backlog, log):
        before = len(asyncio.all_tasks())
        for number in range(1000):
            backlog.add(key(str(number)))
        backlog.when_done("a", list)
        log.append(len(asyncio.all_tasks()) - before)

    tasks, *assessed = log_of(start)
    assert (tasks, len(assessed)) == (2, 1000)
