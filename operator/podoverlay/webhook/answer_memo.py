"""Remembers recent answers, since launchers create the same workload under many names."""

from collections import OrderedDict
from collections.abc import Hashable

import orjson

from podoverlay.engine.context import Context
from podoverlay.engine.resolving import selecting_overlays
from podoverlay.kinds.workload import Workload
from podoverlay.limits import KIB
from podoverlay.webhook.review import Answer, Review

_ANSWERS = 64
_LARGEST = 32 * KIB
# The step reads the name only to match selectors, and never reads the others.
_INCIDENTAL = {"name", "uid", "creationTimestamp", "managedFields"}


class AnswerMemo:
    """A key holds all that an answer depends on, so none ever has to be thrown out as stale."""

    def __init__(self) -> None:
        self._answers: OrderedDict[Hashable, Answer] = OrderedDict()

    @staticmethod
    def key(review: Review, workload: Workload, context: Context) -> Hashable | None:
        if review.operation != "CREATE" or review.size > _LARGEST or context.owner:
            return None
        # An edited overlay is another object.
        selecting = frozenset(selecting_overlays(workload, workload.selector_input(), context))
        metadata = {
            key: value for key, value in workload.metadata.items() if key not in _INCIDENTAL
        }
        return selecting, context.schema, orjson.dumps({**workload.obj, "metadata": metadata})

    def get(self, key: Hashable) -> Answer | None:
        if answer := self._answers.get(key):
            self._answers.move_to_end(key)
        return answer

    def put(self, key: Hashable, answer: Answer) -> None:
        if len(answer.patch) <= _LARGEST:
            self._answers[key] = answer
            if len(self._answers) > _ANSWERS:
                self._answers.popitem(last=False)
