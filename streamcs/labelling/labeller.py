"""The labeller stage: joins labels to decisions by id, keeps the ledger, and makes examples.

A decision is shown to it twice: to `record` when it is made, and to `mature` a maturity window
later. Between the two it keeps a small case, not the features. Its cases depend only on what it has
been shown, not on how those three kinds of call were interleaved, which is what recovery relies on.
"""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from streamcs.columns.batches import Decisions, Evidence, Examples, Labels, Verdict
from streamcs.columns.compiled import Array
from streamcs.columns.container import nest, part
from streamcs.columns.table import Table
from streamcs.columns.units import NEVER, micros
from streamcs.features.clock import corroborated, plausible
from streamcs.features.signature import signature_words, signatures
from streamcs.labelling.ledger import Entries, Ledger
from streamcs.labelling.standing import first_of_each, standing
from streamcs.schema import Schema
from streamcs.settings import DEFAULT_MATURITY, Settings

LABEL_OUTCOMES = ("on_time", "early", "late", "duplicate", "reversed")
_WAITING, _PENDING, _MATURED = 0, 1, 2  # a waiting case has labels but no decision


class Labeller:
    """An alert on 400 turns out to be a fraud. It is booked, net of its cost, once it is mature.

    >>> labeller, decided = Labeller(schema, Settings()), decisions(id=["a", "b"], amount=[100, 400])
    >>> _ = labeller.record(decided, cost=90)
    >>> labeller.label(frauds(decided[1:])).fraud.tolist()  # evidence against its card, at once
    [1]
    >>> labeller.ledger.money("pending_recovered"), labeller.ledger.benefit
    (400.0, 0.0)
    >>> examples, _ = labeller.mature(decided)
    >>> examples.fraud.tolist(), labeller.ledger.benefit
    ([False, True], 310.0)
    """

    def __init__(self, schema: Schema, settings: Settings) -> None:
        self.maturity = micros(DEFAULT_MATURITY if settings.maturity is None else settings.maturity)
        self.ledger = Ledger(settings.unverified_alerts)
        self.counts = Counter[str]()
        self._window = micros(settings.label_window)
        self._cases = Table(_case(schema))
        self._schema = schema
        self._latest = {"id_hash": np.zeros(3, np.uint64), "time": np.full(3, NEVER)}

    def __len__(self) -> int:
        return self._cases.size

    def record(self, decisions: Decisions, cost: float, *, is_history: bool = False) -> Evidence:
        """Open a case for each id. History earns nothing."""
        slots, time = (
            self._claim(decisions.id_hash, decisions.scored_at),
            plausible(decisions.time, decisions.scored_at),
        )
        cases = self._cases.rows
        opens, retries = standing(
            slots, cases["stage"][slots] == _WAITING, cases["alert"][slots], decisions.alert
        )
        self.counts["duplicate_transaction"] += len(slots) - len(opens)
        self.counts["early"] += int(cases["waiting"][slots[opens]].sum())
        evidence = []
        for rows in (opens, retries) if len(retries) else (opens,):
            before, after = cases[slots[rows]], cases[slots[rows]]
            after["cost"], after["counted"] = cost, not is_history
            for name in ("stake", "risk", "alert"):
                after[name] = getattr(decisions, name)[rows]
            if rows is opens:
                after["stage"], after["waiting"], after["time"] = _PENDING, 0, time[rows]
                after["entities"], after["amount"] = decisions.entities[rows], decisions.amount[rows]
                after["signature"] = signatures(decisions, self._schema)[rows]
                after["closes"] = decisions.scored_at[rows] + self.maturity + self._window
            cases[slots[rows]] = after
            evidence.append(self._post(before, after, decisions.scored_at[rows]))
        self._redate(decisions.id_hash, time)
        return Evidence.concat(evidence)

    def label(self, labels: Labels) -> Evidence:
        """Apply labels in order. The last word on an id stands."""
        slots = self._claim(labels.id_hash, labels.at)
        cases = self._cases.rows
        before = cases[slots]
        order = np.argsort(slots, kind="stable")
        follows = np.flatnonzero(slots[order][1:] == slots[order][:-1])
        before["verdict"][order[follows + 1]] = labels.verdict[order[follows]]
        after = before.copy()
        after["verdict"] = labels.verdict
        last = np.delete(order, follows)
        cases["verdict"][slots[last]] = labels.verdict[last]

        waits = before["stage"] == _WAITING
        np.add.at(cases["waiting"], slots[waits], 1)
        np.maximum.at(cases["closes"], slots[waits], labels.at[waits] + self._window)
        first, same = before["verdict"] == Verdict.SILENT, before["verdict"] == labels.verdict
        self.counts.update(
            read=len(labels),
            on_time=int((first & (before["stage"] == _PENDING)).sum()),
            late=int((first & (before["stage"] == _MATURED)).sum()),
            duplicate=int((~waits & same).sum()),
            reversed=int((~waits & ~first & ~same).sum()),
        )
        return self._post(before, after, labels.at)

    def mature(self, decisions: Decisions) -> tuple[Examples, Evidence]:
        """Settle recorded decisions, in the order in which they were made."""
        slots = self._cases.find(decisions.id_hash)
        is_pending = (slots >= 0) & (self._cases.rows["stage"][slots] == _PENDING)
        rows = first_of_each(slots, is_pending)
        before = self._cases.rows[slots[rows]]
        after = before.copy()
        after["stage"] = self._cases.rows["stage"][slots[rows]] = _MATURED
        at = decisions.scored_at[rows] + self.maturity
        fraud = after["verdict"] == Verdict.FRAUD
        examples = Examples(decisions.numbers[rows], decisions.categories[rows], after["amount"], fraud, at)
        known = ~self.ledger.is_unknown(after["verdict"], after["alert"])
        return examples[known], self._post(before, after, at)

    def close_unclaimed(self, now: int) -> None:
        """Count the labels that waited a whole window for a decision, and forget them."""
        cases = self._cases.rows
        self._forget(np.flatnonzero((cases["waiting"] > 0) & (cases["closes"] < now)))

    def arrays(self) -> dict[str, Array]:
        return self._cases.arrays() | nest("latest", self._latest)

    def load(self, arrays: Mapping[str, Array]) -> None:
        self._cases.load(arrays)
        self._latest |= part("latest", arrays)

    def _redate(self, id_hash: Array, time: Array) -> None:
        """Evidence that is dated ahead would age all that is known of its entities."""
        id_hash, time = np.append(self._latest["id_hash"], id_hash), np.append(self._latest["time"], time)
        self._latest, true = {"id_hash": id_hash[-3:], "time": time[-3:]}, corroborated(time)
        ahead = np.flatnonzero(true < time[1:-2])
        slots = self._cases.find(id_hash[1:-2][ahead])
        np.minimum.at(self._cases.rows["time"], slots[slots >= 0], true[ahead][slots >= 0])

    def _claim(self, ids: Array, at: Array) -> Array:
        def is_live(cases: Array) -> Array:
            # Waiting labels leave through `close_unclaimed`, to be counted.
            live: Array = (
                (cases["stage"] == _PENDING) | (cases["waiting"] > 0) | (cases["closes"] >= at.min())
            )
            return live

        slots = self._cases.claim(ids, is_live)
        cases = self._cases.rows
        closed = (
            (cases["stage"][slots] != _PENDING)
            & (cases["closes"][slots] < at)
            & (cases["closes"][slots] != 0)
        )
        self._forget(np.unique(slots[closed]))
        return slots

    def _forget(self, slots: Array) -> None:
        self.counts["unclaimed"] += int(self._cases.rows["waiting"][slots].sum())
        self._cases.rows[slots] = np.zeros((), self._cases.rows.dtype)

    def _post(self, before: Array, after: Array, at: Array) -> Evidence:
        self.ledger.post(_entries(after), _entries(before))
        (was_legitimate, was_fraud), (legitimate, fraud) = self._testimony(before), self._testimony(after)
        legitimate, fraud = legitimate - was_legitimate, fraud - was_fraud
        evidence = Evidence(
            after["entities"], after["signature"], after["time"], after["amount"], legitimate, fraud, at
        )
        return evidence[((legitimate != 0) | (fraud != 0)) & (after["entities"].shape[1] > 0)]

    def _testimony(self, cases: Array) -> tuple[Array, Array]:
        """A fraud counts against its entities at once. Anything else counts for them only when mature."""
        fraud = (cases["verdict"] == Verdict.FRAUD) & (cases["stage"] != _WAITING)
        known = (cases["stage"] == _MATURED) & ~self.ledger.is_unknown(cases["verdict"], cases["alert"])
        return (known & ~fraud).astype(np.int8), fraud.astype(np.int8)


def _case(schema: Schema) -> np.dtype[np.void]:
    return np.dtype(
        [
            ("entities", "<u8", (len(schema.entities),)),
            ("signature", "<u8", (signature_words(schema),)),
            *((name, "<i8") for name in ("time", "closes")),
            *((name, "<f8") for name in ("amount", "stake", "risk", "cost")),
            ("waiting", "<i4"),  # labels that came before the decision
            *((name, "i1") for name in ("stage", "verdict")),
            *((name, "?") for name in ("alert", "counted")),
        ]
    )


def _entries(cases: Array) -> Entries:
    rest = (cases[name] for name in ("verdict", "alert", "stake", "risk", "cost"))
    return Entries(cases["counted"], cases["stage"] == _MATURED, *rest)
