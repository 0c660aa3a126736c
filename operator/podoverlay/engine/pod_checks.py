"""What the API server has said of merged templates. The engine only reads this, and notes what it
would like to know, so that it stays pure."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import NamedTuple

import orjson

from podoverlay.merge.draft import map_containers
from podoverlay.merge.faults import PodState, volumes_at_hand
from podoverlay.merge.target import Target
from podoverlay.tree import Json, dig, labels_of

_INDEX = re.compile(r"\[\d+\]")


class Cause(NamedTuple):
    """One of Kubernetes' reasons to refuse a pod template."""

    field: str
    reason: str
    message: str

    @property
    def kind(self) -> tuple[str, str]:
        """Returns what stays the same for a fault that has only moved within its list."""
        return _INDEX.sub("", self.field), self.reason


class NoAnswer(Exception):
    """A move must wait, as the API server has not been asked about it."""


@dataclass(slots=True)
class PodChecks:
    """The answers so far, by a digest of the template, and the questions of one run."""

    known: Mapping[bytes, tuple[Cause, ...]]
    # Whether a template with no verdict must wait for one. If not, it passes for now.
    cautious: bool = False
    questions: dict[bytes, Json] = field(default_factory=dict)
    # A refused template passed, as nothing is known yet of the one that it replaces.
    doubted: bool = False

    def added_cause(self, target: Target, before: PodState, after: PodState) -> Cause | None:
        if not (causes := self._causes(target, after)):
            return None
        if (earlier := self._causes(target, before)) is None:
            self.doubted = True
            return None
        added = Counter(cause.kind for cause in causes) - Counter(cause.kind for cause in earlier)
        return next((cause for cause in causes if cause.kind in added), None)

    def _causes(self, target: Target, pod_state: PodState) -> tuple[Cause, ...] | None:
        template = _as_asked(target, pod_state)
        key = blake2b(orjson.dumps(template, option=orjson.OPT_SORT_KEYS), digest_size=16).digest()
        if (causes := self.known.get(key)) is None:
            if self.cautious:
                raise NoAnswer
            self.questions[key] = template
        return causes


def _as_asked(target: Target, pod_state: PodState) -> Json:
    """Returns the template to ask about: with what its controller will add, and without what makes
    like pods differ for no gain."""
    template = map_containers(pod_state.template, lambda container, _: _plain(container, target))
    spec = dict(template.get("spec") or {})
    at_hand = volumes_at_hand(target, pod_state)
    own = spec.get("volumes") or []
    named = {volume.get("name") for volume in own}
    spec["volumes"] = own + [volume for name, volume in at_hand.items() if name not in named]
    if policy := target.rules.forced_restart_policy:
        spec["restartPolicy"] = policy
    authors = target.pod_labels
    labels = {key: text for key, text in labels_of(template).items() if authors.get(key) != text}
    annotations = dig(template, "metadata", "annotations")
    return {"metadata": {"labels": labels, "annotations": annotations}, "spec": spec}


def _plain(container: Json, target: Target) -> Json:
    """Returns a container without its commands and env values. Kubernetes checks neither commands
    nor the values of variables, and they may be secret."""
    plain = {key: value for key, value in container.items() if key not in ("command", "args")}
    if env := container.get("env"):
        plain["env"] = [entry | {"value": "x"} if entry.get("value") else entry for entry in env]
    return {"name": "built", "image": "built"} | plain if target.rules.only_fields else plain
