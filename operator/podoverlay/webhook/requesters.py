"""Tells controllers from authors. Anyone can send any field manager, label or owner reference, but
only a controller has the right to write status."""

import time
from collections.abc import Iterable

import orjson

from podoverlay.engine import Requester, apply_entry, has_recorded_fields
from podoverlay.kinds.workload import FROM_KUEUE, Claim, Workload
from podoverlay.kube.client import Client
from podoverlay.kube.kueue import kueues_workloads
from podoverlay.kube.resources import ACCESS_REVIEWS, OVERLAYS
from podoverlay.names import LAST_APPLIED, OPERATOR_MANAGERS, RECORD
from podoverlay.tree import Json, annotations_of, managers_of_annotation
from podoverlay.webhook.review import Review

_TRUSTED_SECONDS = 10
# Kueue names no field manager today. Helm and other tools patch with a whole manifest.
_SEND_ONLY_CHANGES = ("kueue", "kubectl-patch", "kubectl-edit", "kubectl-replace")


class Requesters:
    """It asks the API server only for a request that claims to be a controller's."""

    def __init__(self, client: Client, account: str) -> None:
        self._client, self._account = client, account
        # By the body of an access review that was allowed, when that is to be asked again.
        self._allowed: dict[bytes, float] = {}

    async def is_the_operator(self, review: Review) -> bool:
        """Returns whether a request is the operator's own. Outside a cluster it may run under
        another account than its own."""
        return review.field_manager in OPERATOR_MANAGERS and (
            review.user.get("username") == self._account
            or await self._may_write_status(review, Claim(OVERLAYS.group, OVERLAYS.plural), "patch")
        )

    async def identify(self, review: Review, sent: Workload) -> Requester:
        """Returns who sends a request. One with no claims is trusted, and costs no access
        review."""
        manager = str(review.field_manager or "")
        if review.operation == "CREATE":
            return Requester(await self._made_all(review, sent.claims), field_manager=manager)
        stored = sent.with_obj(review.old)
        if new := [claim for claim in sent.claims if claim not in stored.claims]:
            claims_are_trusted = await self._made_all(review, new)
        else:
            claims_are_trusted = await self._looks_after(review, sent)
        flips = stored.queued and sent.suspended_for_queue != stored.suspended_for_queue
        may_be_kueue = flips and not _sends_a_manifest(review)
        is_kueue = may_be_kueue and await self._may_write_status(review, FROM_KUEUE)
        requester = Requester(claims_are_trusted, is_kueue, manager)
        if flips and not (is_kueue or sent.suspended_for_queue) and has_recorded_fields(stored):
            return requester._replace(kueue_has_it=await self._kueue_has(stored))
        return requester

    async def _kueue_has(self, workload: Workload) -> bool:
        """Returns whether Kueue manages it. It passes over some kinds and namespaces, and over the
        children of what it admits."""
        if not (workloads := await kueues_workloads(self._client)):
            return False
        path = workloads.path(workload.metadata["namespace"])
        selector = f"kueue.x-k8s.io/job-uid={workload.metadata['uid']}"
        return bool((await self._client.get(path, labelSelector=selector))["items"])

    async def _made_all(self, review: Review, claims: Iterable[Claim]) -> bool:
        for claim in claims:
            if not await self._may_write_status(review, claim):
                return False
        return True

    async def _looks_after(self, review: Review, workload: Workload) -> bool:
        if not (workload.maker or workload.is_a_copy):
            return True
        own = workload.kind.resource
        for claim in (*workload.claims, Claim(own.group, own.plural)):
            if await self._may_write_status(review, claim):
                return True
        return False

    async def _may_write_status(self, review: Review, claim: Claim, verb: str = "update") -> bool:
        user = review.user
        spec: Json = {key: user[key] for key in ("uid", "groups", "extra") if key in user}
        spec["user"] = user.get("username")
        spec["resourceAttributes"] = {
            "namespace": review.namespace,
            "verb": verb,
            "group": claim.group,
            "resource": claim.plural,
            "subresource": "status",
        }
        key, now = orjson.dumps(spec), time.monotonic()
        if self._allowed.get(key, 0) > now:
            return True
        if not spec["user"]:
            return False
        answer = await self._client.create(ACCESS_REVIEWS.path(), {"spec": spec})
        if allowed := answer["status"]["allowed"]:
            self._allowed = {it: until for it, until in self._allowed.items() if until > now}
            self._allowed[key] = now + _TRUSTED_SECONDS
        return allowed


def _sends_a_manifest(review: Review) -> bool:
    """Returns whether it is an apply, client- or server-side, or a replace. Kueue only ever
    patches."""
    now, before = annotations_of(review.obj), annotations_of(review.old)
    if now.get(LAST_APPLIED) != before.get(LAST_APPLIED) or (RECORD in before) > (RECORD in now):
        return True
    manager = review.field_manager
    if not str(manager or "kueue").startswith(_SEND_ONLY_CHANGES):
        return True
    is_client_side = manager in managers_of_annotation(review.obj, LAST_APPLIED)
    return is_client_side or bool(apply_entry(review.obj, str(manager)))
