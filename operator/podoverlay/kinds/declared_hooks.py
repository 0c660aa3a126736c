"""The hooks of every kind that a WorkloadKind declares. All that they do follows from its data."""

from collections.abc import Iterator, Mapping

from podoverlay.kinds.hooks import KindHooks, RulesOfRole
from podoverlay.kinds.kind import values_at
from podoverlay.kinds.server_defaults import FILLED_IN
from podoverlay.kinds.workload import Workload
from podoverlay.merge.target import PlatformRules, Target
from podoverlay.schema.validity.checks import Fault
from podoverlay.schema.validity.scheduling_rules import selector_keys
from podoverlay.tree import Json, dig


class DeclaredHooks(KindHooks):
    """Its selector, its claims and its restart policies bind every role alike."""

    def platform_rules(self, workload: Workload) -> RulesOfRole:
        kind, obj = workload.kind, workload.obj
        selector = dig(obj, *kind.selector) if kind.selector else None
        claims = (name for path in kind.claimed_volumes for _, name in values_at(obj, path))
        rules = PlatformRules(
            platform=f"a {kind.name}",
            implied_dns_policy=FILLED_IN["dnsPolicy"] if kind.is_native else None,
            filled_in=FILLED_IN if kind.is_native else {},
            added_volumes=tuple((str(name), None) for name in claims),
            reserved_labels=tuple(map(str, selector_keys(selector or {}))),
            restart_policies=("", *kind.restart_policies) if kind.restart_policies else (),
            checks=(_runs_for_good,) if kind.restart_policies == ("Always",) else (),
        )
        return lambda source, entry: rules

    def role_of_pod(self, labels: Mapping[str, str]) -> str:
        return labels.get("training.kubeflow.org/replica-type", "")


def _runs_for_good(_: Target, template: Json) -> Iterator[Fault]:
    if dig(template, "spec", "activeDeadlineSeconds") is not None:
        yield Fault(("spec", "activeDeadlineSeconds"), "not allowed for pods that always restart")
