"""A dry-run create of a RayCluster or a pod, with the same rules in podoverlay and in its peers."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from benchmarks import catalogue, peer_programs, policies, rules, work
from benchmarks.contenders import (
    BARE,
    EARLIER,
    GATEKEEPER,
    KYVERNO,
    KYVERNO_CEL,
    NONE,
    NOTHING,
    POLICY,
    RACING,
    STANDBY,
    TITLES,
    start_standbys,
)
from benchmarks.racing import Times, race_creates
from benchmarks.rig import Rig, add_default_account, at_once, ms, print_table
from benchmarks.rival_webhooks import TEN_RULES
from podoverlay.kube.resources import NODES, PRIORITY_CLASSES
from podoverlay.sandbox.control_plane import ControlPlane
from podoverlay.tree import Json
from tests.support.api import eventually

ROUNDS = 500
_WRITERS = {
    POLICY: policies.admission_policies,
    GATEKEEPER: policies.gatekeeper_mutators,
    KYVERNO: policies.kyverno_cluster_policies,
    KYVERNO_CEL: policies.kyverno_mutating_policy,
    **dict.fromkeys((RACING, STANDBY, EARLIER), policies.overlays),
}
_PROGRAMS = {GATEKEEPER: "gatekeeper", KYVERNO: "kyverno", KYVERNO_CEL: "kyverno"}
_PEERS = (POLICY, *_PROGRAMS)


class _Trial(NamedTuple):
    """One set of rules, and who can enforce it."""

    title: str
    rules: list[rules.Rule]
    build: Callable[[int], Json]
    contenders: tuple[str, ...]
    subject: policies.Subject = policies.RAY_CLUSTER


def _for_ten_rules(number: int, build: Callable[[int], Json] = work.ray_cluster) -> Json:
    obj = build(number)
    obj["metadata"]["annotations"] = {TEN_RULES: ""}
    return obj


_TRIALS = (
    _Trial("1 policy", rules.ONE, work.ray_cluster, (BARE, *_PEERS)),
    _Trial("10 policies", rules.TEN, _for_ten_rules, (BARE, *_PEERS)),
    # Gatekeeper can't compute a value, and Kyverno's CEL form takes the same text as the policy.
    _Trial("10 computed", rules.TEN_COMPUTED, work.fleet_cluster, (POLICY, KYVERNO_CEL)),
    _Trial("The same, new inputs", rules.TEN_COMPUTED, work.unseen_cluster, (POLICY, KYVERNO_CEL)),
    _Trial("A pod, 1 policy", rules.for_a_pod(rules.ONE), work.pod, (BARE, *_PEERS), policies.POD),
    _Trial(
        "A pod, 10 policies",
        rules.for_a_pod(rules.TEN),
        partial(_for_ten_rules, build=work.pod),
        (BARE, *_PEERS),
        policies.POD,
    ),
)


# By the title of a trial, the most that we may add, over what the best peer adds.
_TARGETS = {
    "10 policies": 0.5,
    "10 computed": 0.6,
    "The same, new inputs": 0.75,
    "A pod, 10 policies": 0.5,
}


async def run(rig: Rig) -> None:
    plane = rig.installation.plane
    if peer_programs.is_there("gatekeeper"):
        peer_programs.start_gatekeeper(plane, GATEKEEPER)
    if peer_programs.is_there("kyverno"):
        peer_programs.start_kyverno(plane, KYVERNO, KYVERNO_CEL)
    await rig.client.create(PRIORITY_CLASSES.path(), {"metadata": {"name": "training"}, "value": 1})
    await at_once(4, range(work.TEAMS), lambda it: rig.client.create(NODES.path(), work.node(it)))
    standbys = start_standbys(rig.installation)
    for namespace in (RACING, *standbys):
        catalogue.serve_pods(rig, namespace)
    for namespace in (NONE, NOTHING, BARE, *_PEERS, RACING, *standbys):
        await add_default_account(rig, namespace)
    warm, cold = zip(*[await _run_trial(rig, it, [*standbys]) for it in _TRIALS], strict=True)
    _stop_peers(plane)
    for replica in standbys.values():
        replica.kill()
    plane.kubectl("delete", "--raw", f"{NODES.path()}?labelSelector=team")

    _print(warm, Times.over, "Median")
    _print(cold, Times.over, "Median, cold")
    _print(warm, lambda it, _: ms(it.p99), "p99")
    for trial, *both in zip(_TRIALS, warm, cold, strict=True):
        if limit := _TARGETS.get(trial.title):
            what = f"{trial.title}: time added, over the best peer's"
            rig.judge_beside_cold(what, map(_added_over_the_best, both), limit=limit)
        if standbys:
            ratio = both[1][STANDBY].median / both[1][EARLIER].median
            rig.judge(f"{trial.title}, cold: median over the baseline's", ratio, 1)
    over_the_floor = (it[0][RACING].median / it[0][BARE].median for it in (warm, cold))
    rig.judge_beside_cold("1 policy: median over the floor's", over_the_floor, limit=1.1)


async def _run_trial(rig: Rig, trial: _Trial, standbys: list[str]) -> list[dict[str, Times]]:
    """Returns the times for requests that are alike, and for cold ones."""
    plane = rig.installation.plane
    present = [n for n in trial.contenders if n not in _PROGRAMS or _PROGRAMS[n] in plane.processes]
    names = [NONE, NOTHING, *present, *standbys, RACING]
    objects = "\n".join(
        json.dumps(obj)
        for name in _WRITERS
        if name in names
        for obj in _WRITERS[name](trial.rules, name, trial.subject)
    )

    def apply() -> bool:
        done = plane.run_kubectl("apply", "--server-side", "-f", "-", stdin=objects)
        assert not done.returncode, done.stderr
        return True

    # Kyverno checks its policies with a webhook, which takes a while to come up.
    eventually(apply)
    builds = trial.build, lambda number: work.unlike_any(trial.build(number), number)
    results = [await race_creates(rig, names, ROUNDS, build) for build in builds]
    plane.kubectl("delete", "-f", "-", stdin=objects)
    return results


def _stop_peers(plane: ControlPlane) -> None:
    for program in plane.processes.keys() & _PROGRAMS.values():
        plane.processes.pop(program).kill()
    kinds = "mutatingwebhookconfigurations,validatingwebhookconfigurations"
    plane.kubectl("delete", kinds, "--selector=webhook.kyverno.io/managed-by=kyverno")


def _added_over_the_best(times: dict[str, Times]) -> float:
    best = min(times[name].median for name in _PEERS if name in times)
    return (times[RACING].median - times[NONE].median) / (best - times[NONE].median)


def _print(
    results: Sequence[dict[str, Times]], cell: Callable[[Times, Times], str], measure: str
) -> None:
    rows = (
        (TITLES[name], *(cell(it[name], it[NONE]) if name in it else "" for it in results))
        for name in results[0]
    )
    print_table((measure, *(trial.title for trial in _TRIALS)), *rows)
