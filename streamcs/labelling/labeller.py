"""The labeller stage: joins labels to decisions by id, keeps the ledger, and feeds the trainer.

A decision is shown to it three times: to `record` when it is made, to `vouch` a week later, and to
`mature` a maturity window later. Meanwhile it keeps a small case, not the features. Its cases depend only
on what it has been shown, not on how the calls were interleaved, which is what recovery relies on.

The trainer is told of a decision at once, and of each change to its label. A decision that is recorded
without its place in the log, as for the papers' recipe, is told only once, when it is mature.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from streamcs.columns.batches import Decisions, Evidence, Examples, Kind, Labels, Verdict
from streamcs.columns.compiled import Array
from streamcs.columns.container import nest, part
from streamcs.columns.table import Table
from streamcs.columns.units import NEVER, micros
from streamcs.features.evidence import QUIET_WEEK
from streamcs.features.signature import signature_words, signatures
from streamcs.features.stream_time import corroborated, plausible
from streamcs.labelling.feed import Feed, News
from streamcs.labelling.ledger import Entries, Ledger
from streamcs.labelling.standing import first_of_each, standing
from streamcs.schema import Schema
from streamcs.settings import Settings

LABEL_OUTCOMES = ("on_time", "early", "late", "duplicate", "reversed")
NOWHERE = -1
_WAITING, _PENDING, _MATURED = 0, 1, 2  # a waiting case has labels but no decision


class Wait(NamedTuple):
    """A step that is due this long after a decision."""

    span: int
    step: Callable[[Decisions], Evidence]


class Labeller:
    """An alert on 400 turns out to be a fraud. It is booked, net of its cost, once it is mature.

    >>> labeller, decided = Labeller(schema, Settings()), decisions(id=["a", "b"], amount=[100, 400])
    >>> _ = labeller.record(decided, cost=90, place=0)
    >>> labeller.label(frauds(decided[1:])).fraud.tolist()  # evidence against its card, at once
    [1]
    >>> [(told.amount.tolist(), told.fraud.tolist()) for told in labeller.feed.take(lambda _: [decided])]
    [([100.0, 400.0], [False, False]), ([400.0], [True])]
    >>> labeller.ledger.money("pending_recovered"), labeller.ledger.benefit
    (400.0, 0.0)
    >>> _ = labeller.mature(decided)
    >>> labeller.ledger.benefit
    310.0
    """

    def __init__(self, schema: Schema, settings: Settings) -> None:
        self.maturity = micros(settings.time_to_mature)
        self.ledger = Ledger(settings.unverified_alerts)
        self.counts, self.feed = Counter[str](), Feed()
        self._window = micros(settings.label_window)
        self._cases = Table(_case(schema))
        self._schema = schema
        self._latest = {"id_hash": np.zeros(3, np.uint64), "time": np.full(3, NEVER)}

    def __len__(self) -> int:
        return self._cases.size

    @property
    def waits(self) -> list[Wait]:
        """Shortest first. With a short maturity there is no need to vouch."""
        early = [Wait(QUIET_WEEK, self.vouch)] if self.maturity > QUIET_WEEK else []
        return [*early, Wait(self.maturity, self.mature)]

    @property
    def waiting(self) -> int:
        """The labels that have no decision."""
        return int(self._cases.rows["waiting"].sum())

    def record(
        self, decisions: Decisions, cost: float, place: Array | int = NOWHERE, *, is_history: bool = False
    ) -> Evidence:
        """Open a case for each id. `place` is where the log has each decision. History earns nothing."""
        slots = self._claim(decisions.id_hash, decisions.scored_at)
        time = plausible(decisions.time, decisions.scored_at)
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
                after["taught_from"] = np.broadcast_to(place, len(slots))[rows] + 1
                self._teach(decisions[rows], after, np.where(before["waiting"] > 0, before["time"], NEVER))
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
        is_news = self._lesson(before) != self._lesson(after)
        cases["time"][slots[waits & is_news]] = labels.time[waits & is_news]  # until it has one of its own
        told = is_news & (before["taught_from"] > 0)
        self.feed.add(self._news(labels.id_hash[told], after[told], labels.time[told]))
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

    def vouch(self, decisions: Decisions) -> Evidence:
        """A week without a report already speaks for a transaction's entities. A report takes that back."""
        rows, before, after = self._advance(decisions, "vouched", True)
        return self._post(before, after, decisions.scored_at[rows] + QUIET_WEEK)

    def mature(self, decisions: Decisions) -> Evidence:
        """Settle recorded decisions, in the order in which they were made."""
        rows, before, after = self._advance(decisions, "stage", _MATURED)
        at = decisions.scored_at[rows] + self.maturity
        untold = (after["taught_from"] == 0) & (self._lesson(after) != Verdict.UNKNOWN)
        told, fraud = decisions[rows[untold]], after["verdict"][untold] == Verdict.FRAUD
        self.feed.add(Examples.settled(told.numbers, told.categories, told.amount, fraud, at[untold]))
        return self._post(before, after, at)

    def relocate(self, id_hash: Array, place: int) -> None:
        """These decisions have been copied to another log."""
        slots = self._cases.find(id_hash)
        slots = slots[(slots >= 0) & (self._cases.rows["taught_from"][slots] > 0)]
        self._cases.rows["taught_from"][slots] = place + 1

    def close_unclaimed(self, now: int) -> None:
        """Count the labels that waited a whole window for a decision, and forget them."""
        cases = self._cases.rows
        self._forget(np.flatnonzero((cases["waiting"] > 0) & (cases["closes"] < now)))

    def arrays(self) -> dict[str, Array]:
        return self._cases.arrays() | nest("latest", self._latest)

    def load(self, arrays: Mapping[str, Array]) -> None:
        self._cases.load(arrays)
        self._latest |= part("latest", arrays)

    def _advance(self, decisions: Decisions, name: str, value: int) -> tuple[Array, Array, Array]:
        """Set a field of the pending cases. Returns the decisions' rows, and the cases before and after."""
        slots, cases = self._cases.find(decisions.id_hash), self._cases.rows
        rows = first_of_each(slots, (slots >= 0) & (cases["stage"][slots] == _PENDING))
        before = cases[slots[rows]]
        cases[name][slots[rows]] = value
        return rows, before, cases[slots[rows]]

    def _lesson(self, cases: Array) -> Array:
        """What the trainer is told: fraud, unknown or nothing. The delay curve says what nothing is worth."""
        is_unknown = self.ledger.is_unknown(cases["verdict"], cases["alert"])
        return np.where(is_unknown, Verdict.UNKNOWN, Verdict.FRAUD * (cases["verdict"] == Verdict.FRAUD))

    def _teach(self, decisions: Decisions, cases: Array, labelled_at: Array) -> None:
        if (is_taught := cases["taught_from"] > 0).any():
            news = self._news(decisions.id_hash, cases, np.where(labelled_at == NEVER, -NEVER, labelled_at))
            news = news.having(fraud=news.fraud & is_taught)
            self.feed.open(decisions, news, is_taught & (news.kind != Kind.WITHDRAWAL))

    def _news(self, id_hash: Array, cases: Array, at: Array) -> News:
        """A label with no time of its own came at the time that the transactions have reached."""
        reached, lesson, time = self._latest["time"].min(), self._lesson(cases), cases["time"].copy()
        at = np.maximum(time, np.where(at == NEVER, reached if reached < NEVER else time, at))
        kind = np.where(lesson == Verdict.UNKNOWN, Kind.WITHDRAWAL, Kind.CORRECTION).astype(np.int8)
        amount, alert, place = cases["amount"].copy(), cases["alert"].copy(), cases["taught_from"] - 1
        return News(amount, lesson == Verdict.FRAUD, at, kind, id_hash, time, alert, place)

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
        """A fraud counts against its entities at once. Anything else counts for them only after a wait."""
        fraud = (cases["verdict"] == Verdict.FRAUD) & (cases["stage"] != _WAITING)
        has_waited = cases["vouched"] | (cases["stage"] == _MATURED)
        known = has_waited & ~self.ledger.is_unknown(cases["verdict"], cases["alert"])
        return (known & ~fraud).astype(np.int8), fraud.astype(np.int8)


def _case(schema: Schema) -> np.dtype[np.void]:
    return np.dtype(
        [
            ("entities", "<u8", (len(schema.entities),)),
            ("signature", "<u8", (signature_words(schema),)),
            *((name, "<i8") for name in ("time", "closes")),
            ("taught_from", "<i8"),  # one more than its place in the log, or zero if the trainer awaits it
            *((name, "<f8") for name in ("amount", "stake", "risk", "cost")),
            ("waiting", "<i4"),  # labels that came before the decision
            *((name, "i1") for name in ("stage", "verdict")),
            *((name, "?") for name in ("alert", "counted", "vouched")),
        ]
    )


def _entries(cases: Array) -> Entries:
    rest = (cases[name] for name in ("verdict", "alert", "stake", "risk", "cost"))
    return Entries(cases["counted"], cases["stage"] == _MATURED, *rest)
