"""Takes events from payment processors. Each has a module here, and a line in `processors_of`."""

from ..settings import WorkerSettings
from .adyen import Adyen
from .events import Processor
from .stripe import Stripe


def processors_of(settings: WorkerSettings) -> list[Processor]:
    """Those that have their secret."""
    processors: list[Processor] = []
    if settings.stripe_webhook_secret:
        processors.append(Stripe(settings.stripe_webhook_secret, settings.id))
    if settings.adyen_hmac_key:
        processors.append(Adyen(settings.adyen_hmac_key, settings.adyen_auth))
    return processors
