"""What the cluster's validating webhooks and policies mean for the operator: which of them refuse
new templates, and whether the one that lets it replace pods is installed."""

import time
from collections.abc import Callable, Iterator, Mapping
from hashlib import sha256
from typing import NamedTuple

from podoverlay.engine import UpdateChecks
from podoverlay.kinds.kind import Kind
from podoverlay.kinds.registry import KindRegistry
from podoverlay.kube.errors import TEMPLATES_MAY_NOT_CHANGE
from podoverlay.kube.resources import POLICIES, POLICY_BINDINGS, VALIDATING
from podoverlay.names import PENDING_PODS_NAME
from podoverlay.resource import Resource
from podoverlay.spec.selectors import LabelMatcher
from podoverlay.tree import Json, dig

RULE_RESOURCES = (VALIDATING, POLICIES, POLICY_BINDINGS)

# API servers learn of a change through their own watches, which may be slower than ours.
_SPREAD_SECONDS = 10


class _Rule(NamedTuple):
    """A webhook or a policy that refuses new templates, or a binding of any policy."""

    # The name of a workload kind, or for a binding that of its policy.
    subject: str
    namespaces: Json | None
    conditions: tuple[str, ...] = ()


# By the kind and name of the object that holds them.
_Rules = tuple[tuple[str, str], tuple[_Rule, ...]]


class AdmissionRules:
    """The store of the informers for RULE_RESOURCES."""

    def __init__(self, kinds: KindRegistry, account: str) -> None:
        self._kinds, self.account = [kind for kind in kinds if kind.update_webhook], account
        # Never changed in place, as threads read it.
        self._rules: dict[tuple[str, str], tuple[_Rule, ...]] = {}
        self._changed_at = 0.0
        self.listeners: list[Callable[[], None]] = []

    @property
    def allow_replacing_pods(self) -> bool:
        """Returns whether the operator may replace pods. The rights come with the policy, and we
        never use them without it."""
        denying = self._rules.get((POLICY_BINDINGS.kind, PENDING_PODS_NAME), ())
        is_bound = any(rule.subject == PENDING_PODS_NAME for rule in denying)
        return is_bound and (POLICIES.kind, PENDING_PODS_NAME) in self._rules

    def update_checks(self, kind: Kind, namespace_labels: Mapping[str, str]) -> UpdateChecks:
        found = sorted(self._in_force(kind, namespace_labels)) if kind.update_webhook else ()
        in_the_way = (
            title
            for title, conditions in found
            if not any(self.account in condition for condition in conditions)
        )
        digest = sha256(repr(found).encode()).hexdigest() if found else ""
        return UpdateChecks(digest, tuple(in_the_way))

    def may_just_have_lifted(self, kind: Kind, namespace_labels: Mapping[str, str]) -> bool:
        """Returns whether an exemption has just come, so that a refusal may be from an API server
        that has not seen it."""
        is_recent = time.monotonic() - self._changed_at < _SPREAD_SECONDS
        return is_recent and not self.update_checks(kind, namespace_labels).in_the_way

    def _in_force(
        self, kind: Kind, labels: Mapping[str, str]
    ) -> Iterator[tuple[str, tuple[str, ...]]]:
        here = [
            (holder, name, rule)
            for (holder, name), rules in self._rules.items()
            for rule in rules
            if not LabelMatcher(rule.namespaces).miss(labels)
        ]
        bound = {rule.subject for holder, _, rule in here if holder == POLICY_BINDINGS.kind}
        for holder, name, rule in here:
            in_force = holder == VALIDATING.kind or (holder == POLICIES.kind and name in bound)
            if in_force and rule.subject == kind.name:
                yield f"{holder.lower()}/{name}", rule.conditions

    def summary(self, obj: Json) -> _Rules:
        return (obj["kind"], obj["metadata"]["name"]), tuple(self._rules_in(obj))

    def replace(self, resource: Resource, summaries: list[_Rules]) -> None:
        others = {key: rules for key, rules in self._rules.items() if key[0] != resource.kind}
        self._become(others | dict(summaries))

    def put(self, obj: Json) -> None:
        self._become(self._rules | dict([self.summary(obj)]))

    def delete(self, obj: Json) -> None:
        gone, _ = self.summary(obj)
        self._become({key: rules for key, rules in self._rules.items() if key != gone})

    def _become(self, rules: dict[tuple[str, str], tuple[_Rule, ...]]) -> None:
        rules = {key: some for key, some in rules.items() if some or key[1] == PENDING_PODS_NAME}
        if rules != self._rules:
            self._rules, self._changed_at = rules, time.monotonic()
            for listener in self.listeners:
                listener()

    def _rules_in(self, obj: Json) -> Iterator[_Rule]:
        spec = obj.get("spec") or {}
        if "Deny" in spec.get("validationActions", ()):
            yield _Rule(spec["policyName"], dig(spec, "matchResources", "namespaceSelector"))
        for kind in self._kinds:
            for webhook in obj.get("webhooks") or ():
                if webhook["name"] == kind.update_webhook and _covers(webhook.get("rules"), kind):
                    yield _Rule(kind.name, webhook.get("namespaceSelector"), _conditions(webhook))
            messages = (it.get("message", "") for it in spec.get("validations") or ())
            covers = _covers(dig(spec, "matchConstraints", "resourceRules"), kind)
            if covers and any(map(TEMPLATES_MAY_NOT_CHANGE.search, messages)):
                namespaces = dig(spec, "matchConstraints", "namespaceSelector")
                yield _Rule(kind.name, namespaces, _conditions(spec))


def _covers(rules: list[Json] | None, kind: Kind) -> bool:
    wanted = {
        "apiGroups": kind.resource.group,
        "resources": kind.resource.plural,
        "operations": "UPDATE",
    }
    return any(
        all({value, "*"} & set(rule.get(key) or ()) for key, value in wanted.items())
        for rule in rules or ()
    )


def _conditions(holder: Json) -> tuple[str, ...]:
    return tuple(condition["expression"] for condition in holder.get("matchConditions") or ())
