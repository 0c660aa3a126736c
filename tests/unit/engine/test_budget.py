"""Work is estimated before it is spent. These tests count steps; `make bench` takes times."""

import asyncio
import gc
import random
import threading
from functools import partial

import pytest

from podoverlay import cpu_sharing
from podoverlay.cpu_sharing import Busy, CpuSharing, OutOfTime
from podoverlay.engine.assessment import assess
from podoverlay.engine.create import admit_create
from podoverlay.engine.merging.budget import rank
from podoverlay.limits import MIB
from podoverlay.sizes import go_size, holds_more_values
from tests.support.builders import (
    applied,
    as_workload,
    env,
    overlay,
    pool,
    ray_cluster,
    ray_service,
    template,
    torchx_job,
    volcano_job,
    y,
)
from tests.support.steps import assessed, compiled, context, create, settled


def steps_of(run):
    steps = []
    run(checkpoint=lambda: steps.append(1))
    return len(steps)


def variables(count, value="1", **spec):
    return [env(f"e{n}", f"V{n}", value, **spec) for n in range(count)]


def dangling(count):
    mount = "mainContainer: {{volumeMounts: [{{name: v{0}, mountPath: /{0}}}]}}"
    return [overlay(f"m{n}", **y(mount.format(n))) for n in range(count)]


def carrying(workload, count):
    return create(workload, *variables(count)).obj


RUNS = {
    "a create": lambda n: (create, ray_cluster(), variables(n)),
    "all broken": lambda n: (create, ray_cluster(), dangling(n)),
    "all new": lambda n: (assessed, ray_cluster(), variables(n)),
    "all in place": lambda n: (assessed, carrying(ray_cluster(), n), variables(n)),
    "all edited": lambda n: (assessed, carrying(ray_cluster(), n), variables(n, "2")),
    "all edited and held": lambda n: (assessed, carrying(ray_service(), n), variables(n, "2")),
    "all deleted and held": lambda n: (assessed, carrying(ray_service(), n), []),
    "all dry runs": lambda n: (assessed, carrying(ray_cluster(), n), variables(n, "2", dryRun=True)),
    "all in conflict": lambda n: (assessed, ray_cluster(), [pool(str(k), f"p{k}") for k in range(n)]),
}  # fmt: skip


@pytest.mark.parametrize("run", RUNS)
def test_ten_times_the_overlays_take_about_ten_times_the_steps(run):
    def steps(count):
        engine, workload, overlays = RUNS[run](count)
        return steps_of(lambda **more: engine(workload, *overlays, **more))

    assert steps(120) <= 12 * steps(12)


def many_containers(tasks, containers):
    pod = template(initContainers=[{"name": f"c{n}", "image": "a"} for n in range(containers)])
    return volcano_job(tasks={f"t{n}": pod for n in range(tasks)})


def terms(count, key="k"):
    listed = [{"matchExpressions": [{"key": f"{key}{n}", "operator": "Exists"}]} for n in range(count)]  # fmt: skip
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": listed}}
    return {"affinity": {"nodeAffinity": required}}


def every_task(count, pod):
    return volcano_job(tasks={f"t{n}": pod for n in range(count)})


LONG = [{"name": "P", "value": "x" * 1000}]
REPEATS = {"mainContainer": {"env": [{"name": "P", "value": "$(P)" * 100}]}}
WITH_LONG = {"spec": {"containers": [{"name": "main", "image": "a", "env": LONG}]}}
# The workload, the overlay, what the warning says, and the most steps that it may take.
PAST_THE_LIMITS = {
    "a large patch for many containers": (many_containers(30, 30), {"allContainers": {"args": ["x" * 100_000]}}, "4 MiB", 100),
    "text that Go escapes": (torchx_job(100), {"mainContainer": {"args": ["<" * 3000]}}, "1.5 MiB", 500),
    "many patches for many roles": (every_task(2100, template()), {"roles": [{"names": [f"*-{n}"], "mainContainer": {"tty": True}} for n in range(256)]}, "250,000", 2200),
    "many removals from long lists": (every_task(20, template(tolerations=[{"key": f"k{n}"} for n in range(2000)])), {"remove": [f"spec.tolerations[key=k{n}]" for n in range(256)]}, "4 MiB", 100),
    "affinity that multiplies": (every_task(1000, template(**terms(1))), {"template": {"spec": terms(50, "z")}}, "1.5 MiB", 2000),
    "a variable that repeats itself": (every_task(1000, WITH_LONG), REPEATS, "MiB", 1200),
}  # fmt: skip


@pytest.mark.parametrize("row", PAST_THE_LIMITS)
def test_past_a_limit_the_costly_overlay_is_left_out_and_the_others_apply(row):
    workload, patch, limit, most_steps = PAST_THE_LIMITS[row]
    steps, small = [], overlay("small", roles=[{"names": ["t0", "server-0"], **pool()["spec"]}])
    result = create(workload, overlay(**patch), small, checkpoint=lambda: steps.append(1))
    assert applied(result.obj) == ["small"]
    assert "overlay patch is left out" in result.warnings[0]
    assert limit in result.warnings[0]
    assert len(steps) <= most_steps


def test_a_workload_with_too_many_roles_is_admitted_as_it_is_and_reported():
    job = every_task(5001, template())
    result = create(job, pool())
    assert (result.obj, result.outcomes["patch"][:2]) == (job, ("skipped", "WouldBreak"))
    assert result.warnings == ["overlay patch is left out: the workload has more than 5,000 roles"]


def test_the_search_among_overlays_that_clash_is_bounded_and_spares_the_strongest():
    def pairs(count):
        ports = ({"name": f"p{n // 2}", "containerPort": n + 1} for n in range(count))
        return [overlay(f"o{n:03}", mainContainer={"ports": [it]}) for n, it in enumerate(ports)]

    few, many = (steps_of(partial(create, volcano_job(), *pairs(n))) for n in (100, 400))
    assert many < 6 * few
    assert "o399" in applied(create(volcano_job(), *pairs(400)).obj)
    assert applied(create(volcano_job(), *pairs(20)).obj) == [f"o{n:03}" for n in range(1, 20, 2)]


def test_a_cluster_overlay_gets_its_share_before_a_tenants():
    def filling(name, size, **spec):
        return overlay(name, mode="Default", mainContainer={"command": ["x" * size]}, **spec)

    result = create(torchx_job(100), filling("must", 30_000, cluster=True), filling("own", 20_000))
    assert applied(result.obj) == ["cluster/must"]


def heavy(name, size, **spec):
    return env(name, name.upper(), "x" * size, **spec)


@pytest.mark.parametrize("seed", range(25))
def test_no_overlay_takes_the_room_of_one_of_higher_rank(seed):
    chance, job = random.Random(seed), every_task(20, template())
    overlays = [
        heavy(f"o{n}", chance.choice([10, 9000, 25_000, 40_000, 100_000]), cluster=chance.random() < 0.4, priority=chance.randrange(3), mode=chance.choice(["Default", "Override"]))
        for n in range(8)
    ]  # fmt: skip
    fitting = []
    for each in sorted(overlays, key=lambda it: rank(compiled(it).version), reverse=True):
        if len(applied(create(job, *fitting, each).obj)) > len(fitting):
            fitting.append(each)
    expected = create(job, *fitting).obj
    assert create(job, *overlays).obj == expected
    assert applied(settled(create(job, *overlays[:4]).obj, *overlays)) == applied(expected)


def test_an_overlay_that_could_never_fit_takes_no_weaker_one_along():
    result = create(every_task(20, template()), heavy("z", 100_000, cluster=True), *variables(30))
    assert len(applied(result.obj)) == 30


@pytest.mark.parametrize("mode", ["Default", "Override"])
def test_a_tenants_overlays_yield_at_the_limits_of_one_template_too(mode):
    def noted(name, size, **spec):
        return overlay(name, template={"metadata": {"annotations": {name: "x" * size}}}, **spec)

    own = [noted(f"own{n}", 60_000) for n in range(6)]
    assert "cluster/rule" in applied(create(volcano_job(), noted("rule", 125_000, cluster=True, mode=mode), *own).obj)  # fmt: skip


def test_several_weaker_overlays_that_each_clash_with_a_stronger_one_all_yield():
    def servers(name, *ends, **spec):
        config = {"nameservers": [f"10.0.0.{it}" for it in ends]}
        sidecar = y(f"containers: [{{name: {name}, image: a}}]") if "cluster" not in spec else {}
        return overlay(name, template={"spec": {"dnsConfig": config} | sidecar}, **spec)

    overlays = servers("rule", 9, cluster=True), servers("a", 1, 2, 3), servers("b", 1, 2, 3)
    assert applied(create(volcano_job(), *overlays).obj) == ["cluster/rule"]


def test_a_run_leaves_no_cycles_that_would_keep_a_large_request_in_memory():
    workload, known = as_workload(carrying(ray_cluster(), 2)), context(variables(3, "2"))
    gc.collect()
    gc.disable()
    try:
        admit_create(workload, known), assess(workload, known)
        assert gc.collect() == 0
    finally:
        gc.enable()


def test_sizes_are_gos():
    assert go_size('"a<>&\u2028é"'.encode()) == len(rb'"a\u003c\u003e\u0026\u2028"') + 2


def test_punctuation_in_text_is_not_counted_as_values():
    assert not holds_more_values(b'["' + b'{[,:\\"' * 100 + b'"]', 10)
    assert holds_more_values(b"[" + b"[]," * 10 + b"0]", 10)


def endless(started=None):
    def job(checkpoint):
        while True:
            checkpoint()
            if started and threading.current_thread() is not threading.main_thread():
                started.set()

    return job


def test_an_endless_job_is_stopped(monkeypatch):
    monkeypatch.setattr(cpu_sharing, "CPU_SECONDS", 0.05)
    with pytest.raises(OutOfTime):
        asyncio.run(CpuSharing(1).run("a", 0, endless()))


def test_heavy_jobs_take_turns_in_their_namespace_and_hold_up_no_other(monkeypatch):
    monkeypatch.setattr(cpu_sharing, "CPU_SECONDS", 600)

    async def scene():
        cpu, started = CpuSharing(2), threading.Event()
        heavy = asyncio.create_task(cpu.run("a", 0, endless(started)))
        await asyncio.to_thread(started.wait)
        waiting = asyncio.create_task(cpu.run("a", 60 * MIB, lambda _: "second"))
        assert await cpu.run("b", 0, lambda _: "small") == "small"
        assert await cpu.run("b", 60 * MIB, lambda _: "large") == "large"
        with pytest.raises(Busy):
            await cpu.run("a", 60 * MIB, lambda _: "third")
        assert not waiting.done()
        heavy.cancel()
        assert await waiting == "second"

    asyncio.run(scene())
