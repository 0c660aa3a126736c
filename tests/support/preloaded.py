"""What every fork starts with."""

import gc
import pkgutil
from importlib import import_module

import podoverlay
from podoverlay.schema.node import bundled_schema

for module in pkgutil.walk_packages(podoverlay.__path__, "podoverlay."):
    if module.name != "podoverlay.__main__":
        import_module(module.name)
bundled_schema()
# Or each fork would copy all of this as it collects garbage.
gc.freeze()
