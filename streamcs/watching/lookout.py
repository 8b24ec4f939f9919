"""All that a watcher keeps of the traffic, once it knows which fields to follow."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.container import nest, part
from streamcs.columns.units import NEVER
from streamcs.intake.stream_time import StreamClock
from streamcs.policy.prices import Prices
from streamcs.schema import Schema
from streamcs.settings import Settings
from streamcs.watching.feed_incidents import FeedIncidents
from streamcs.watching.incident_book import IncidentBook
from streamcs.watching.surge_incidents import SurgeIncidents
from streamcs.watching.tally import LEAST_SURPRISE, Tally
from streamcs.watching.traits import Traits

_ROWS_PER_SEARCH = 128  # in the long run, which bounds the work however odd the traffic is
_MOST_SEARCHES_SAVED = 64


class Lookout:
    """The tallies give hints, `surges` looks into them, and `feeds` follows each field by itself."""

    def __init__(self, schema: Schema, settings: Settings, traits: Traits, book: IncidentBook) -> None:
        self.schema = schema
        self.prices = Prices.of(settings)
        self.traits = traits
        self.book = book
        self.feeds = FeedIncidents(schema, book)
        self.surges = SurgeIncidents(traits, settings, book)
        self.tally = Tally()
        self.report_tally = Tally()
        self.clock = StreamClock()
        self._searched_until = -NEVER  # each search uses up some rows

    @property
    def now(self) -> int:
        return self.clock.now

    def may_search(self, surprise: float) -> bool:
        """Whether there is room to look into a hint. The less room there is, the stronger it has to be."""
        rows = self.surges.payments.given
        searched_until = max(self._searched_until, rows - _MOST_SEARCHES_SAVED * _ROWS_PER_SEARCH)
        searches_left = (rows - searched_until) // _ROWS_PER_SEARCH
        if searches_left * max(1, surprise / LEAST_SURPRISE) ** 2 < _MOST_SEARCHES_SAVED / 2:
            return False
        self._searched_until = searched_until + _ROWS_PER_SEARCH
        return True

    def arrays(self) -> dict[str, Array]:
        arrays = {"clock": self.clock.state, "searched": np.array([self._searched_until])}
        for name, holder in self._holders().items():
            arrays |= nest(name, holder.arrays())
        return arrays

    def load(self, arrays: Mapping[str, Array]) -> None:
        self.clock.state = arrays["clock"].copy()
        self._searched_until = arrays["searched"].item()
        for name, holder in self._holders().items():
            holder.load(part(name, arrays))

    def _holders(self) -> dict[str, Any]:
        return {
            "feeds": self.feeds,
            "tally": self.tally,
            "report_tally": self.report_tally,
            "payments": self.surges.payments,
            "reports": self.surges.reports,
        }
