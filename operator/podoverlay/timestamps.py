"""Times as Kubernetes writes them, and as seconds since 1970."""

import time
from datetime import UTC, datetime


def timestamp(seconds: float | None = None) -> str:
    moment = datetime.fromtimestamp(time.time() if seconds is None else seconds, UTC)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def seconds_of(text: str) -> int:
    """Returns a timestamp as seconds since 1970. Raises ValueError."""
    return int(datetime.fromisoformat(text).timestamp())
