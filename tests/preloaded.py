"""What every fork starts with."""

import gc
from importlib import import_module

from podoverlay.schema.node import bundled_schema

for name in ("runtime.replica", "cli.diff", "cli.explain", "cli.render", "expressions.library"):
    import_module(f"podoverlay.{name}")
import_module("tests.forks")
bundled_schema()
# Or each fork would copy all of this as it collects garbage.
gc.freeze()
