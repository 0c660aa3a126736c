"""A dry-run create of a RayCluster or a pod, with the same rules in podoverlay and in its peers."""

import json
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from benchmarks import catalogue, peer_programs, policies, rules, work
from benchmarks.contenders import (
    BARE,
    GATEKEEPER,
    KYVERNO,
    KYVERNO_CEL,
    NONE,
    NOTHING,
    POLICY,
    RACING,
    TITLES,
)
from benchmarks.racing import Times, race_creates
from benchmarks.rig import Rig, add_default_account, ms, print_table
from benchmarks.rival_webhooks import TEN_RULES
from podoverlay.kube.resources import PRIORITY_CLASSES
from podoverlay.sandbox.control_plane import ControlPlane
from podoverlay.tree import Json
from tests.support.api import eventually

_WRITERS = {
    POLICY: policies.admission_policies,
    GATEKEEPER: policies.gatekeeper_mutators,
    KYVERNO: policies.kyverno_cluster_policies,
    KYVERNO_CEL: policies.kyverno_mutating_policy,
    RACING: policies.overlays,
}
_PROGRAMS = {GATEKEEPER: "gatekeeper", KYVERNO: "kyverno", KYVERNO_CEL: "kyverno"}
_PEERS = (POLICY, *_PROGRAMS)


class _Trial(NamedTuple):
    """One set of rules, and who can enforce it."""

    title: str
    rules: list[rules.Rule]
    build: Callable[[int], Json]
    contenders: tuple[str, ...]
    rounds: int
    subject: policies.Subject = policies.RAY_CLUSTER


def _for_ten_rules(number: int, build: Callable[[int], Json] = work.ray_cluster) -> Json:
    obj = build(number)
    obj["metadata"]["annotations"] = {TEN_RULES: ""}
    return obj


_TRIALS = (
    _Trial("1 policy", rules.ONE, work.ray_cluster, (BARE, *_PEERS), 1000),
    _Trial("10 policies", rules.TEN, _for_ten_rules, (BARE, *_PEERS), 500),
    # Gatekeeper can't compute a value, and Kyverno's CEL form takes the same text as the policy.
    _Trial("10 computed", rules.TEN_COMPUTED, work.fleet_cluster, (POLICY, KYVERNO_CEL), 500),
    _Trial(
        "The same, new inputs", rules.TEN_COMPUTED, work.unseen_cluster, (POLICY, KYVERNO_CEL), 500
    ),
    _Trial(
        "A pod, 1 policy", rules.for_a_pod(rules.ONE), work.pod, (BARE, *_PEERS), 500, policies.POD
    ),
    _Trial(
        "A pod, 10 policies",
        rules.for_a_pod(rules.TEN),
        partial(_for_ten_rules, build=work.pod),
        (BARE, *_PEERS),
        500,
        policies.POD,
    ),
)


async def run(rig: Rig) -> None:
    plane = rig.installation.plane
    if peer_programs.is_there("gatekeeper"):
        peer_programs.start_gatekeeper(plane, GATEKEEPER)
    if peer_programs.is_there("kyverno"):
        peer_programs.start_kyverno(plane, KYVERNO, KYVERNO_CEL)
    await rig.client.create(PRIORITY_CLASSES.path(), {"metadata": {"name": "training"}, "value": 1})
    catalogue.serve_pods(rig, RACING)
    for namespace in (NONE, NOTHING, BARE, *_PEERS, RACING):
        await add_default_account(rig, namespace)
    results = [await _run_trial(rig, trial) for trial in _TRIALS]
    _stop_peers(plane)

    _print(results, Times.over, "Median")
    _print(results, lambda it, _: ms(it.p99), "p99")
    one, ten, computed, unseen, _, ten_on_a_pod = results
    rig.judge("One overlay, over MAP's median", one[RACING].median / one[POLICY].median, 1.1)
    rig.judge("One overlay, over MAP's p99", one[RACING].p99 / one[POLICY].p99, 1.3)
    rig.judge("Ten overlays, over the best peer's median", _over_the_best(ten), 0.55)
    rig.judge("Ten computed overlays, over the best peer's median", _over_the_best(computed), 0.7)
    rig.judge("The same, where no input was seen before", _over_the_best(unseen), 0.7)
    rig.judge(
        "Ten overlays on a pod, over the best peer's median", _over_the_best(ten_on_a_pod), 0.55
    )


async def _run_trial(rig: Rig, trial: _Trial) -> dict[str, Times]:
    plane = rig.installation.plane
    present = [n for n in trial.contenders if n not in _PROGRAMS or _PROGRAMS[n] in plane.processes]
    names = [NONE, NOTHING, *present, RACING]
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
    results = await race_creates(rig, names, trial.rounds, trial.build)
    plane.kubectl("delete", "-f", "-", stdin=objects)
    return results


def _stop_peers(plane: ControlPlane) -> None:
    for program in plane.processes.keys() & _PROGRAMS.values():
        plane.processes.pop(program).kill()
    kinds = "mutatingwebhookconfigurations,validatingwebhookconfigurations"
    plane.kubectl("delete", kinds, "--selector=webhook.kyverno.io/managed-by=kyverno")


def _over_the_best(times: dict[str, Times]) -> float:
    return times[RACING].median / min(times[name].median for name in _PEERS if name in times)


def _print(
    results: list[dict[str, Times]], cell: Callable[[Times, Times], str], measure: str
) -> None:
    rows = (
        (TITLES[name], *(cell(it[name], it[NONE]) if name in it else "" for it in results))
        for name in results[0]
    )
    print_table((measure, *(trial.title for trial in _TRIALS)), *rows)
