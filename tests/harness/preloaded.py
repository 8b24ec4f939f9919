"""What the fork server loads. Each command imports the workers itself: they draw their ids on import."""

import gc
from importlib import import_module

from streamcs_workers.services.loop.warm_up import warm_up

for name in ("kafka", "prometheus_client", "typer", "streamcs.learning.boosting"):
    import_module(name)
warm_up()
gc.freeze()
