"""The labeller stage: joins labels to decisions by id, keeps the ledger, and feeds the trainer.

A decision is shown to it three times: to `record` when it is made, to `vouch` a week later, and to
`mature` a maturity window later. Meanwhile it keeps a small case. Its cases depend only on what it has
been shown, not on how the calls were interleaved, which is what recovery relies on.

The trainer is told of a decision at once, and of each change to its label. A decision that is recorded
as not taught, as for the papers' recipe, is told only once, when it is mature.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.container import nest, part
from streamcs.columns.units import NEVER, micros
from streamcs.features.evidence import QUIET_WEEK
from streamcs.features.stream_time import corroborated, plausible
from streamcs.labelling.cases import CASE, Cases, Stage, is_blank, minute_of
from streamcs.labelling.first_release import migrated
from streamcs.labelling.recall import Parties, Recall, looked_up, matched
from streamcs.labelling.standing import first_of_each, standing
from streamcs.ledger.ledger import Entries, Ledger
from streamcs.ledger.side_ledger import SideLedger
from streamcs.records.decisions import Decisions
from streamcs.records.evidence import Evidence
from streamcs.records.examples import Examples, Kind
from streamcs.records.labels import Label, Labels
from streamcs.schema import Schema
from streamcs.settings import Settings

LABEL_OUTCOMES = ("on_time", "early", "late", "duplicate", "reversed")
_MOST_WAITING, _ANYWHERE = 2**16 - 1, 2**63 - 1


class Wait(NamedTuple):
    """A step that is due this long after a decision."""

    span: int
    step: Callable[[Decisions, int], Evidence]  # given the place in the log that they end before
    stage: Stage


class Labeller:
    """An alert on 400 turns out to be a fraud. It is booked, net of its cost, once it is mature.

    >>> decided = decisions(id=["a", "b"], amount=[100, 400])
    >>> labeller = Labeller(schema, Settings(), recall=lambda places: [decided])
    >>> _ = labeller.record(decided, cost=90, place=0)
    >>> labeller.label(frauds(decided[1:])).fraud.tolist()  # evidence against its card, at once
    [1]
    >>> [(told.amount.tolist(), told.fraud.tolist()) for told in labeller.take_examples()]
    [([100.0, 400.0], [False, False]), ([400.0], [True])]
    >>> labeller.ledger.money("pending_recovered"), labeller.ledger.benefit
    (400.0, 0.0)
    >>> _ = labeller.mature(decided)
    >>> labeller.ledger.benefit
    310.0
    """

    def __init__(self, schema: Schema, settings: Settings, recall: Recall = lambda places: ()) -> None:
        self.maturity, self.recall = micros(settings.time_to_mature), recall
        self.ledger, self.counts, self.cases = Ledger(settings.unverified_alerts), Counter[str](), Cases()
        self.side_ledger = SideLedger()
        self.claimed: list[Array] | None = None  # if a list, it gains the ids of labels that found a decision
        self.inherited: Parties | None = None  # of the first release's cases
        self._schema, self._window = schema, micros(settings.label_window)
        self._examples, self._terms = list[Examples](), list[tuple[float, float]]()
        self._waiting_until = Counter[int]()  # labels by their last minute, so that no case need be read
        self._latest = {"id_hash": np.zeros(3, np.uint64), "time": np.full(3, NEVER)}

    @property
    def waits(self) -> list[Wait]:
        """Shortest first. With a short maturity there is no need to vouch."""
        early = (
            [Wait(QUIET_WEEK, self.presume_legitimate, Stage.PRESUMED_LEGITIMATE)]
            if self.maturity > QUIET_WEEK
            else []
        )
        return [*early, Wait(self.maturity, self.mature, Stage.MATURED)]

    @property
    def waiting(self) -> int:
        """The labels that have no decision."""
        return self._waiting_until.total()

    def record(
        self,
        decisions: Decisions,
        cost: float,
        place: Array | int,
        *,
        is_taught: bool = True,
        is_history: bool = False,
    ) -> Evidence:
        """Open a case for each id. `place` is where the log has each decision. History earns nothing."""
        ids, time = decisions.id_hash, plausible(decisions.time, decisions.scored_at)
        cases = self._open_at(ids, decisions.scored_at)
        opens, retries = standing(ids, cases["stage"] == Stage.WAITING, cases["alert"], decisions.alert)
        self.counts["duplicate_transaction"] += len(ids) - len(opens)
        evidence = []
        for rows in (opens, retries) if len(retries) else (opens,):
            some = decisions if len(rows) == len(ids) else decisions[rows]
            before = cases.take(rows) if rows is opens else self.cases.get(some.id_hash)
            after = before.copy()
            after["cost"], after["counted"] = self._numbered(cost, some.chance), not is_history
            after["stake"], after["risk"], after["alert"] = some.exposure, some.risk, some.alert
            if rows is opens:
                after["stage"], after["waiting"], after["time"] = Stage.PENDING, 0, time[rows]
                after["place"], after["taught"] = np.broadcast_to(place, len(ids))[rows], is_taught
                closes = minute_of(some.scored_at + self.maturity + self._window)
                after["closes"] = np.maximum(closes, before["closes"])
                self._count_waiting(before, -1)
                self.counts["early"] += int(before["waiting"].sum())
                self._claim(some.id_hash[before["waiting"] > 0])
                if is_taught:
                    self._teach(some, after, np.where(before["waiting"] > 0, before["time"], -NEVER))
            self.cases.put(some.id_hash, after)
            evidence.append(self._post(before, after, some, some.scored_at))
        self._redate(ids, time)
        return Evidence.concat(evidence)

    def label(self, labels: Labels) -> Evidence:
        """Apply labels in order. The last word on an id stands."""
        before = self._open_at(labels.id_hash, labels.at)
        ids, first, which = np.unique(labels.id_hash, return_index=True, return_inverse=True)
        cases, order = before.take(first), np.argsort(which, kind="stable")
        follows = np.flatnonzero(which[order][1:] == which[order][:-1])
        before["verdict"][order[follows + 1]] = labels.label[order[follows]]
        after = before.copy()
        after["verdict"], cases["verdict"] = labels.label, labels.label[np.delete(order, follows)]

        waits, is_news = before["stage"] == Stage.WAITING, self._lesson(before) != self._lesson(after)
        self._count_waiting(cases, -1)
        cases["waiting"] = (cases["waiting"] + np.bincount(which, waits)).clip(max=_MOST_WAITING)
        cases["time"][which[waits & is_news]] = labels.time[waits & is_news]  # until it has one of its own
        np.maximum.at(cases["closes"], which[waits], minute_of(labels.at[waits] + self._window))
        self._count_waiting(cases, 1)
        self.cases.put(ids, cases)
        self._claim(labels.id_hash[~waits])

        is_first, same = before["verdict"] == Label.NONE, before["verdict"] == labels.label
        self.counts.update(
            read=len(labels),
            on_time=int((is_first & ~waits & (before["stage"] != Stage.MATURED)).sum()),
            late=int((is_first & (before["stage"] == Stage.MATURED)).sum()),
            duplicate=int((~waits & same).sum()),
            reversed=int((~waits & ~is_first & ~same).sum()),
        )
        self.ledger.post(self._entries(after), self._entries(before))
        matters = (
            is_news
            & ~waits
            & (
                after["taught"]
                | bool(self._schema.entities or self.side_ledger.rules or self.side_ledger.rivals)
            )
        )
        return self._correct(labels[matters], before[matters], after[matters])

    def presume_legitimate(self, decisions: Decisions, end: int = _ANYWHERE) -> Evidence:
        """A week without a report already speaks for a transaction's entities. A report takes that back."""
        due, before, after = self._advance(decisions, end, Stage.PRESUMED_LEGITIMATE)
        return self._evidence(before, after, Parties.to(due, self._schema), due.scored_at + QUIET_WEEK)

    def mature(self, decisions: Decisions, end: int = _ANYWHERE) -> Evidence:
        """Settle recorded decisions, in the order in which they were made."""
        due, before, after = self._advance(decisions, end, Stage.MATURED)
        self._post_aside(due, before, after)
        at = due.scored_at + self.maturity
        untold = ~after["taught"] & (self._lesson(after) != Label.UNKNOWN)
        told, fraud = due[untold], after["verdict"][untold] == Label.FRAUD
        self._examples.append(Examples.settled(told.numbers, told.categories, told.amount, fraud, at[untold]))
        return self._post(before, after, due, at)

    def take_examples(self) -> list[Examples]:
        """What the trainer has yet to be told."""
        examples, self._examples = self._examples, []
        examples = [some if some.chance.all() else some[some.chance > 0] for some in examples]
        return [some for some in examples if len(some)]

    def release(self, ids: Array) -> None:
        """Stop waiting for these decisions, which another partition has."""
        ids = np.unique(ids)
        self._forget(ids[self.cases.get(ids)["waiting"] > 0])

    def close(self, now: int) -> None:
        """Forget the cases whose window has passed, and count the labels that waited in vain."""
        self.cases.closed_before = max(self.cases.closed_before, int(minute_of(now)))
        for minute in [minute for minute in self._waiting_until if minute < self.cases.closed_before]:
            self.counts["unclaimed"] += self._waiting_until.pop(minute)
        if self.inherited:
            self.inherited = self.inherited[self.cases.get(self.inherited.id_hash)["place"] < 0]

    def arrays(self) -> dict[str, Array]:
        return {
            **self.cases.arrays(),
            "costs": self._costs_and_chances[:-1, 0],
            "chances": self._costs_and_chances[:-1, 1],
            "waiting_until": np.array([*(+self._waiting_until).items()], np.int64).reshape(-1, 2),
            **nest("latest", self._latest),
            **nest("inherited", self.inherited.arrays() if self.inherited else {}),
        }

    def load(self, arrays: Mapping[str, Array]) -> None:
        arrays = arrays if "costs" in arrays else migrated(arrays)
        self.cases.load(arrays)
        costs, self._latest = arrays["costs"], self._latest | part("latest", arrays)
        self._terms = list(
            zip(costs.tolist(), arrays.get("chances", np.ones(len(costs))).tolist(), strict=True)
        )
        self.inherited = Parties.of(parties) if (parties := part("inherited", arrays)) else None
        for minute, labels in arrays["waiting_until"].tolist():
            self._waiting_until[minute] += labels

    def _advance(self, decisions: Decisions, end: int, stage: Stage) -> tuple[Decisions, Array, Array]:
        """The decisions whose cases reach this stage now, and those cases before and after."""
        cases = self.cases.get(decisions.id_hash)
        # A repeated id's case may have closed since, and been opened again by a later decision.
        is_due = (cases["stage"] > Stage.WAITING) & (cases["stage"] < stage) & (cases["place"] < end)
        rows = first_of_each(decisions.id_hash, is_due)
        due, before = decisions if len(rows) == len(cases) else decisions[rows], cases.take(rows)
        after = cases.take(rows)
        after["stage"] = stage
        self.cases.age(due.id_hash, after)
        return due, before, after

    def _correct(self, labels: Labels, before: Array, after: Array) -> Evidence:
        """Tell the trainer and the scorers. Neither is told of a decision that has left the log."""
        found = [(np.empty(0, int), Parties.none(self._schema))]
        if recalled := looked_up(labels.id_hash, after["place"], self.recall):
            rows, logged = recalled
            self._post_aside(logged, before[rows], after[rows])
            self._examples.append(self._news(logged, after[rows], labels.time[rows])[after["taught"][rows]])
            found.append((rows, Parties.to(logged, self._schema)))
        if self.inherited:
            rows, at = matched(labels.id_hash * (after["place"] < 0), self.inherited.id_hash)
            found.append((rows, self.inherited[at]))
        return Evidence.concat(
            [self._evidence(before[at], after[at], who, labels.at[at]) for at, who in found]
        )

    def _lesson(self, cases: Array) -> Array:
        """What the trainer is told: fraud, unknown or nothing. The delay curve says what nothing is worth."""
        return np.where(
            self._is_unknown(cases), Label.UNKNOWN, Label.FRAUD * (cases["verdict"] == Label.FRAUD)
        )

    def _teach(self, decisions: Decisions, cases: Array, labelled_at: Array) -> None:
        """Each row, followed at once by the report that came before it, if one did."""
        now = self._news(decisions, cases, labelled_at)
        opened = now.having(kind=np.full(len(now), Kind.OPEN, np.int8), fraud=now.fraud & False, at=now.time)
        is_known = now.kind != Kind.WITHDRAWAL
        if now.fraud.any() or not is_known.all():
            rows = np.append(np.flatnonzero(is_known), np.flatnonzero(now.fraud))
            opened = Examples.concat([opened[is_known], now[now.fraud]])[np.argsort(rows, kind="stable")]
        self._examples.append(opened)

    def _news(self, about: Decisions, cases: Array, at: Array) -> Examples:
        """A label with no time of its own came at the time that the transactions have reached."""
        reached, lesson, time = self._latest["time"].min(), self._lesson(cases), cases["time"].copy()
        at = np.maximum(time, np.where(at == NEVER, reached if reached < NEVER else time, at))
        kind = np.where(lesson == Label.UNKNOWN, Kind.WITHDRAWAL, Kind.CORRECTION).astype(np.int8)
        facts = about.amount, lesson == Label.FRAUD, at, kind, about.id_hash, time, cases["alert"].copy()
        weight = self._entries(cases).weight
        return Examples(about.numbers, about.categories, *facts, (weight > 0) / np.maximum(weight, 1))

    def _redate(self, id_hash: Array, time: Array) -> None:
        """Evidence that is dated ahead would age all that is known of its entities."""
        id_hash, time = np.append(self._latest["id_hash"], id_hash), np.append(self._latest["time"], time)
        self._latest, true = {"id_hash": id_hash[-3:], "time": time[-3:]}, corroborated(time)
        ahead = np.flatnonzero((true < time[1:-2]) & (id_hash[1:-2] != 0))
        if len(ahead):
            ids, which = np.unique(id_hash[1:-2][ahead], return_inverse=True)
            cases = self.cases.get(ids)
            np.minimum.at(cases["time"], which, true[ahead])
            self.cases.put(ids, cases)

    def _open_at(self, ids: Array, at: Array) -> Array:
        """The cases, less those that had closed by then."""
        cases = self.cases.get(ids)
        if not (closed := self.cases.is_closed(cases, minute_of(at)) & ~is_blank(cases)).any():
            return cases
        self._forget(np.unique(ids[closed]))
        return self.cases.get(ids)

    def _forget(self, ids: Array) -> None:
        cases, blank = self.cases.get(ids), np.zeros(len(ids), CASE)
        self.counts["unclaimed"] += int(cases["waiting"].sum())
        self._count_waiting(cases, -1)
        blank["closes"] = cases["closes"]
        self.cases.put(ids, blank)

    def _count_waiting(self, cases: Array, sign: int) -> None:
        for minute, labels in cases[["closes", "waiting"]][cases["waiting"] > 0].tolist():
            self._waiting_until[minute] += sign * labels

    def _claim(self, ids: Array) -> None:
        if self.claimed is not None and len(ids):
            self.claimed.append(ids)

    def _post(self, before: Array, after: Array, decisions: Decisions, at: Array) -> Evidence:
        self.ledger.post(self._entries(after), self._entries(before))
        return self._evidence(before, after, Parties.to(decisions, self._schema), at)

    def _post_aside(self, decisions: Decisions, before: Array, after: Array) -> None:
        for cases, sign in ((after, 1), (before, -1)) if SideLedger.concerns(decisions) else ():
            entries = self._entries(cases)
            self.side_ledger.post(decisions, entries, self._is_unknown(cases) & ~entries.is_stood_for, sign)

    @property
    def _costs_and_chances(self) -> Array:
        """By a case's `cost`. The last is for a blank case, before there is any other."""
        return np.array([*self._terms, (0.0, 1.0)])

    def _numbered(self, cost: float, chance: Array) -> Array:
        numbers = np.zeros(len(chance), np.uint16)
        for one in [1.0] if (chance == 1).all() else np.unique(chance).tolist():
            self._terms += [(cost, one)] * ((cost, one) not in self._terms)
            numbers[chance == one] = self._terms.index((cost, one))
        return numbers

    def _is_unknown(self, cases: Array) -> Array:
        return self.ledger.is_unknown(
            cases["verdict"], cases["alert"], self._costs_and_chances[cases["cost"], 1]
        )

    def _entries(self, cases: Array) -> Entries:
        rest = (cases[name].copy() for name in ("verdict", "alert", "stake", "risk"))
        cost, chance = self._costs_and_chances.T[:, cases["cost"]]
        return Entries(
            cases["counted"].copy(), cases["stage"] == Stage.MATURED, *rest, cost=cost, chance=chance
        )  # type: ignore[misc]

    def _evidence(self, before: Array, after: Array, who: Parties, at: Array) -> Evidence:
        (was_legitimate, was_fraud), (legitimate, fraud) = self._testimony(before), self._testimony(after)
        legitimate, fraud = legitimate - was_legitimate, fraud - was_fraud
        evidence = Evidence(who.entities, who.signature, after["time"], who.amount, legitimate, fraud, at)
        return evidence[((legitimate != 0) | (fraud != 0)) & bool(self._schema.entities)]

    def _testimony(self, cases: Array) -> tuple[Array, Array]:
        """A fraud counts against its entities at once. Anything else counts for them only after a wait."""
        fraud = (cases["verdict"] == Label.FRAUD) & (cases["stage"] != Stage.WAITING)
        known = (cases["stage"] >= Stage.PRESUMED_LEGITIMATE) & ~self._is_unknown(cases)
        return (known & ~fraud).astype(np.int8), fraud.astype(np.int8)
