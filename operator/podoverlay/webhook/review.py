"""The AdmissionReview protocol."""

import base64
import re
from collections.abc import Iterator, Sequence
from http import HTTPStatus
from typing import Any, NamedTuple

import orjson

from podoverlay.limits import REQUEST_VALUES
from podoverlay.sizes import holds_more_values, parsed_size, punctuation
from podoverlay.tree import ABSENT, Json

_MOST_WARNINGS = 12
# With `force`, Flux deletes and recreates an object whose refusal holds this word. It may be part
# of a name that we quote.
_FLUX_RECREATES = re.compile("(imm)u(table)", re.IGNORECASE)


class BadReview(Exception):
    """A body that is no AdmissionReview."""

    status = HTTPStatus.BAD_REQUEST


class TooManyValues(BadReview):
    """A body that would take too much memory once parsed."""

    status = HTTPStatus.REQUEST_ENTITY_TOO_LARGE


class Review(NamedTuple):
    """What we use of one request."""

    uid: str
    operation: str
    namespace: str
    obj: Json
    old: Json
    dry_run: bool
    field_manager: object
    user: Json
    # About the memory that it takes.
    held_bytes: int
    # As `sizes.py` counts it in the body.
    punctuation: int = 0


class Answer(NamedTuple):
    """A webhook's word on one request."""

    # For the metrics: patched, unchanged, allowed, refused or failed.
    result: str
    # From `encode_patch`.
    patch: str = ""
    warnings: Sequence[str] = ()
    refusal: str = ""
    # Never 409 or 422, for which Flux deletes and recreates an object.
    code: HTTPStatus = HTTPStatus.BAD_REQUEST


def parse_review(body: bytes) -> Review:
    if holds_more_values(body, REQUEST_VALUES):
        raise TooManyValues(f"the request holds more than {REQUEST_VALUES:,} keys and values")
    try:
        review = orjson.loads(body)
    except ValueError as error:
        raise BadReview("the body is not JSON, or is nested too deep") from error
    request = _field(review if isinstance(review, dict) else {}, "request", dict, needed=True)
    operation = _field(request, "operation", str, needed=True)
    return Review(
        uid=_field(request, "uid", str, needed=True),
        operation=operation,
        namespace=_field(request, "namespace", str),
        obj=_field(request, "object", dict, needed=operation in ("CREATE", "UPDATE")),
        old=_field(request, "oldObject", dict, needed=operation in ("UPDATE", "DELETE")),
        dry_run=_field(request, "dryRun", bool),
        field_manager=_field(request, "options", dict).get("fieldManager"),
        user=_field(request, "userInfo", dict),
        held_bytes=parsed_size(body, marks := punctuation(body)),
        punctuation=marks,
    )


def _field(parent: Json, key: str, expected: type, needed: bool = False) -> Any:
    value = parent.get(key)
    if value is None and not needed:
        return expected()
    if not isinstance(value, expected):
        raise BadReview(f"not an AdmissionReview: {key} is missing or has the wrong type")
    return value


def encode_patch(operations: list[Json]) -> str:
    return base64.b64encode(orjson.dumps(operations)).decode() if operations else ""


def encode_answer(review: Review, answer: Answer) -> bytes:
    response: Json = {"uid": review.uid, "allowed": not answer.refusal}
    if answer.refusal:
        # A probe's answer is data.
        is_data = answer.result not in ("refused", "failed")
        message = answer.refusal if is_data else _FLUX_RECREATES.sub(r"\1*\2", answer.refusal)
        response["status"] = {"code": answer.code.value, "message": message}
        if answer.code is HTTPStatus.FORBIDDEN:
            response["status"]["reason"] = "Forbidden"
        if answer.code is HTTPStatus.TOO_MANY_REQUESTS:
            response["status"] |= {"reason": "TooManyRequests", "details": {"retryAfterSeconds": 1}}
    if answer.patch:
        response["patchType"] = "JSONPatch"
        response["patch"] = answer.patch
    if answer.warnings:
        warnings = list(dict.fromkeys(answer.warnings))
        if (excess := len(warnings) - _MOST_WARNINGS) > 0:
            warnings[_MOST_WARNINGS:] = [f"and {excess} more; see `podoverlay explain`"]
        response["warnings"] = [f"podoverlay: {warning}" for warning in warnings]
    head = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
    return orjson.dumps({**head, "response": response})


def json_patch(old: Json, new: Json) -> list[Json]:
    """Returns the operations that turn one object into another. Whole values, since the API server
    parses the object anew for each level of a path. One deep path costs it more than all of `spec`
    does. Only `metadata` is entered, to spare managedFields."""
    return list(_operations(old, new, ""))


def _operations(old: Json, new: Json, parent: str) -> Iterator[Json]:
    for key in old | new:
        before, after = old.get(key, ABSENT), new.get(key, ABSENT)
        if before is after or before == after:
            continue
        path = f"{parent}/{key.replace('~', '~0').replace('/', '~1')}"
        if after is ABSENT:
            yield {"op": "remove", "path": path}
        elif path == "/metadata" and isinstance(before, dict):
            yield from _operations(before, after, path)
        else:
            yield {"op": "add", "path": path, "value": after}
