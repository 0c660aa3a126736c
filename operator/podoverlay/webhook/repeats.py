"""Answers a request that repeats an earlier one, without running the engine.

The runs of a sweep, the pods of one owner and a GitOps tool's re-applies differ only in names,
times, commands and the values of variables. With a placeholder for each of those, they have one
pattern. When a pattern comes a second time, the engine is run on the placeholders too. If putting
the values into that answer gives the real answer, it is kept for all later requests.

A value that an overlay may see gets no placeholder in that run, so an answer serves only requests
that have the same value there.
"""

import base64
import re
import secrets
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, NamedTuple

import orjson

from podoverlay.engine import TOKEN_VOLUME, SeenValues
from podoverlay.kinds.workload import Workload
from podoverlay.limits import MIB
from podoverlay.names import ANSWERED_AT, LAST_APPLIED, RECORD
from podoverlay.recent import RecentResults
from podoverlay.schema.containers import CONTAINER_LISTS
from podoverlay.timestamps import timestamp
from podoverlay.tree import ABSENT, Json, annotations_of, with_value
from podoverlay.webhook.review import Answer, Review

# By `Review.held_bytes`. In a larger request, the sizes of the values could pass a limit.
_LARGEST = MIB
# About the memory that an entry takes, beside its texts.
_ENTRY_BYTES = 600
# No request can hold it by chance, or on purpose.
_MARK = secrets.token_hex(6)
_PLACEHOLDER = re.compile(rf"[19]{_MARK}(\d+)x".encode())
_NAME, _VARIABLE = "name", "value"


class _Hole(NamedTuple):
    """Where a value is taken out: `holder[key]`."""

    holder: Any
    key: Any
    # The field of a container or of `metadata` that it is, or is in.
    field: str


@dataclass(slots=True)
class Pattern:
    """A request with its placeholders."""

    text: bytes
    # By the number of its placeholder. Equal values share one.
    values: list[str]
    holes: list[_Hole]
    key: Hashable

    def filled(self, parts: list[bytes]) -> bytes:
        """Returns JSON with this request's values. `parts` is the JSON, split by `_PLACEHOLDER`."""
        whole = parts.copy()
        whole[1::2] = [orjson.dumps(self.values[int(it)])[1:-1] for it in parts[1::2]]
        return b"".join(whole)


class _Model(NamedTuple):
    """An answer, whose patch is split at its placeholders. It has none if it can't be reused."""

    answer: Answer | None
    parts: list[bytes]


def pattern_of(
    review: Review, workload: Workload, circumstances: Hashable, now: int | None
) -> Pattern | None:
    """Returns None for a request that is too large or misshapen. `circumstances` must stand for all
    else that the answer depends on."""
    if review.held_bytes > _LARGEST:
        return None
    try:
        sides = [review.obj]
        if review.old:
            # The API server drops the status in an update's body.
            old = workload.with_obj(review.old).with_status_as_read()
            sides = [with_value(review.obj, "status", ABSENT), old]
        holes = [it for side in sides for it in _holes(workload.with_obj(side))]
        text, values = _with_placeholders(sides, holes, timestamp(now - 1) if now else "9")
    except (AttributeError, LookupError, TypeError):
        return None
    return Pattern(text, values, holes, (sha256(text).digest(), circumstances))


class RepeatedRequests:
    """The answers to the patterns that have come lately."""

    def __init__(self, room: int = 8 * MIB) -> None:
        # By pattern, the numbers of the values that are seen, or None after its first request.
        self._seen = RecentResults[tuple[int, ...] | None](room // 4)
        # By pattern and those values.
        self._models = RecentResults[_Model | None](room * 3 // 4)

    def answer(self, pattern: Pattern) -> Answer | None:
        if (seen := self._seen.get(pattern.key)) is None:
            return None
        if not (model := self._models.get(_key(pattern, seen))) or not model.answer:
            return None
        return _answer(model.answer, pattern.filled(model.parts))

    def is_due(self, pattern: Pattern) -> bool:
        """Notes a request that had no answer here. Returns whether it is the second such."""
        if (seen := self._seen.get(pattern.key, ABSENT)) is ABSENT:
            self._seen.put(pattern.key, None, _ENTRY_BYTES)
        elif seen is None:
            return True
        elif (model := self._models.get(key := _key(pattern, seen), ABSENT)) is ABSENT:
            self._models.put(key, None, _ENTRY_BYTES)
        else:
            return model is None
        return False

    def learn(
        self,
        pattern: Pattern,
        review: Review,
        real: Answer,
        seen: SeenValues,
        run: Callable[[Review], Answer | None],
    ) -> None:
        """`real` is the engine's answer to the request, and `run` gives that to another."""
        numbers = _numbers_seen(pattern, review, seen)
        parts = _PLACEHOLDER.split(pattern.text)
        placeholders = [it[0] for it in _PLACEHOLDER.finditer(pattern.text)]
        parts[1::2] = [
            pattern.filled([b"", number]) if int(number) in numbers else placeholder
            for number, placeholder in zip(parts[1::2], placeholders, strict=True)
        ]
        obj, *old = orjson.loads(b"".join(parts))
        model, size = _Model(None, []), _ENTRY_BYTES
        if answer := run(review._replace(obj=obj, old=old[0] if old else {})):
            parts = _PLACEHOLDER.split(base64.b64decode(answer.patch))
            if _answer(answer, pattern.filled(parts)) == real:
                model = _Model(answer._replace(patch=""), parts)
                size += sum(len(it) + 64 for it in (*parts, *answer.warnings))
        self._seen.put(pattern.key, numbers, _ENTRY_BYTES + 40 * len(numbers))
        self._models.put(_key(pattern, numbers), model, size)


def _key(pattern: Pattern, seen: tuple[int, ...]) -> Hashable:
    texts = [pattern.values[it] for it in seen]
    return (pattern.key, seen, sha256(orjson.dumps(texts)).digest()) if seen else pattern.key


def _answer(model: Answer, patch: bytes) -> Answer:
    return Answer(model.result, base64.b64encode(patch).decode(), model.warnings)


def _holes(workload: Workload) -> Iterator[_Hole]:
    metadata = workload.metadata
    for key in (_NAME, "uid", "resourceVersion", "creationTimestamp"):
        if metadata.get(key):
            yield _Hole(metadata, key, key)
    for entry in metadata.get("managedFields") or ():
        if entry.get("time", ANSWERED_AT) != ANSWERED_AT:
            yield _Hole(entry, "time", "time")
    for template in workload.templates():
        spec = template["spec"]
        for container in (it for key in CONTAINER_LISTS for it in spec.get(key) or ()):
            for variable in container.get("env") or ():
                # A reference to another variable decides the order of the two.
                if (value := variable.get(_VARIABLE)) and "$(" not in value:
                    yield _Hole(variable, _VARIABLE, "env")
            for field in ("command", "args"):
                for at, word in enumerate(words := container.get(field) or ()):
                    if word:
                        yield _Hole(words, at, field)
            if workload.kind.is_pod:
                yield from _tokens_in(container.get("volumeMounts"))
        if workload.kind.is_pod:
            yield from _tokens_in(spec.get("volumes"))


def _tokens_in(entries: list[Json] | None) -> Iterator[_Hole]:
    """Kubernetes gives the volume with each pod's token a random name."""
    for entry in entries or ():
        if entry[_NAME].startswith(TOKEN_VOLUME):
            yield _Hole(entry, _NAME, TOKEN_VOLUME)


def _with_placeholders(
    sides: list[Json], holes: list[_Hole], lately: str
) -> tuple[bytes, list[str]]:
    """Returns the objects as JSON, and the values that were taken out. To spare a copy, the
    placeholders stand in the objects themselves for that moment."""
    found, numbers = [holder[key] for holder, key, _ in holes], dict[str, int]()
    try:
        for (holder, key, field), value in zip(holes, found, strict=True):
            kept = TOKEN_VOLUME if field is TOKEN_VOLUME else ""
            number = numbers.setdefault(value.removeprefix(kept), len(numbers))
            # A time's placeholder is before or after `lately`, as the time is.
            era = 9 if field == "time" and value >= lately else 1
            holder[key] = f"{kept}{era}{_MARK}{number}x"
        return orjson.dumps(sides), list(numbers)
    finally:
        for (holder, key, _), value in zip(holes, found, strict=True):
            holder[key] = value


def _numbers_seen(pattern: Pattern, review: Review, seen: SeenValues) -> tuple[int, ...]:
    now, before = annotations_of(review.obj), annotations_of(review.old)
    # The engine compares the templates with such a manifest or record, which has no placeholders.
    has_a_copy = now.get(RECORD) not in (None, before.get(RECORD)) or (
        bool(review.old) and LAST_APPLIED in now | before
    )

    def is_seen(hole: _Hole) -> bool:
        if hole.field == "env":
            return has_a_copy or seen.has_variable(hole.holder.get(_NAME))
        if hole.field in ("command", "args"):
            return has_a_copy or seen.has_field(hole.field)
        return hole.field == _NAME and seen.name

    texts = {it.holder[it.key] for it in pattern.holes if is_seen(it)}
    return tuple(number for number, text in enumerate(pattern.values) if text in texts)
