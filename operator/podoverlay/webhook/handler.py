"""Hands each admission request to its webhook, and answers for it when it fails."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus

from podoverlay.cpu_sharing import Busy, OutOfTime
from podoverlay.kinds.registry import KindRegistry
from podoverlay.kube.errors import ApiError, safe_to_log
from podoverlay.limits import CPU_SECONDS
from podoverlay.metrics import Metrics
from podoverlay.webhook.review import Answer, BadReview, Review, encode_answer, parse_review

logger = logging.getLogger(__name__)
Webhook = Callable[[Review], Awaitable[Answer]]
_OUT_OF_TIME = (
    f"this takes more than the limit of {CPU_SECONDS} s of CPU time; "
    "use fewer or smaller overlays, or fewer roles"
)
_COUNTED_AS = dict.fromkeys(("apply", "first", "standalone"), "mutate")
_BUSY = "too many large requests from this namespace are waiting; try again"


class AdmissionHandler:
    """From a request's body to its answer's, with the metrics of both."""

    def __init__(
        self, webhooks: Mapping[str, Webhook], kinds: KindRegistry, metrics: Metrics
    ) -> None:
        self._webhooks, self._kinds, self._metrics = webhooks, kinds, metrics

    async def handle(self, name: str, body: bytes) -> tuple[HTTPStatus, bytes]:
        """Returns a status and a body, which is JSON if the status is OK, and otherwise text."""
        started = time.perf_counter()
        if name not in self._webhooks:
            return HTTPStatus.NOT_FOUND, b"POST an AdmissionReview to /mutate or /validate\n"
        try:
            review = parse_review(body)
        except BadReview as error:
            self.count_malformed(name)
            return error.status, f"{error}\n".encode()
        answer = await self._answer(name, review)
        encoded = encode_answer(review, answer)
        observation = _COUNTED_AS.get(name, name), answer.result, time.perf_counter() - started
        # Once the answer is on its way.
        asyncio.get_running_loop().call_soon(self._metrics.observe_admission, *observation)
        return HTTPStatus.OK, encoded

    def count_malformed(self, name: str) -> None:
        if name in self._webhooks:
            self._metrics.observe_admission(_COUNTED_AS.get(name, name), "malformed", 0)

    async def _answer(self, name: str, review: Review) -> Answer:
        result, code = "failed", HTTPStatus.SERVICE_UNAVAILABLE
        try:
            return await self._webhooks[name](review)
        except OutOfTime:
            result, code, cause = "refused", HTTPStatus.BAD_REQUEST, _OUT_OF_TIME
        except Busy:
            result, code, cause = "refused", HTTPStatus.TOO_MANY_REQUESTS, _BUSY
        except ApiError as error:
            cause = f"could not ask the API server: {safe_to_log(error)}"
            logger.warning(
                "admission failed", extra={"namespace": review.namespace, "cause": cause}
            )
        except Exception as error:  # a bug of ours fails this request, and changes nothing
            cause = f"internal error ({type(error).__name__}); the operator's log has the place"
            logger.exception("admission failed", extra={"namespace": review.namespace})
        workload = self._kinds.workload(review.obj)
        fails_open = workload and workload.hooks.fails_open(workload)
        if review.operation == "DELETE" or name in ("notice", "apply") or fails_open:
            return Answer("failed", warnings=[f"no overlay is applied: {cause}"])
        return Answer(result, refusal=cause, code=code)
