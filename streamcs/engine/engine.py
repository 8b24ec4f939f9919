"""The scorer, the watcher, the labeller and the trainer in one process. It is told all that it knows.

A driver that goes by the transactions' own times calls `run`, in which the stages take turns. One that
answers callers needs only `decide` at once, and lets the other stages `follow` later. Neither of those
trains, nor do `receive` and `advance`. So it may give `take_examples()` to the trainer on another thread, and
`adopt` what comes of it.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.container import nest, part
from streamcs.columns.units import MINUTE, NEVER, micros
from streamcs.engine.decision_log import DecisionLog, log_offsets
from streamcs.engine.waiting import AgeingQueues, LabelQueue
from streamcs.ensemble.ensemble import Ensemble
from streamcs.ensemble.member import Member
from streamcs.features.entity_risk import EntityRisk, no_evidence
from streamcs.features.featuriser import layout_of
from streamcs.intake.stream_time import capped
from streamcs.labelling.cases import Stage
from streamcs.labelling.labeller import Labeller
from streamcs.learning.trainer import Trained, Trainer
from streamcs.policy.prices import Prices
from streamcs.records.decisions import Decisions
from streamcs.records.evidence import Evidence
from streamcs.records.examples import Examples
from streamcs.records.labels import Label, Labels
from streamcs.records.transactions import Transactions
from streamcs.rules.rulebook import Rulebook
from streamcs.schema import Schema
from streamcs.scoring.bulletin import Bulletin
from streamcs.scoring.raw_fields import Words
from streamcs.scoring.scorer import Scorer
from streamcs.settings import Settings
from streamcs.watching.walk import WordsOf
from streamcs.watching.watcher import Watcher

_LARGEST_BLOCK = 16_384
_LATER_STAGES = (Stage.PRESUMED_LEGITIMATE, Stage.MATURED)


class Scored(NamedTuple):
    """Some transactions, the decisions on them, and the ensemble that gave their P."""

    transactions: Transactions
    decisions: Decisions
    ensemble: Ensemble


class Engine:
    """The four stages, with the log and the queues that stand between them.

    The settings must be complete. A deployment gives its `schema`, which may be older than they are.
    """

    def __init__(
        self, settings: Settings, rulebook: Rulebook | None = None, schema: Schema | None = None
    ) -> None:
        self.settings = settings
        self.schema = schema or Schema.of(settings)
        self.rulebook = rulebook
        self.prices = Prices.of(settings)
        self.on_trained: Callable[[Trained], None] = lambda trained: None

        self.scorer = Scorer(self.schema, settings)
        self.entity_risk = EntityRisk(self.schema, settings.time_to_mature)
        self.watcher = Watcher(self.schema, settings)
        self.words = Words(self.schema, settings)
        self.log = DecisionLog()  # for as long as a label can reach a decision
        self.labeller = Labeller(self.schema, settings, lambda offsets: self.log.read(offsets))
        self.trainer = Trainer(layout_of(self.schema), settings)
        self.pinned: Ensemble | None = None  # it scores, while the trainer goes on
        self._latest = self.trainer.ensemble
        self._examples: list[Examples] = []  # that the trainer has yet to get

        self._horizon = micros(settings.label_horizon)
        self._waits = self.labeller.waits
        self._ageing = AgeingQueues(self._waits)
        # A label is queued by how many of the waits it outlasts, so that it is applied between the right two.
        self._arriving = [LabelQueue() for _ in range(len(self._waits) + 1)]

    @property
    def ensemble(self) -> Ensemble:
        """The one that scores."""
        return self.pinned or self._latest

    @property
    def pending(self) -> DecisionLog:
        """The decisions that are not yet mature."""
        return self._ageing.behind[Stage.MATURED]

    def score(
        self,
        transactions: Transactions,
        scored_at: Array,
        *,
        is_history: bool = False,
        evidence: Evidence | None = None,
    ) -> Scored:
        """Decide on transactions, log the decisions, and open their cases.

        Nobody acted on the decisions of `history`, so they earn nothing in the ledger. Each row sees the part
        of the `evidence` that came before it.
        """
        watch = partial(self.watcher.watch, words_of=partial(self.words.of, transactions.source))
        scored = self._scored(transactions, scored_at, watch, evidence)
        self.watcher.note_actions(scored.decisions)
        self._record(scored.decisions, is_history)
        return scored

    def decide(self, transactions: Transactions, scored_at: Array) -> Scored:
        """Only decide, by what the other stages knew when they last followed."""
        bulletin = Bulletin(self.watcher.book.live)
        return self._scored(transactions, scored_at, partial(bulletin.applied_to, schema=self.schema))

    def recall(self, decisions: Decisions) -> None:
        """Bring the scorer to where `decide` left it, without deciding again."""
        self.scorer.replay(decisions)
        new = decisions[~decisions.is_correction]
        self.scorer.featuriser.activity.observe(new.entities, capped(new.time, new.scored_at), new.amount)

    def follow(self, decisions: Decisions, words_of: WordsOf) -> None:
        """Watch and log what was decided, and open its cases. There may be corrections among them."""
        new = np.flatnonzero(~decisions.is_correction)
        if len(new):
            watched = decisions.subset(new)
            self.watcher.watch(watched, lambda row: words_of(new.item(row)))
            self.watcher.note_actions(watched)
        self._record(decisions, is_history=False)

    def receive(self, labels: Labels) -> None:
        """Apply labels that have just arrived."""
        if len(labels):
            self.entity_risk.learn(self.labeller.label(labels))
            self.watcher.hear(self.labeller.take_findings())

    def expect(self, labels: Labels) -> None:
        """Queue labels. Each is applied once its time has passed, and not before its decision was made."""
        labels = labels[labels.label != Label.NONE]
        if not len(labels):
            return
        cases = self.labeller.cases.get(labels.id_hash)
        scored_at = np.where(cases["stage"] == Stage.WAITING, labels.at, cases["log_offset"] - NEVER)
        at = np.maximum(labels.at, scored_at)
        labels = labels.having(at=at, time=at)
        waits_outlasted = np.searchsorted([wait.span for wait in self._waits], at - scored_at)
        for number, queue in enumerate(self._arriving):
            queue.add(labels[waits_outlasted == number])

    def take_expected(self) -> Labels:
        """Remove and return the labels that are still on their way, in the order of their times."""
        labels = Labels.concat([queue.take_before(NEVER) for queue in self._arriving])
        return labels[np.argsort(labels.at, kind="stable")]

    def advance(self, now: int) -> None:
        """Let time pass: apply the labels that are due, and age the decisions."""
        self.entity_risk.learn(self._catch_up(now))
        self.watcher.hear(self.labeller.take_findings())
        self.watcher.note_time(now)

    def forget_silences(self) -> None:
        """For going live, when payments have paused, and reports may come at another pace."""
        self.watcher.forget_silences()
        self.trainer.forget_silences()

    def train(self) -> None:
        """Give the trainer the new examples, and use any member that it makes of them."""
        for trained in self._trainings():
            self.adopt(trained)

    def train_now(self) -> bool:
        """Train without waiting for the chunk to fill. Returns whether that gave a new member."""
        before = self.trainer.sequence
        self.train()
        for trained in self.trainer.train_now():
            self.adopt(trained)
        return self.trainer.sequence > before

    def take_examples(self, most: int | None = None) -> list[Examples]:
        """Those that the trainer has yet to get, or the first so many of them."""
        examples = self._examples + self.labeller.take_examples()
        self._examples = []
        if most and sum(map(len, examples)) > most:
            together = Examples.concat(examples)
            examples, self._examples = [together[:most]], [together[most:]]
        return examples

    def adopt(self, trained: Trained) -> None:
        """Score with this ensemble from now on, unless one is pinned."""
        self._latest = trained.ensemble
        self.on_trained(trained)

    def run(
        self, transactions: Transactions, scored_at: Array, first_label_at: Array, *, is_history: bool = False
    ) -> Iterator[Scored]:
        """Score transactions as if each came at its own moment, when it sees just what was known before it.

        `first_label_at` is the earliest that each row's label could arrive. Give a part's labels to `expect`
        before asking for the next part. Rows are taken a block at a time, and a block ends with a chunk, or
        before any of its own labels can arrive, so its size changes nothing.
        """
        start = 0
        while start < len(transactions):
            ahead = slice(start, start + _LARGEST_BLOCK)
            end = start + self._block_size(transactions.time[ahead], scored_at[ahead], first_label_at[ahead])
            yield from self._run_block(transactions[start:end], scored_at[start:end], is_history)
            start = end

    def arrays(self) -> dict[str, Any]:
        """All its state but the members, the log and any cases that are filed."""
        expected = Labels.concat([queue.labels for queue in self._arriving])
        self._examples = self.take_examples()
        return {
            **nest("scorer", self.scorer.arrays()),
            **nest("risk", self.entity_risk.arrays()),
            **nest("watcher", self.watcher.arrays()),
            **nest("labeller", self.labeller.arrays()),
            **nest("trainer", self.trainer.arrays()),
            **nest("expected", expected.stored()),
            **nest("examples", Examples.concat(self._examples).stored() if self._examples else {}),
            "waiting": self._ageing.lengths(),
            "reached": np.array([self.labeller.cases.reached[stage] for stage in _LATER_STAGES]),
            "horizon": np.array([self._horizon]),
        }

    def load(self, arrays: Mapping[str, Any], members: Mapping[str, Member], log: DecisionLog) -> None:
        """Carry on from `arrays`, which may have been stored under another maturity."""
        self.scorer.load(part("scorer", arrays))
        self.entity_risk.load(part("risk", arrays))
        self.watcher.load(part("watcher", arrays))
        self.labeller.load(part("labeller", arrays))
        self.labeller.cases.reached = dict(zip(_LATER_STAGES, arrays["reached"].tolist(), strict=True))
        self.labeller.cases.keep_open_longer(self._horizon - arrays["horizon"].item())
        self.trainer.load(part("trainer", arrays), members)
        self._latest = self.trainer.ensemble
        self._examples = [Examples.of(stored)] if (stored := part("examples", arrays)) else []
        self.log = log
        self._ageing.load(arrays["waiting"], log)
        self.expect(Labels.of(part("expected", arrays)))

    def replace_log(self, log: DecisionLog) -> None:
        """With one that ends in the same decisions, of which more or fewer are shelved."""
        self.log = log.tail(len(self.log))
        self._ageing.load(self._ageing.lengths(), log)

    def _scored(
        self,
        transactions: Transactions,
        scored_at: Array,
        with_incidents: Callable[[Decisions], Decisions],
        evidence: Evidence | None = None,
    ) -> Scored:
        decisions = self.scorer.score(
            transactions,
            self.ensemble,
            self.entity_risk,
            scored_at,
            rulebook=self.rulebook,
            evidence=evidence,
            with_incidents=with_incidents,
        )
        return Scored(transactions, decisions, self.ensemble)

    def _record(self, decisions: Decisions, is_history: bool) -> None:
        from_early_labels = self.labeller.record(
            decisions,
            self.prices,
            log_offsets(decisions),
            is_example=self.settings.recipe.learns_before_maturity,
            is_history=is_history,
        )
        if len(from_early_labels):
            self.entity_risk.learn(from_early_labels)
        early = self.labeller.take_findings()
        if len(early.labels):
            self.watcher.hear(early)
        self._ageing.add(decisions)
        self.log.append(decisions)

    def _block_size(self, time: Array, scored_at: Array, first_label_at: Array) -> int:
        """How many rows can be scored before anything could be learned from one of them."""
        first_news = np.minimum.accumulate(np.minimum(first_label_at, scored_at + self._waits[0].span))
        size = 1 + int(np.count_nonzero(scored_at[1:] <= first_news[:-1]))
        if self.settings.recipe.learns_before_maturity:
            size = min(size, self.trainer.rows_until_training(capped(time[:size], scored_at[:size])))
        return size

    def _run_block(self, block: Transactions, scored_at: Array, is_history: bool) -> Iterator[Scored]:
        """Learn all that falls due during the block, and score each row with the part that came before it."""
        evidence = self._catch_up(int(scored_at[-1]))
        self.watcher.expect(self.labeller.take_findings())
        start = 0
        for trained in [*self._trainings(), None]:
            end = int(np.searchsorted(scored_at, trained.at, "right")) if trained else len(block)
            if end > start:
                known = int(np.searchsorted(evidence.at, scored_at[end - 1]))
                rows = slice(start, end)
                yield self.score(
                    block[rows], scored_at[rows], is_history=is_history, evidence=evidence[:known]
                )
                evidence = evidence[known:]
                start = end
            if trained:
                self.adopt(trained)
        self.train()  # the block's own rows may have filled a chunk

    def _catch_up(self, now: int) -> Evidence:
        """Give the labeller the labels and ageing decisions that are due. Returns evidence in time order."""
        evidence = [no_evidence(self.schema)]
        for queue, wait in zip(self._arriving, [*self._waits, None], strict=True):
            if labels := queue.take_before(now):
                evidence.append(self.labeller.label(labels))
            if wait:
                evidence += self.labeller.age(wait, now, self._ageing)
        self.labeller.close(now)
        self.log.take(scored_by=now - self._horizon - MINUTE)  # a case closes at the end of a minute
        merged = Evidence.concat(evidence)
        return merged.in_order_of(merged.at)

    def _trainings(self) -> list[Trained]:
        return [trained for examples in self.take_examples() for trained in self.trainer.add(examples)]
