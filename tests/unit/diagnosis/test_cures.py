"""Which cure `diagnose --fix` takes by itself, and which it leaves to the user."""

import pytest

from podoverlay.diagnosis.findings import Finding, is_a_typo_of
from podoverlay.diagnosis.node_cures import node_cures
from podoverlay.scheduling.needs import needs_of
from tests.support.builders import as_workload, edited, one_task, overlay, pod_of
from tests.support.steps import create
from tests.support.surroundings import Given, node


def finding_for(job, surroundings):
    role = as_workload(job).targets["trainer"]
    cures = node_cures(needs_of(pod_of(job)), role, surroundings.nodes())
    return Finding("", "", cures=tuple(cures))


@pytest.mark.parametrize(
    ("word", "right", "expected"),
    [
        *((word, "trainer", True) for word in ("trainr", "traiiner", "trianer", "Trainer", "trainers")),
        *(("gpu-a100", right, False) for right in ("gpu-h100", "gpu-a10", "gpu-a010", "gpu")),
        ("team-a-trainer", "team-b-trainer", False),
    ],
)  # fmt: skip
def test_only_a_slip_of_the_pen_is_a_typo(word, right, expected):
    assert is_a_typo_of(word, right) is expected


@pytest.mark.parametrize(
    ("selector", "count", "sure"),
    [
        ("pool: gpu-h1O0", 3, None),
        ("pool: gpu-a100", 3, None),
        ("pool: gpuh100", 3, "select pool=gpu-h100"),
        ("pool: cpuu, rack: a", 3, "select pool=cpu, and drop the selector rack"),
        ("kubernetes.io/arch: arm64", 0, None),
    ],
)
def test_among_pools_only_a_typo_is_mended_unasked(selector, count, sure):
    job = one_task(f"nodeSelector: {{{selector}}}")
    finding = finding_for(job, Given([node(it) for it in ("cpu", "gpu-h100", "gpu-l4")]))
    assert (len(finding.cures), finding.sure_cure and finding.sure_cure.words) == (count, sure)


REQUIRED = "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [%s]}]}}}"
ELSEWHERE = "{key: kubernetes.io/hostname, operator: NotIn, values: [cpu-1]}"


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("{key: pool, operator: In, values: [cpuu]}", "{key: pool, operator: In, values: [cpu]}, "),
        ("{key: pol, operator: Exists}", "{key: pool, operator: Exists}, "),
        ("{key: rack, operator: Gt, values: ['1']}", ""),
    ],
)
def test_the_cure_of_an_affinity_keeps_its_other_requirements(wrong, right):
    job = one_task(REQUIRED % f"{wrong}, {ELSEWHERE}")
    cured = create(job, overlay(**finding_for(job, Given()).sure_cure.patch)).obj
    assert pod_of(cured) == pod_of(one_task(REQUIRED % f"{right}{ELSEWHERE}"))


def test_another_pool_is_only_a_choice_while_its_own_nodes_are_cordoned():
    cordoned = edited(node("cpu"), lambda it: it["spec"].update(unschedulable=True))
    finding = finding_for(one_task(), Given([cordoned, node("gpu", "gpu")]))
    assert (len(finding.cures), finding.sure_cure) == (1, None)
