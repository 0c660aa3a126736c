import asyncio
import threading
from types import SimpleNamespace

import pytest

from podoverlay.cpu_sharing import Busy, CpuSharing, OutOfTime
from podoverlay.kinds.workload import Workload
from podoverlay.schema.node import bundled_schema
from podoverlay.webhook.mutation import Mutator
from podoverlay.webhook.review import Review
from tests.support.builders import KINDS, ray_cluster


@pytest.mark.parametrize(("failure", "checks"), [(Busy, 0), (OutOfTime, 0), (KeyError, 1)])
def test_a_request_that_fails_is_never_checked_on_the_event_loop(failure, checks, monkeypatch):
    async def fail(*_):
        raise failure

    threads = []
    monkeypatch.setattr(Mutator, "_mutate", fail)
    monkeypatch.setattr(Workload, "shape_problems", lambda *_: threads.append(threading.current_thread()))  # fmt: skip
    view = SimpleNamespace(client=None, rules=SimpleNamespace(account=""), overlays=SimpleNamespace(schema=bundled_schema()))  # fmt: skip
    review = Review("1", "CREATE", "default", ray_cluster(), {}, False, None, {}, 0)
    with pytest.raises(failure):
        asyncio.run(Mutator(view, KINDS, None, CpuSharing(threads=1), None)(review))
    assert [it is threading.main_thread() for it in threads] == [False] * checks
