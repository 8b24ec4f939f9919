"""Posts a backtest's decisions to a ledger, by the file's labels, whether or not those were yet due."""

from collections.abc import Callable

import numpy as np

from streamcs.backtesting.replay import with_maturity
from streamcs.columns.compiled import Array
from streamcs.columns.table import Table
from streamcs.columns.units import NEVER, micros
from streamcs.labelling.duplicates import counted_rows
from streamcs.ledger.card_groups import group_of
from streamcs.ledger.entries import Entries
from streamcs.ledger.ledger import Ledger
from streamcs.policy.hidden_labels import HiddenLabels
from streamcs.policy.prices import Prices
from streamcs.records.actions import Action
from streamcs.records.decisions import Decisions
from streamcs.records.labels import Label
from streamcs.settings import Settings

_CASE = np.dtype(
    [
        ("time", "<i8"),
        ("closes", "<i8"),  # after this, the same id is a new transaction
        ("amount", "<f8"),
        ("exposure", "<f8"),
        ("risk", "<f8"),
        ("chance", "<f8"),
        ("group", "u1"),
        ("action", "u1"),
        ("label", "i1"),
        ("is_open", "?"),
        ("is_on_stopped_card", "?"),
    ]
)

# It is given cases with their entries, and a sign that is 1 to post them or -1 to take them back.
Listener = Callable[[Array, Entries, int], None]


class Bookkeeper:
    """It keeps a case for each id, as the labeller does, because a repeated id is the same money."""

    def __init__(
        self,
        settings: Settings,
        measure_from: int = -NEVER,
        *,
        has_hindsight: bool = True,
        listener: Listener = lambda cases, entries, sign: None,
    ) -> None:
        """Without hindsight, give it only the labels that workers would get. It books as they do."""
        self.ledger = Ledger()
        self.counts = np.zeros(len(Action), int)  # of the measured decisions, by action
        self._hidden_labels = HiddenLabels.of(settings)
        self._prices = Prices.of(settings)
        self._horizon = micros(with_maturity(settings).label_horizon)
        self._measure_from = measure_from
        self._has_hindsight = has_hindsight
        self._listener = listener
        self._cases = Table(_CASE)

    def add(self, decisions: Decisions, label: Array, is_on_stopped_card: Array | None = None) -> Array:
        """Book decisions that are in time order. Returns which are measured, and the first of their id."""
        is_first = np.zeros(len(decisions), bool)
        start = int(np.searchsorted(decisions.time, self._measure_from))
        if start == len(decisions):
            return is_first
        decisions = decisions[start:]
        label = label[start:]

        slots = self._cases.find_or_add(decisions.id_hash, lambda cases: cases["closes"] >= decisions.time[0])
        cases = self._cases.rows
        cases[slots[cases["closes"][slots] < decisions.time]] = 0  # these have closed
        touched = np.unique(slots)
        before = cases.take(touched)

        opening, first_alerts = counted_rows(
            slots,
            is_new=~cases["is_open"][slots],
            has_had_alert=cases["action"][slots] != Action.APPROVE,
            is_alert=decisions.alert,
        )
        columns = {
            "time": decisions.time,
            "amount": decisions.amount,
            "exposure": decisions.exposure,
            "risk": decisions.risk,
            "chance": decisions.chance,
            "group": group_of(decisions),
            "action": decisions.action,
        }
        if is_on_stopped_card is not None:
            columns["is_on_stopped_card"] = is_on_stopped_card[start:]
        for name, column in columns.items():
            cases[name][slots[opening]] = column[opening]
            cases[name][slots[first_alerts]] = column[first_alerts]
        cases["is_open"][slots] = True
        cases["closes"][slots[opening]] = decisions.time[opening] + self._horizon
        has_label = label != Label.NONE
        cases["label"][slots[has_label]] = label[has_label]

        self._post(cases.take(touched), sign=1)
        self._post(before[before["is_open"]], sign=-1)
        self.counts += np.bincount(decisions.action, minlength=len(Action))
        is_first[start + opening] = True
        return is_first

    def _post(self, cases: Array, sign: int) -> None:
        if not len(cases):
            return
        action = cases["action"]
        entries = Entries.with_hindsight(
            cases["label"], action, cases["exposure"], cases["risk"], self._prices
        )
        if not self._has_hindsight:
            chance = cases["chance"]
            is_blocked = self._hidden_labels.is_known_to_be_blocked(action, chance)
            entries = entries.having(
                chance=chance, is_blocked=is_blocked, has_hindsight=~entries.has_hindsight
            )
        if sign > 0:
            self.ledger.post(entries)
        else:
            self.ledger.take_back(entries)
        self._listener(cases, entries, sign)
