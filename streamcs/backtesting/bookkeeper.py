"""Posts a backtest's decisions to a ledger, by the file's labels, whether or not those were yet due."""

from collections.abc import Callable

import numpy as np

from streamcs.backtesting.replay import with_maturity
from streamcs.columns.compiled import Array
from streamcs.columns.occurrences import last_of_each
from streamcs.columns.units import NEVER, micros
from streamcs.labelling.cases import CASE, Cases, Stage, minute_of
from streamcs.labelling.repeated_ids import enter
from streamcs.labelling.terms import Terms
from streamcs.ledger.card_groups import group_of
from streamcs.ledger.entries import Entries
from streamcs.ledger.ledger import Ledger
from streamcs.policy.hidden_labels import HiddenLabels
from streamcs.policy.prices import Prices
from streamcs.records.actions import Action
from streamcs.records.decisions import Decisions
from streamcs.records.labels import Label, Labels
from streamcs.records.standing_label import as_kept
from streamcs.settings import Settings

# A case, with what a statement needs to know of the decision that is on the books.
_DETAILED_CASE = np.dtype(
    [*CASE.descr, ("date", "<i8"), ("amount", "<f8"), ("group", "u1"), ("is_on_stopped_card", "?")]
)

# It is given cases with their entries, and a sign that is 1 to post them or -1 to take them back.
Listener = Callable[[Array, Entries, int], None]


class Bookkeeper:
    """The books of one policy in a backtest.

    It books the labeller's own kind of case by the labeller's rules, but each is mature at once.
    """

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
        self.alerts = 0  # that went out
        self._terms = Terms(HiddenLabels.of(settings))
        self._prices = Prices.of(settings)
        self._horizon = micros(with_maturity(settings).label_horizon)
        self._measure_from = measure_from
        self._has_hindsight = has_hindsight
        self._listener = listener
        self._cases = Cases(_DETAILED_CASE)

    def add(self, decisions: Decisions, label: Array, is_on_stopped_card: Array | None = None) -> Array:
        """Book decisions that are in time order. Returns which are measured, and the first of their id."""
        is_first = np.zeros(len(decisions), bool)
        start = int(np.searchsorted(decisions.time, self._measure_from))
        if start == len(decisions):
            return is_first
        decisions = decisions[start:]
        own = self._cases_of(decisions)
        if is_on_stopped_card is not None:
            own["is_on_stopped_card"] = is_on_stopped_card[start:]

        self._cases.closed_before = int(minute_of(decisions.time[0]))
        found = self._cases.get(decisions.id_hash)
        found[self._cases.is_closed(found, minute_of(decisions.time))] = 0
        entered = enter(self._cases, decisions, found, own)

        last_rows = last_of_each(decisions.id_hash)
        before = found.take(last_rows)
        self._post(self._labelled(decisions, label[start:], last_rows), sign=1)
        self._post(before[before["is_booked"]], sign=-1)
        self._post(entered.spent, sign=1, only_fees=True)
        self.counts += np.bincount(decisions.action, minlength=len(Action))
        self.alerts += int(decisions.is_new_alert.sum())
        is_first[start + entered.opening.rows] = True
        return is_first

    def _cases_of(self, decisions: Decisions) -> Array:
        cases = self._terms.cases_of(decisions, self._prices, _DETAILED_CASE)
        cases["stage"] = Stage.MATURED
        cases["is_booked"] = True
        cases["closes"] = minute_of(decisions.time + self._horizon)
        cases["date"] = decisions.time
        cases["amount"] = decisions.amount
        cases["group"] = group_of(decisions)
        return cases

    def _labelled(self, decisions: Decisions, label: Array, last_rows: Array) -> Array:
        """The case of each id, which is stored with the label that stands after these."""
        ids = decisions.id_hash[last_rows]
        cases = self._cases.get(ids)
        labels = Labels(decisions.id_hash, label, decisions.time, decisions.time)[label != Label.NONE]
        case_of_label = np.searchsorted(ids, labels.id_hash)
        cases["label"][case_of_label] = as_kept(labels, earlier=cases["label"][case_of_label]).label
        self._cases.put(ids, cases)
        return cases

    def _post(self, cases: Array, sign: int, *, only_fees: bool = False) -> None:
        if not len(cases):
            return
        entries = self._terms.entries(cases)
        if self._has_hindsight:
            entries = entries.seen_with_hindsight()
        if only_fees:
            entries = entries.only_their_fees()
            cases["amount"] = 0
        if sign > 0:
            self.ledger.post(entries)
        else:
            self.ledger.take_back(entries)
        self._listener(cases, entries, sign)
