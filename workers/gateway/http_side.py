"""The part of a gateway that needs neither Kafka nor a disk, and so answers during an outage."""

from dataclasses import replace

from streamcs.reading.derived import Derivations
from streamcs.schema import Schema

from ..messages.intake import TopicIntake
from ..monitoring.metrics import GatewayMetrics
from ..processors import processors_of
from ..settings import WorkerSettings
from . import api
from .fallback import FallbackRules
from .handler import Handler
from .inlet import Inlet
from .pending_requests import PendingRequests
from .unknown_fields import UnknownFields


def settings_for_requests(settings: WorkerSettings, schema: Schema) -> WorkerSettings:
    """A retry is known by its id, so a record must have one. A body is always JSON."""
    return replace(settings, id=schema.id, registry_url=None)


class HttpSide:
    """Puts each request among the `pending`, for a driver to answer, and gives the fallback if none does."""

    def __init__(
        self, schema: Schema, settings: WorkerSettings, metrics: GatewayMetrics, pending: PendingRequests
    ) -> None:
        self.pending = pending
        self.fallback_rules = FallbackRules(schema, settings, self.pending)
        intake = TopicIntake(schema, settings, pause=lambda _: None)
        named = (*settings.ignore, *settings.sensitive, *settings.pass_through)
        other_fields = Derivations(settings).sources([*named, *(settings.derived or ())])
        handler = Handler(
            self.pending,
            self.fallback_rules,
            metrics,
            settings.deadline.total_seconds(),
            transaction_fields=UnknownFields([*intake.transaction_fields, *other_fields]),
            label_fields=UnknownFields([*intake.label_fields, *intake.transaction_fields, *other_fields]),
        )
        inlets = [
            Inlet(processor, schema.id, learns_from_tests=settings.test_events == "learn")
            for processor in processors_of(settings)
        ]
        app = api.build(handler, schema, settings.gateway_token, metrics, inlets)
        self.server = api.Server(app, settings)
