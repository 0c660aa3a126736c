"""Gives the API server the last word on pods, by dry-run creates of a PodTemplate."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from typing import TypeVar

from podoverlay.engine import Cause, PodChecks
from podoverlay.errors import Problem
from podoverlay.kube.client import Client
from podoverlay.kube.errors import ApiError, Invalid, Unreachable, safe_to_log
from podoverlay.kube.resources import POD_TEMPLATES
from podoverlay.schema.validity.gates import WITNESSES
from podoverlay.spec.sample_pods import SamplePod
from podoverlay.tree import Json

logger = logging.getLogger(__name__)

Key = TypeVar("Key", bound=Hashable)
Returned = TypeVar("Returned")

_AT_ONCE = 8
# Well within the time that the API server gives a webhook.
_PATIENCE_SECONDS = 4
_MEMORY_SECONDS, _MOST_VERDICTS = 600, 10_000
_MESSAGE_LENGTH = 300
# A workload may supply what is missing.
_MENDABLE = ("FieldValueRequired", "FieldValueNotFound")


class PodDryRunner:
    """Asks about many templates at once, and remembers the answers for a while."""

    def __init__(self, client: Client, namespace: str) -> None:
        self._client, self._path = client, POD_TEMPLATES.path(namespace)
        self._known: dict[bytes, tuple[Cause, ...]] = {}
        self._known_since = time.monotonic()

    def answers(self) -> PodChecks:
        """Returns what has been said so far."""
        return PodChecks(self._known)

    async def run_until_answered(self, run: Callable[[PodChecks], Awaitable[Returned]]) -> Returned:
        """Returns the engine's result once each template that it moves to has an answer, or must
        wait."""
        if (
            time.monotonic() - self._known_since > _MEMORY_SECONDS
            or len(self._known) > _MOST_VERDICTS
        ):
            self._known, self._known_since = {}, time.monotonic()
        known, deadline = self._known, _deadline()
        while True:
            result = await run(answers := PodChecks(known))
            if not answers.questions:
                return result
            try:
                await self._ask(answers.questions, known, deadline)
            except ApiError as error:
                logger.warning("a move waits, as its dry run failed: %s", safe_to_log(error))
                return await run(PodChecks(known, cautious=True))
            accepted = not any(known[key] for key in answers.questions)
            if accepted and not answers.doubted:
                return result

    async def examine(self, pods: Sequence[SamplePod]) -> tuple[list[Problem], list[Problem]]:
        """Returns an overlay's faults that no workload could mend, and those that one could."""
        answers: dict[int, tuple[Cause, ...]] = {}
        await self._ask(dict(enumerate(pod.template for pod in pods)), answers, _deadline())
        faults: list[Problem] = []
        doubts: list[Problem] = []
        for number, pod in enumerate(pods):
            for field, reason, message in answers[number]:
                if reason in _MENDABLE:
                    text = f"left out of workloads that don't make up for this: {message}"
                    doubts.append(Problem(pod.place_of(field), text))
                else:
                    text = f"this cluster refuses it: {message}; change it, or leave it out"
                    faults.append(Problem(pod.place_of(field), text))
        return faults, doubts

    async def gates_off(self) -> frozenset[str]:
        answers: dict[str, tuple[Cause, ...]] = {}
        await self._ask(WITNESSES, answers, _deadline())
        return frozenset(gate for gate, causes in answers.items() if causes)

    async def _ask(
        self, templates: Mapping[Key, Json], answers: dict[Key, tuple[Cause, ...]], deadline: float
    ) -> None:
        """Keeps each answer as it comes, so that a second try goes on where the first ended."""
        waiting = iter(templates.items())

        async def work() -> None:
            for key, template in waiting:
                answers[key] = await self._causes(template)

        try:
            async with asyncio.timeout_at(deadline), asyncio.TaskGroup() as group:
                for _ in range(min(_AT_ONCE, len(templates))):
                    group.create_task(work())
        except* TimeoutError:
            raise Unreachable("the API server did not answer in time") from None
        except* ApiError as errors:
            raise errors.exceptions[0] from None

    async def _causes(self, template: Json) -> tuple[Cause, ...]:
        head = {"apiVersion": POD_TEMPLATES.api_version, "kind": POD_TEMPLATES.kind}
        body = head | {"metadata": {"generateName": "podoverlay-"}, "template": template}
        try:
            await self._client.create(self._path, body, dryRun="All", fieldValidation="Ignore")
        except Invalid as error:
            return tuple(
                Cause(
                    cause.get("field", "").removeprefix("template."),
                    cause.get("reason", ""),
                    cause.get("message", "")[:_MESSAGE_LENGTH],
                )
                for cause in error.causes
            )
        return ()


def _deadline() -> float:
    return asyncio.get_running_loop().time() + _PATIENCE_SECONDS
