"""The labeller stage: it joins labels to decisions by id, keeps the ledger, and feeds the trainer.

It is given each decision three times: to `record` when it is made, to `presume_legitimate` a week later, and
to `mature` at maturity. In between it keeps only a small case. The cases depend on what it has been given,
and not on how the calls were interleaved, which is what recovery relies on.
"""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.container import nest, part
from streamcs.columns.occurrences import as_each_finds, first_of_each, last_of_each, matches
from streamcs.columns.units import MINUTE, NEVER, micros
from streamcs.features.entity_risk import no_evidence
from streamcs.features.evidence import QUIET_WEEK
from streamcs.intake.stream_time import capped
from streamcs.labelling import training_examples
from streamcs.labelling.ageing import Wait, WaitingRoom, waits_until
from streamcs.labelling.cases import CASE, NOT_IN_LOG, Cases, Stage, is_blank, minute_of
from streamcs.labelling.entity_evidence import EntityFacts, evidence_of
from streamcs.labelling.label_counts import EarlyLabels, count_outcomes
from streamcs.labelling.lookup import ReadLog, look_up
from streamcs.labelling.repeated_ids import Entered, enter
from streamcs.labelling.stray_dates import StrayDates
from streamcs.labelling.terms import Change, Terms
from streamcs.labelling.training_examples import training_label
from streamcs.ledger.day_books import UNDATED, DayBooks, Days
from streamcs.ledger.ledger import Ledger
from streamcs.ledger.side_ledger import SideLedger, Totals
from streamcs.policy.hidden_labels import HiddenLabels
from streamcs.policy.prices import Prices
from streamcs.records.decisions import Decisions
from streamcs.records.evidence import Evidence
from streamcs.records.examples import Examples
from streamcs.records.findings import Findings
from streamcs.records.labels import Label, Labels
from streamcs.records.standing_label import Verdict, as_kept, label_that_stands
from streamcs.schema import Schema
from streamcs.settings import Settings

_END_OF_LOG = 2**63 - 1


class Labeller:
    """Keeps a case for each id, and books what its labels and its age make of it.

    Each step returns evidence for the scorers, and leaves examples and findings to be taken.

    An alert on 400 turns out to be a fraud. It is booked, net of its cost, once it is mature.

    >>> decided = decisions(id=["a", "b"], amount=[100, 400])
    >>> labeller = Labeller(schema, Settings(), read_log=lambda offsets: [decided])
    >>> _ = labeller.record(decided, Prices(cost=90), log_offset=0)
    >>> labeller.label(frauds(decided[1:])).fraud.tolist()  # evidence against its card, at once
    [1]
    >>> [(examples.amount.tolist(), examples.fraud.tolist()) for examples in labeller.take_examples()]
    [([100.0, 400.0], [False, False]), ([400.0], [True])]
    >>> labeller.ledger.money("pending_recovered"), labeller.ledger.benefit
    (400.0, 0.0)
    >>> _ = labeller.mature(decided)
    >>> labeller.ledger.benefit
    310.0
    """

    def __init__(self, schema: Schema, settings: Settings, read_log: ReadLog = lambda offsets: ()) -> None:
        self.read_log = read_log
        self.maturity = micros(settings.time_to_mature)
        self.waits = waits_until(self.maturity)
        self.cases = Cases()
        self.days = DayBooks(settings.time_zone)
        self.ledger = Ledger(days=self.days)
        self.side_ledger = SideLedger(days=self.days)
        self.counts = Counter[str]()  # of labels, by what became of them
        self.claimed: list[Array] | None = None  # if a list, it gains the ids of labels that found a decision
        self.inherited: EntityFacts | None = None  # of the cases that an upgrade left out of the log
        self._schema = schema
        self._label_window = micros(settings.label_window)
        self._terms = Terms(HiddenLabels.of(settings), self.days)
        self._early_labels = EarlyLabels()
        self._examples: list[Examples] = []
        self._findings: list[Findings] = []
        self._dates = StrayDates()

    @property
    def waiting(self) -> int:
        """How many labels have no decision yet."""
        return len(self._early_labels)

    def record(
        self,
        decisions: Decisions,
        prices: Prices,
        log_offset: Array | int,
        *,
        is_example: bool = True,
        is_history: bool = False,
    ) -> Evidence:
        """Open a case for each new id. `log_offset` is where the log has each decision.

        Without `is_example`, the trainer gets them only when they are mature. With `is_history`, they are
        left out of the ledger.
        """
        ids = decisions.id_hash
        time = capped(decisions.time, decisions.scored_at)
        own = self._terms.cases_of(decisions, prices)
        own["stage"] = Stage.PENDING
        own["time"] = time
        own["log_offset"] = log_offset
        own["is_booked"] = not is_history
        own["is_example"] = is_example
        own["closes"] = minute_of(decisions.scored_at + self.maturity + self._label_window)
        entered = enter(self.cases, decisions, self._open_cases(ids, decisions.scored_at), own)
        opening, before, after = entered.opening
        self.counts["duplicate_transaction"] += len(ids) - len(opening) - int(decisions.is_correction.sum())

        new = decisions.subset(opening)
        change = self._terms.change(before, after)
        evidence = [self._book(change, new, new.scored_at)]
        self.side_ledger.count_hits(new, change.after.entries)

        had_label = before["waiting"] > 0
        self._early_labels.remove(before)
        self.counts["early"] += int(before["waiting"].sum())
        self._claim(new.id_hash[had_label])
        if had_label.any():
            self._note_early_labels(new[had_label], change.after.entries.label[had_label])
        if is_example:
            labelled_at = np.where(had_label, before["time"], -NEVER)
            self._examples.append(
                training_examples.open_examples(new, change.after, labelled_at, self._dates.stream_time)
            )

        if len(entered.replacing.rows):
            evidence.append(self._book_replacements(entered, decisions))
        if strays := self._dates.correct(self.cases, ids, time):
            self._move_to_their_days(*strays)
        return Evidence.concat(evidence)

    def label(self, labels: Labels) -> Evidence:
        """Apply labels in order. records/standing_label.py says which of an id's labels stands."""
        is_result = labels.are_step_up_results
        if not is_result.any():
            return self._apply_labels(labels)
        evidence = [self._apply_step_up_results(labels[is_result])]
        if not is_result.all():
            evidence.append(self._apply_labels(labels[~is_result]))
        return Evidence.concat(evidence)

    def _apply_step_up_results(self, results: Labels) -> Evidence:
        """The last result for an id stands. It changes the books, but says nothing of fraud."""
        ids, first, case_of_result = np.unique(results.id_hash, return_index=True, return_inverse=True)
        before = self._open_cases(results.id_hash, results.at).take(first)
        after = before.copy()
        after["step_up"][case_of_result] = results.label
        is_early = (before["stage"] == Stage.WAITING)[case_of_result]
        self._early_labels.keep(after, case_of_result[is_early], results.at[is_early] + self._label_window)
        self.cases.put(ids, after)
        self._claim(results.id_hash[~is_early])
        self.counts.update(read=len(results), step_up_result=int((~is_early).sum()))
        change = self._terms.change(before, after)
        self.ledger.correct(change.before.entries, change.after.entries)

        # That a payment went through makes its silence count, which matters only once it has waited.
        is_news = change.before.entries.is_unknown != change.after.entries.is_unknown
        rows = np.flatnonzero(is_news & (before["stage"] >= Stage.PRESUMED_LEGITIMATE))
        return self._pass_on(results[first[rows]], change.take(rows))

    def _apply_labels(self, labels: Labels) -> Evidence:
        before = self._open_cases(labels.id_hash, labels.at)
        is_verdict = self._are_verdicts(labels, before)
        labels = as_kept(labels, before["label"])
        ids, first, case_of_label = np.unique(labels.id_hash, return_index=True, return_inverse=True)
        cases = before.take(first)

        # Where an id has several labels here, each changes what the one before it left.
        before["label"] = as_each_finds(before["label"], labels.label, labels.id_hash)
        cases["label"] = labels.label[last_of_each(labels.id_hash)]
        after = before.copy()
        after["label"] = labels.label
        change = self._terms.change(before, after)

        is_early = before["stage"] == Stage.WAITING
        is_news = training_label(change.before.entries) != training_label(change.after.entries)
        is_news |= change.before.entries.is_unknown != change.after.entries.is_unknown
        cases["time"][case_of_label[is_early & is_news]] = labels.time[is_early & is_news]
        self._early_labels.keep(cases, case_of_label[is_early], labels.at[is_early] + self._label_window)
        self.cases.put(ids, cases)
        self._claim(labels.id_hash[~is_early])
        self.counts.update(count_outcomes(labels, before))
        standing = labels.having(label=label_that_stands(labels.label))
        is_finding = is_news | (is_verdict & (standing.label != change.before.entries.label))
        self._findings.append(Findings(standing[is_finding & ~is_early]))
        self.ledger.correct(change.before.entries, change.after.entries)

        # A look-up in the log is dear, so it is made only if someone needs what it finds.
        is_always_needed = bool(self._schema.entities or self.side_ledger.rules or self.side_ledger.rivals)
        rows = np.flatnonzero(is_news & ~is_early & (after["is_example"] | is_always_needed))
        return self._pass_on(labels[rows], change.take(rows))

    def _are_verdicts(self, labels: Labels, cases: Array) -> Array:
        """A label that comes before silence would have said as much is taken for someone's judgement."""
        decided_at = cases["closes"] * np.int64(MINUTE) - self.maturity - self._label_window
        return np.asarray((labels.label >= Verdict.NONE) | (labels.at < decided_at + self.waits[0].span))

    def age(self, wait: Wait, now: int, waiting_room: WaitingRoom) -> Iterator[Evidence]:
        """Move on the decisions that have outlasted this wait. Every label from before `now` must be in."""
        for decisions, end in waiting_room.take(wait, scored_by=now - wait.span - 1):
            if decisions:
                yield self.move_on(wait.stage, decisions, end)
                self.cases.reached[wait.stage] = max(end, self.cases.reached[wait.stage])

    def move_on(self, stage: Stage, decisions: Decisions, end: int) -> Evidence:
        """Bring decisions to a stage. `end` is the offset in the log that they end before."""
        step = self.mature if stage == Stage.MATURED else self.presume_legitimate
        return step(decisions, end)

    def presume_legitimate(self, decisions: Decisions, end: int = _END_OF_LOG) -> Evidence:
        """Count week-old transactions with no report as legitimate in their entities' fraud rates."""
        due, change = self._advance(decisions, end, Stage.PRESUMED_LEGITIMATE)
        return evidence_of(change, EntityFacts.about(due, self._schema), due.scored_at + QUIET_WEEK)

    def mature(self, decisions: Decisions, end: int = _END_OF_LOG) -> Evidence:
        """Book recorded decisions by the labels that they have, in the order in which they were made."""
        due, change = self._advance(decisions, end, Stage.MATURED)
        matured_at = due.scored_at + self.maturity
        self._examples.append(training_examples.settled_examples(due, change.after, matured_at))
        self._book_by_name(change, due)
        return self._book(change, due, matured_at)

    def take_examples(self) -> list[Examples]:
        """The examples since the last call. With a hold-out, it takes the place of the blocked payments."""
        batches = [batch.subset(np.flatnonzero(batch.chance > 0)) for batch in self._examples]
        self._examples = []
        return [batch for batch in batches if len(batch)]

    def take_findings(self) -> Findings:
        """What labels have said since the last call."""
        findings = Findings.joined(self._findings)
        self._findings = []
        return findings

    def release(self, ids: Array) -> None:
        """Stop waiting for these decisions, which another partition has."""
        ids = np.unique(ids)
        self._forget(ids[self.cases.get(ids)["waiting"] > 0])

    def close(self, now: int) -> None:
        """Forget the cases whose window has passed, and count the labels that waited in vain."""
        self.cases.closed_before = max(self.cases.closed_before, int(minute_of(now)))
        if expired := self._early_labels.expire(self.cases.closed_before):
            self.counts["unclaimed"] += expired
        if self.inherited:
            is_open = self.cases.get(self.inherited.id_hash)["log_offset"] == NOT_IN_LOG
            self.inherited = self.inherited[is_open]

    def open_books(
        self, totals: Mapping[str, int], side_totals: Totals, days: Days, first_day: int | None
    ) -> None:
        """Carry on from stored books, after `load`. With no `first_day`, they were not kept by day."""
        if first_day is None:
            self.days.first_day = UNDATED
            latest = self._dates.latest["time"]
            has_undated = any(totals.values()) and (latest < NEVER).any()
            first_day = int(self.days.day_of(latest[latest < NEVER]).max()) + 1 if has_undated else UNDATED
        self.days.load(days, first_day)
        self.ledger = Ledger(totals, self.days)
        self.side_ledger = SideLedger(side_totals, self.days)

    def arrays(self) -> dict[str, Array]:
        return {
            **self.cases.arrays(),
            **self._terms.arrays(),
            "waiting_until": self._early_labels.as_array(),
            **nest("latest", self._dates.latest),
            **nest("inherited", self.inherited.stored() if self.inherited else {}),
        }

    def load(self, arrays: Mapping[str, Array]) -> None:
        self.cases.load(arrays)
        self._terms.load(arrays)
        self._early_labels.load(arrays["waiting_until"])
        self._dates.load(part("latest", arrays))
        inherited = part("inherited", arrays)
        self.inherited = EntityFacts.of(inherited) if inherited else None

    def _move_to_their_days(self, before: Array, after: Array) -> None:
        if (self.days.day_of(before["time"]) != self.days.day_of(after["time"])).any():
            self.ledger.correct(self._terms.entries(before), self._terms.entries(after))

    def _note_early_labels(self, decisions: Decisions, label: Array) -> None:
        labels = Labels(decisions.id_hash, label, at=decisions.scored_at, time=decisions.scored_at)
        self._findings.append(Findings(labels, decisions[label == Label.FRAUD]))

    def _book_replacements(self, entered: Entered, decisions: Decisions) -> Evidence:
        """Later decisions have taken the place of their ids' earlier ones."""
        rows, before, after = entered.replacing
        later = decisions[rows]
        change = self._terms.change(before, after)
        self.ledger.post(self._terms.entries(entered.spent).only_their_fees())

        # A correction has the first decision's features, so the trainer can be told what was really done.
        corrected = np.flatnonzero(later.is_correction & after["is_example"])
        no_time = np.full(len(corrected), -NEVER)
        self._examples.append(
            training_examples.labelled_examples(
                later[corrected], change.after.take(corrected), no_time, self._dates.stream_time
            )
        )
        self._book_by_name(change.take(corrected), later[corrected])
        return self._book(change, later, later.scored_at)

    def _advance(self, decisions: Decisions, end: int, stage: Stage) -> tuple[Decisions, Change]:
        """Move these decisions' cases on to a stage. Returns those that were not there yet."""
        cases = self.cases.get(decisions.id_hash)
        is_behind = (cases["stage"] > Stage.WAITING) & (cases["stage"] < stage)
        # A repeated id's case may have closed since, and been opened again by a later decision.
        rows = first_of_each(decisions.id_hash, is_behind & (cases["log_offset"] < end))
        due = decisions.subset(rows)
        after = cases.take(rows)
        after["stage"] = stage
        self.cases.put_aged(due.id_hash, after)
        return due, self._terms.change(cases.take(rows), after)

    def _pass_on(self, labels: Labels, change: Change) -> Evidence:
        """Pass new labels on to the trainer and the scorers, unless their decisions have left the log."""
        evidence = [no_evidence(self._schema)]
        log_offsets = change.after.cases["log_offset"]
        if found := look_up(labels.id_hash, log_offsets, self.read_log):
            rows, logged = found
            logged_change = change.take(rows)
            self._book_by_name(logged_change, logged)
            after = logged_change.after
            corrections = training_examples.labelled_examples(
                logged, after, labels.time[rows], self._dates.stream_time
            )
            self._examples.append(corrections[after.cases["is_example"]])
            self._findings.append(Findings(Labels.none(), logged[after.entries.is_fraud]))
            facts = EntityFacts.about(logged, self._schema)
            evidence.append(evidence_of(logged_change, facts, labels.at[rows]))
        if self.inherited:
            rows, positions = matches(labels.id_hash * (log_offsets == NOT_IN_LOG), self.inherited.id_hash)
            evidence.append(evidence_of(change.take(rows), self.inherited[positions], labels.at[rows]))
        return Evidence.concat(evidence)

    def _book(self, change: Change, decisions: Decisions, at: Array) -> Evidence:
        self.ledger.correct(change.before.entries, change.after.entries)
        return evidence_of(change, EntityFacts.about(decisions, self._schema), at)

    def _book_by_name(self, change: Change, decisions: Decisions) -> None:
        if SideLedger.concerns(decisions):
            self.side_ledger.correct(decisions, change.before.entries, change.after.entries)

    def _open_cases(self, ids: Array, at: Array) -> Array:
        """Each id's case, which is blank if it had closed by then."""
        cases = self.cases.get(ids)
        is_closed = self.cases.is_closed(cases, minute_of(at)) & ~is_blank(cases)
        if not is_closed.any():
            return cases
        self._forget(np.unique(ids[is_closed]))
        return self.cases.get(ids)

    def _forget(self, ids: Array) -> None:
        cases = self.cases.get(ids)
        self.counts["unclaimed"] += int(cases["waiting"].sum())
        self._early_labels.remove(cases)
        blank = np.zeros(len(ids), CASE)
        blank["closes"] = cases["closes"]
        self.cases.put(ids, blank)

    def _claim(self, ids: Array) -> None:
        if self.claimed is not None and len(ids):
            self.claimed.append(ids)
