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
from hashlib import sha256
from itertools import count
from typing import Any, NamedTuple

import orjson

from podoverlay.engine import TOKEN_VOLUME, SeenValues
from podoverlay.kinds.workload import Workload
from podoverlay.limits import KIB, MIB, OBJECT_BYTES
from podoverlay.names import ANSWERED_AT, LAST_APPLIED, RECORD
from podoverlay.recent import RecentResults
from podoverlay.sizes import go_size
from podoverlay.spec.selectors import Globs
from podoverlay.timestamps import timestamp
from podoverlay.tree import ABSENT, Json, annotations_of, with_value
from podoverlay.webhook.review import Answer, Review

# By `Review.held_bytes`.
_LARGEST = MIB
# An object with a kept answer stays far from the limit on its size, whatever its values.
_LONGEST_VALUES, _LARGEST_RESULT = 64 * KIB, OBJECT_BYTES // 2
# About the memory that an entry takes, beside its texts.
_ENTRY_BYTES = 600
_PATIENCE, _SAMPLE = 32, 8
# No request can hold it by chance, or on purpose.
_MARK = secrets.token_hex(6)
_PLACEHOLDER = re.compile(rf"[19]{_MARK}(\d+)x".encode())
_IN_METADATA, _COMMAND = (
    ("name", "uid", "resourceVersion", "creationTimestamp"),
    ("command", "args"),
)

# Where a value is taken out: a map or list, its key there, and the field that it is or is in.
_Hole = tuple[Any, Any, str]


class Request(NamedTuple):
    """One that the engine may answer from its objects and `circumstances` alone."""

    review: Review
    workload: Workload
    circumstances: Hashable
    # As in `Context`.
    now: int | None

    @property
    def outline(self) -> Hashable:
        """Returns what most requests of one pattern share, at no cost."""
        return self.circumstances, self.review.punctuation


class _Seen(NamedTuple):
    """Which values of a pattern an overlay may see, by the numbers of their placeholders."""

    numbers: tuple[int, ...]
    # The name counts too if one of these matches it.
    names: tuple[Globs, ...]

    def numbers_in(self, pattern: "_Pattern") -> tuple[int, ...]:
        name = pattern.name
        if name and any(it.match(name) for it in self.names):
            return *self.numbers, pattern.values.index(name)
        return self.numbers


class _Pattern(NamedTuple):
    """A request with its placeholders."""

    text: bytes
    # By the number of its placeholder. Equal values share one.
    values: list[str]
    holes: list[_Hole]
    key: Hashable
    name: str

    def filled(self, parts: list[bytes]) -> bytes:
        """Returns JSON with this request's values. `parts` is the JSON, split by `_PLACEHOLDER`."""
        whole = parts.copy()
        whole[1::2] = [orjson.dumps(self.values[int(it)])[1:-1] for it in parts[1::2]]
        return b"".join(whole)

    def key_with(self, seen: tuple[int, ...]) -> Hashable:
        texts = [self.values[it] for it in seen]
        return (self.key, seen, sha256(orjson.dumps(texts)).digest()) if seen else self.key


class _Model(NamedTuple):
    """An answer, whose patch is split at its placeholders. It has none if it can't be reused."""

    answer: Answer | None
    parts: list[bytes]


class RepeatedRequests:
    """The answers to the patterns that have come lately."""

    def __init__(self, room: int = 8 * MIB) -> None:
        # Of the requests that have an answer here. Others need not wait for their pattern.
        self._outlines = RecentResults[bool](room // 16)
        # By outline, how many requests have come since a pattern last came again.
        self._in_vain = RecentResults[Iterator[int]](room // 16)
        # By pattern. It is None after the first request.
        self._seen = RecentResults[_Seen | None](room // 8)
        # By pattern and the values that are seen. Here too, None follows the first request.
        self._models = RecentResults[_Model | None](room * 3 // 4)

    def answer(self, request: Request) -> Answer | None:
        if not self._outlines.get(request.outline) or not (pattern := _pattern_of(request)):
            return None
        if (seen := self._seen.get(pattern.key)) is None:
            return None
        model = self._models.get(pattern.key_with(seen.numbers_in(pattern)))
        return (
            _answer(model.answer, pattern.filled(model.parts)) if model and model.answer else None
        )

    def note(
        self,
        request: Request,
        real: Answer,
        find_seen: Callable[[], SeenValues],
        run: Callable[[Review], Answer | None],
    ) -> None:
        """For a request that had no answer here. `real` is the engine's, and `run` gives the
        engine's answer to another."""
        # The engine may have kept parts of the objects, which threads read.
        if not self._is_worth_a_look(request) or not (pattern := _pattern_of(_copy_of(request))):
            return
        if (seen := self._seen.get(pattern.key, ABSENT)) is ABSENT:
            self._seen.put(pattern.key, None, _ENTRY_BYTES)
            return
        self._in_vain.put(request.outline, count(), _ENTRY_BYTES)
        model = None
        if seen is not None:
            key = pattern.key_with(seen.numbers_in(pattern))
            if (model := self._models.get(key, ABSENT)) is ABSENT:
                self._models.put(key, None, _ENTRY_BYTES)
                return
        if model is None:
            seen = _seen_in(pattern, request.review, find_seen())
            numbers = seen.numbers_in(pattern)
            model = _model_of(pattern, numbers, request.review, real, run)
            texts = (*model.parts, *(model.answer.warnings if model.answer else ()))
            size = _ENTRY_BYTES + sum(len(it) + 64 for it in texts)
            self._seen.put(pattern.key, seen, _ENTRY_BYTES + 40 * sum(map(len, seen)))
            self._models.put(pattern.key_with(numbers), model, size)
        if model.answer:
            self._outlines.put(request.outline, True, _ENTRY_BYTES)

    def _is_worth_a_look(self, request: Request) -> bool:
        """Where nothing repeats, a sample of the requests is enough to see when that changes."""
        if not (in_vain := self._in_vain.get(request.outline)):
            self._in_vain.put(request.outline, in_vain := count(), _ENTRY_BYTES)
        is_due = (number := next(in_vain)) < _PATIENCE or not number % _SAMPLE
        return is_due and request.review.held_bytes <= _LARGEST


def _copy_of(request: Request) -> Request:
    obj, old = map(orjson.loads, map(orjson.dumps, (request.review.obj, request.review.old)))
    review = request.review._replace(obj=obj, old=old)
    return request._replace(review=review, workload=request.workload.with_obj(obj))


def _pattern_of(request: Request) -> _Pattern | None:
    """Returns None for a request that is too large or misshapen. Nothing else may be reading its
    objects."""
    review, workload, circumstances, now = request
    if review.held_bytes > _LARGEST:
        return None
    try:
        sides, holes = [review.obj], _holes(workload)
        if review.old:
            # The API server drops the status in an update's body.
            old = workload.with_obj(review.old).with_status_as_read()
            sides = [with_value(review.obj, "status", ABSENT), old]
            holes += _holes(workload.with_obj(old))
        if sum([len(holder[key]) for holder, key, _ in holes]) > _LONGEST_VALUES:
            return None
        text, values = _with_placeholders(sides, holes, timestamp(now - 1) if now else "9")
    except (AttributeError, LookupError, TypeError):
        return None
    return _Pattern(
        text,
        values,
        holes,
        (sha256(text).digest(), circumstances),
        workload.metadata.get("name", ""),
    )


def _model_of(
    pattern: _Pattern,
    seen: tuple[int, ...],
    review: Review,
    real: Answer,
    run: Callable[[Review], Answer | None],
) -> _Model:
    def unless_seen(placeholder: re.Match[bytes]) -> bytes:
        is_seen = int(placeholder[1]) in seen
        return pattern.filled([b"", placeholder[1]]) if is_seen else placeholder[0]

    obj, *old = orjson.loads(_PLACEHOLDER.sub(unless_seen, pattern.text))
    if answer := run(review._replace(obj=obj, old=old[0] if old else {})):
        parts = _PLACEHOLDER.split(patch := base64.b64decode(answer.patch))
        is_small = go_size(pattern.text + patch) < _LARGEST_RESULT
        if is_small and _answer(answer, pattern.filled(parts)) == real:
            return _Model(answer._replace(patch=""), parts)
    return _Model(None, [])


def _answer(model: Answer, patch: bytes) -> Answer:
    return Answer(model.result, base64.b64encode(patch).decode(), model.warnings)


def _holes(workload: Workload) -> list[_Hole]:
    metadata, is_a_pod = workload.metadata, workload.kind.is_pod
    holes: list[_Hole] = [(metadata, key, key) for key in _IN_METADATA if metadata.get(key)]
    for entry in metadata.get("managedFields") or ():
        if entry.get("time", ANSWERED_AT) != ANSWERED_AT:
            holes.append((entry, "time", "time"))
    for template in workload.templates():
        spec = template["spec"]
        for container in (*spec["containers"], *(spec.get("initContainers") or ())):
            for variable in container.get("env") or ():
                # A reference to another variable decides the order of the two.
                if (value := variable.get("value")) and "$(" not in value:
                    holes.append((variable, "value", "env"))
            for field in filter(container.get, _COMMAND):
                words = container[field]
                holes += [(words, at, field) for at, word in enumerate(words) if word]
            if is_a_pod:
                holes += _tokens_in(container.get("volumeMounts"))
        if is_a_pod:
            holes += _tokens_in(spec.get("volumes"))
    return holes


def _tokens_in(entries: list[Json] | None) -> list[_Hole]:
    """Kubernetes gives the volume with each pod's token a random name."""
    return [
        (it, "name", TOKEN_VOLUME) for it in entries or () if it["name"].startswith(TOKEN_VOLUME)
    ]


def _with_placeholders(
    sides: list[Json], holes: list[_Hole], lately: str
) -> tuple[bytes, list[str]]:
    """Returns the objects as JSON, and the values that were taken out. To spare a copy, the
    placeholders stand in the objects themselves for that moment."""
    found = [holder[key] for holder, key, _ in holes]
    numbers: dict[str, int] = {}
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


def _seen_in(pattern: _Pattern, review: Review, seen: SeenValues) -> _Seen:
    now, before = annotations_of(review.obj), annotations_of(review.old)
    # The engine compares the templates with such a manifest or record, which has no placeholders.
    has_a_copy = now.get(RECORD) not in (None, before.get(RECORD)) or (
        bool(review.old) and LAST_APPLIED in now | before
    )

    def is_seen(holder: Any, field: str) -> bool:
        if field == "env":
            return has_a_copy or seen.has_variable(holder.get("name"))
        if field in _COMMAND:
            return has_a_copy or seen.has_field(field)
        return field == "name" and seen.name

    texts = {holder[key] for holder, key, field in pattern.holes if is_seen(holder, field)}
    numbers = (number for number, text in enumerate(pattern.values) if text in texts)
    return _Seen(tuple(numbers), seen.names)
