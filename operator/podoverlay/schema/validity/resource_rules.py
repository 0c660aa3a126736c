"""Rules for requests, limits and claims."""

import math
from collections.abc import Iterator
from typing import Any

from podoverlay.errors import suggest
from podoverlay.schema.quantity import clashes, must_be_equal, parse_quantity
from podoverlay.schema.validity.checks import Check, Fault, Rules, each_key, inside, needs_any
from podoverlay.schema.validity.formats import KEY, LONG_NAME, SHORT_NAME, is_qualified
from podoverlay.tree import Json

HUGE_PAGES = "hugepages-"
_STANDARD = ("cpu", "memory", "ephemeral-storage")


def _container_resource(name: str) -> Iterator[Fault]:
    if "/" not in name and name not in _STANDARD and not name.startswith(HUGE_PAGES):
        # By spelling alone, `gpu` is nearest to `cpu`.
        known = ("nvidia.com/gpu",) if "gpu" in name.lower() else (*_STANDARD, "hugepages-2Mi")
        advice = suggest(name, known)
        yield Fault((), f"unknown resource; {advice}")
    elif not is_qualified(name):
        yield from KEY(name)
    elif name.startswith("requests.") and must_be_equal(name):
        yield Fault((), "this is a quota's name for the resource; leave 'requests.' out")


def _pod_resource(name: str) -> Iterator[Fault]:
    if name not in ("cpu", "memory") and not name.startswith(HUGE_PAGES):
        yield Fault((), "a whole pod takes only cpu, memory and huge pages; set it on a container")


def _amounts(amounts: Json) -> Iterator[Fault]:
    for name, text in amounts.items():
        if not must_be_equal(name) or (amount := parse_quantity(text)) is None:
            continue
        if name.startswith(HUGE_PAGES):
            page = parse_quantity(name.removeprefix(HUGE_PAGES))
            if not page or page < 0 or page != int(page) or math.ceil(amount) % int(page):
                yield Fault((name,), "not a whole number of pages; use a multiple of their size")
        elif math.ceil(amount * 1000) % 1000:
            yield Fault((name,), "this resource can't be split; ask for a whole number")


def _requests_fit(resources: Json) -> Iterator[Fault]:
    for name in clashes(resources):
        cure = "make them equal" if must_be_equal(name) else "lower it, or raise the limit"
        yield Fault(("requests", name), f"the request does not fit the limit; {cure}")
    for name in resources.get("requests") or ():
        if must_be_equal(name) and name not in (resources.get("limits") or ()):
            message = "is required beside the request; keep the limit, or remove both"
            yield Fault(("limits", name), message, mendable=True)


def _huge_pages_have_company(resources: Json) -> Iterator[Fault]:
    names = {*(resources.get("limits") or ()), *(resources.get("requests") or ())}
    if names.isdisjoint(("cpu", "memory")) and any(n.startswith(HUGE_PAGES) for n in names):
        yield Fault((), "huge pages can't stand alone; ask for cpu or memory too", mendable=True)


def _overhead(overhead: Json) -> Iterator[Fault]:
    return _huge_pages_have_company({"limits": overhead})


def _no_pod_claims(_: Any) -> Iterator[Fault]:
    yield Fault((), "a whole pod takes no claims; set them on a container")


def _claims_are_distinct(claims: list[Json]) -> Iterator[Fault]:
    requests: dict[Any, list[Any]] = {}
    for index, claim in enumerate(claims):
        earlier, request = requests.setdefault(claim.get("name"), []), claim.get("request") or ""
        if earlier and (not request or request in earlier or "" in earlier):
            yield Fault((index,), "an earlier entry has the same request, or all of this claim")
        earlier.append(request)


def _on_both_sides(check: Check) -> list[Check]:
    return [inside("limits", each_key(check)), inside("requests", each_key(check))]


RULES: Rules = {
    "Container.resources": _on_both_sides(_container_resource),
    "PodSpec.resources": [*_on_both_sides(_pod_resource), inside("claims", _no_pod_claims)],
    "PodSpec.overhead": [each_key(_container_resource), _amounts, _overhead],
    "ResourceRequirements": [_requests_fit, _huge_pages_have_company],
    "ResourceRequirements.limits": [_amounts],
    "ResourceRequirements.requests": [_amounts],
    "ResourceRequirements.claims": [_claims_are_distinct],
    "ResourceClaim.name": [SHORT_NAME],
    "ResourceClaim.request": [SHORT_NAME],
    "PodResourceClaim": [needs_any("resourceClaimName", "resourceClaimTemplateName", "source")],
    "PodResourceClaim.name": [SHORT_NAME],
    "PodResourceClaim.resourceClaimName": [LONG_NAME.strict],
    "PodResourceClaim.resourceClaimTemplateName": [LONG_NAME.strict],
}
