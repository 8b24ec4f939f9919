"""What the fork server loads, so that no command has to: the application, and its compiled loops."""

import gc
import pkgutil
from importlib import import_module

import streamcs_workers
from streamcs_workers.services.loop.warm_up import warm_up

_RUN_WHEN_IMPORTED = ("__main__", "migrations.env")

for module in pkgutil.walk_packages(streamcs_workers.__path__, "streamcs_workers."):
    if not module.name.endswith(_RUN_WHEN_IMPORTED):
        import_module(module.name)
warm_up()
gc.freeze()
