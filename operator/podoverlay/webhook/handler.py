"""Hands each admission request to its webhook, and answers for it when it fails."""

import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus

from podoverlay.kinds.batch import fails_open
from podoverlay.kube.errors import ApiError, safe_to_log
from podoverlay.metrics import Metrics
from podoverlay.webhook.review import Answer, BadReview, Review, encode_answer, parse_review

logger = logging.getLogger(__name__)

Webhook = Callable[[Review], Awaitable[Answer]]


class AdmissionHandler:
    def __init__(self, webhooks: Mapping[str, Webhook], metrics: Metrics) -> None:
        self._webhooks, self._metrics = webhooks, metrics

    async def __call__(self, path: bytes, body: bytes) -> tuple[HTTPStatus, bytes]:
        started, name = time.perf_counter(), _name(path)
        if name not in self._webhooks:
            return HTTPStatus.NOT_FOUND, b"POST an AdmissionReview to /mutate or /validate\n"
        try:
            review = parse_review(body)
        except BadReview as error:
            self.count_malformed(path)
            return HTTPStatus.BAD_REQUEST, f"{error}\n".encode()
        answer = await self._answer(name, review)
        encoded = encode_answer(review, answer)
        self._metrics.observe_admission(name, answer.result, time.perf_counter() - started)
        return HTTPStatus.OK, encoded

    def count_malformed(self, path: bytes) -> None:
        if _name(path) in self._webhooks:
            self._metrics.observe_admission(_name(path), "malformed", 0)

    async def _answer(self, name: str, review: Review) -> Answer:
        try:
            return await self._webhooks[name](review)
        except ApiError as error:
            cause = f"could not ask the API server: {safe_to_log(error)}"
            logger.warning(
                "admission failed", extra={"namespace": review.namespace, "cause": cause}
            )
        except Exception as error:
            cause = f"internal error ({type(error).__name__}); the operator's log has the place"
            logger.exception("admission failed", extra={"namespace": review.namespace})
        if review.operation == "DELETE" or name == "notice" or fails_open(review.obj):
            return Answer("failed", warnings=[f"no overlay is applied: {cause}"])
        return Answer("failed", refusal=cause)


def _name(path: bytes) -> str:
    return path.decode("latin-1").strip("/")
