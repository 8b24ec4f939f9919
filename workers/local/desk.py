"""Works out what the requests that wait call for: decisions, labels, corrections, and the replies."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamcs.columns.units import NEVER
from streamcs.records.actions import ACTIONS_BY_WORD
from streamcs.records.decisions import Decisions
from streamcs.records.transactions import Mark, Transactions
from streamcs.scoring.corrections import Corrector
from streamcs.store.formats import Entry, Logged
from streamcs.store.journal import Answer, Journal
from streamcs.store.past_decisions import period_of
from streamcs.store.state import State

from ..gateway.pending_requests import (
    CHANGED,
    PendingRequest,
    RequestKind,
    as_records,
    of_kind,
    refuse_unreadable,
)
from ..messages import answers
from ..messages.alerts import AlertWriter
from ..messages.intake import TopicIntake
from ..monitoring.metrics import ScorerMetrics
from ..settings import WorkerSettings


@dataclass
class Work:
    """What one commit stores, and what is done once it has."""

    entries: list[Entry] = field(default_factory=list)
    sources: list[pa.Array] = field(default_factory=list)  # the raw fields of each entry that has decisions
    answers: list[Answer] = field(default_factory=list)
    events: list[tuple[int, bytes]] = field(default_factory=list)  # a processor's, and when each came
    afterwards: list[Callable[[], None]] = field(default_factory=list)


class _Key(NamedTuple):
    """Tells one payment from another, even under the same id."""

    id: int
    digest: bytes


class Desk:
    """A new payment changes the scorer at once. So its work must be committed before the next is begun."""

    def __init__(
        self, state: State, settings: WorkerSettings, journal: Journal, metrics: ScorerMetrics
    ) -> None:
        self._state = state
        self._journal = journal
        self._metrics = metrics
        self._hash_key = settings.hash_key
        self._writer = AlertWriter(state.schema, settings)
        self._corrector = Corrector(state.schema, settings)
        self._raw_fields = (*self._writer.raw_fields, *state.engine.words.raw_fields)
        self._intake = TopicIntake(state.schema, settings, lambda _: None, self._raw_fields)
        self._decided = state.past.decided  # with those that the other stages have yet to follow

    def work_for(self, requests: list[PendingRequest], unfollowed: list[Entry]) -> Work:
        """`unfollowed` is all that was committed, and is not yet in the engine's log."""
        work = Work()
        if payments := of_kind(RequestKind.TRANSACTION, requests):
            self._add_payments(payments, work, unfollowed)
        if labels := of_kind(RequestKind.LABEL, requests):
            self._add_labels(labels, work)
        for request in of_kind(RequestKind.PROCESSOR_EVENT, requests):
            work.events.append((self._state.clock.now, request.body))
            work.afterwards.append(partial(request.answer, b"{}"))
        return work

    def _add_labels(self, requests: list[PendingRequest], work: Work) -> None:
        labels, dead_letters = self._intake.labels(as_records(requests))
        if readable := refuse_unreadable(requests, dead_letters):
            work.entries.append(labels.having(at=np.full(len(labels), self._state.clock.now)))
            work.afterwards += [partial(request.answer, b"{}") for request in readable]

    def _add_payments(self, requests: list[PendingRequest], work: Work, unfollowed: list[Entry]) -> None:
        """A request asks for a decision, or is a note of what its caller was told in the meantime."""
        rulebook = self._state.engine.rulebook
        self._intake.show((*self._raw_fields, *(rulebook.fields if rulebook else ())))
        transactions, dead_letters = self._intake.transactions(as_records(requests))
        requests = refuse_unreadable(requests, dead_letters)
        ids = transactions.id_hash.astype(np.int64).tolist()
        known = {_Key(*one[:2]): one for id in set(ids) for one in self._journal.answers_to(id)}
        used_ids = {key.id for key in known}
        new: dict[_Key, int] = {}  # the row of each
        served: list[tuple[PendingRequest, _Key, int]] = []
        for row, (request, id) in enumerate(zip(requests, ids, strict=True)):
            key = _Key(id, answers.digest_of(request.body, self._hash_key))
            if key not in known and key not in new:
                if id in used_ids and not request.told:  # one that has had its fallback must be booked
                    request.refuse(409, CHANGED)
                    continue
                new[key] = row
                used_ids.add(id)
            served.append((request, key, row))

        last_words = {key: (request.told, row) for request, key, row in served}
        if new:
            told = [last_words[key][0] for key in new]
            known |= self._decide(list(new), transactions.subset(np.array([*new.values()])), told, work)
        for key, (word, row) in last_words.items():
            action = ACTIONS_BY_WORD.get(word or "", known[key].action)
            if action != known[key].booked:
                self._correct(known[key], action, transactions[row : row + 1], work, unfollowed)
        retries = sum(not request.told and new.get(key) != row for request, key, row in served)
        work.afterwards += [
            request.accept if request.told else partial(request.answer, known[key].reply)
            for request, key, _ in served
        ]
        work.afterwards.append(partial(self._metrics.retries.inc, retries))

    def _decide(
        self, keys: list[_Key], rows: Transactions, told: list[str | None], work: Work
    ) -> dict[_Key, Answer]:
        state = self._state
        rows = rows.having(
            offset=state.rows + 1 + np.arange(len(rows)), marks=rows.marks | np.uint16(Mark.ASKED)
        )
        state.rows += len(rows)
        scored = state.engine.decide(rows, np.full(len(rows), state.clock.now))
        decisions = scored.decisions
        actions = decisions.action.tolist()
        replies = answers.replies(self._writer, scored, np.arange(len(rows)))
        is_overtaken = [
            ACTIONS_BY_WORD.get(word or "", its) != its for word, its in zip(told, actions, strict=True)
        ]
        if any(is_overtaken):
            decisions = decisions.having(
                marks=decisions.marks | np.array(is_overtaken) * np.uint16(Mark.WITHHELD)
            )
        self._log(decisions, rows, work)
        decided = {
            key: Answer(*key, state.clock.now, row, action, booked=action, reply=reply)
            for key, row, action, reply in zip(keys, rows.offset.tolist(), actions, replies, strict=True)
        }
        work.answers += decided.values()
        return decided

    def _correct(
        self, answer: Answer, action: int, request: Transactions, work: Work, unfollowed: list[Entry]
    ) -> None:
        recent = (entry.decisions for entry in (*unfollowed, *work.entries) if isinstance(entry, Logged))
        of_that_moment = (batch for batch in recent if batch.scored_at.item(0) == answer.at)
        for batch in chain(of_that_moment, self._state.engine.log.read(np.array([answer.at + NEVER]))):
            if first := batch[(batch.offset == answer.row) & ~batch.is_correction]:
                has_had_alert = first.is_new_alert & (first.action == action)
                told = np.array([action], np.uint8)
                request = request.having(offset=first.offset)
                correction = self._corrector.corrected(
                    first, request, told, has_had_alert, self._state.clock.now
                )
                self._log(correction, request, work)
                work.answers.append(answer._replace(booked=action))
                return

    def _log(self, decisions: Decisions, rows: Transactions, work: Work) -> None:
        period = period_of(self._state.engine.ensemble, self._decided, since=self._state.clock.now)
        self._decided += len(decisions)
        work.entries.append(Logged(period, decisions))
        work.sources.append(rows.source)
