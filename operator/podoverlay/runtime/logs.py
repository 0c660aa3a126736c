"""JSON logs, with no text that could quote a workload."""

import logging
import traceback
from pathlib import Path
from typing import Any

from pythonjsonlogger.json import JsonFormatter

LEVELS = ("debug", "info", "warning", "error")


class _Formatter(JsonFormatter):
    """One JSON object for each line."""

    def formatException(self, ei: Any) -> str:
        """Returns the traceback and the type. An exception's own message may hold an env value."""
        frames = traceback.extract_tb(ei[2])
        places = (f"{Path(each.filename).name}:{each.lineno} {each.name}" for each in frames)
        return " > ".join([*places, ei[0].__name__])


def configure_logs(level: str) -> None:
    handler = logging.StreamHandler()
    names = {"asctime": "time", "levelname": "level", "name": "logger", "exc_info": "error"}
    handler.setFormatter(
        _Formatter(
            "%(asctime)s %(levelname)s %(name)s %(message)s",
            rename_fields=names,
            datefmt="%Y-%m-%dT%H:%M:%S%z",
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("podoverlay").setLevel(level.upper())
    # Kopf quotes the API server's answers. Its runner says when it has to restart.
    logging.getLogger("kopf").setLevel(logging.CRITICAL)
    # aiohttp logs a caller's bad HTTP as an error, and quotes it.
    logging.getLogger("aiohttp.server").setLevel(logging.CRITICAL)
