"""Makes the decision log follow what a caller was told, where the gateway gave it a fallback.

The gateway writes each fallback to the transactions topic, after its request. A retry then fetches the real
answer. So a payment's last record says what its caller was last told. If the log says otherwise, it gains a
correction: a copy of the decision with that action.
"""

import logging
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.occurrences import last_of_each, matches
from streamcs.columns.units import SECOND
from streamcs.records.actions import Action
from streamcs.records.decisions import Decisions
from streamcs.records.transactions import Mark
from streamcs.schema import Schema
from streamcs.scoring.corrections import Corrector
from streamcs.scoring.retries import WINDOW, retry_keys
from streamcs.settings import Settings

from ...messages.answers import Told
from ..loop.decision_log import DecisionReader
from .outputs import PolledTransactions
from .partition import ScorerPartition

_log = logging.getLogger(__name__)
_CLOCK_SLACKS = (SECOND, WINDOW)  # the log may be stamped with the broker's time, and not the scorer's


class Decided(NamedTuple):
    """Some input, and a decision for each row of it."""

    batch: PolledTransactions
    decisions: Decisions


class Corrections:
    """Works out the corrections that a poll's requests call for."""

    def __init__(self, schema: Schema, settings: Settings, log: DecisionReader) -> None:
        self._schema = schema
        self._log = log
        self._corrector = Corrector(schema, settings)

    def last_words(self, batch: PolledTransactions, is_retry: Array) -> PolledTransactions | None:
        """The last record of each payment that came through the gateway, unless all are first requests."""
        if not (batch.is_asked & (is_retry | (batch.told != Told.NOTHING_YET))).any():
            return None
        asked = batch.rows(batch.is_asked)
        return asked.rows(np.sort(last_of_each(retry_keys(asked.transactions, self._schema))))

    def as_told(self, decisions: Decisions, last_words: PolledTransactions) -> Decisions:
        """New decisions, in which one whose caller had another action is withheld, and has that action."""
        keys = retry_keys(last_words.transactions, self._schema)
        by_key = np.argsort(keys)
        rows, positions = matches(retry_keys(decisions, self._schema), keys[by_key])
        told = last_words.told[by_key[positions]]
        action = decisions.action.copy()
        action[rows] = np.where(told >= Action.APPROVE, told, action[rows])
        marks = decisions.marks | (action != decisions.action) * np.uint16(Mark.WITHHELD)
        return decisions.having(action=action, marks=marks)

    def due(
        self,
        last_words: PolledTransactions,
        new: list[Decisions],
        owned: Mapping[int, ScorerPartition],
        now: int,
    ) -> list[Decided]:
        """The corrections of each partition that has any. It must remember the poll's `new` decisions."""
        due = []
        for number, rows in last_words.partitions:
            requests = last_words.rows(rows)
            keys = retry_keys(requests.transactions, self._schema)
            known = owned[number].recent.first_tries(keys, now)
            action = np.where(requests.told >= Action.APPROVE, requests.told, known["action"]).astype(
                np.uint8
            )
            wrong = np.flatnonzero((known["until"] > 0) & (action != known["booked"]))
            if not len(wrong):
                continue
            since = int(known["until"][wrong].min()) - WINDOW
            found, first = self._first_decisions(keys[wrong], new, number, since, owned[number])
            if first:
                wrong = wrong[found]
                its_requests = requests.rows(wrong)
                has_had_alert = (
                    known["alerts"][wrong] >> action[wrong]
                ) & 1  # there is a bit for each action
                corrections = self._corrector.corrected(
                    first, its_requests.transactions, action[wrong], has_had_alert, now
                )
                due.append(Decided(its_requests, corrections))
        return due

    def _first_decisions(
        self, keys: Array, new: list[Decisions], number: int, since: int, partition: ScorerPartition
    ) -> tuple[Array, Decisions | None]:
        """The rows of `keys` whose decisions are new or in the log, and those decisions."""
        found: dict[int, Decisions] = {}

        def take_from(decisions: Decisions) -> bool:
            their_keys = retry_keys(decisions, self._schema)
            for row in np.flatnonzero(np.isin(their_keys, keys) & ~decisions.is_correction).tolist():
                found.setdefault(their_keys.item(row), decisions[row : row + 1])
            return len(found) == len(keys)

        is_complete = any(map(take_from, new))
        for slack in _CLOCK_SLACKS:
            start = None if is_complete else self._log.reader.offset_at(number, (since - slack) // 1000)
            if start is not None:
                is_complete = any(map(take_from, self._log.read(number, start, partition.checkpoint.log_end)))
        if not is_complete:
            _log.error(
                "The decision log lacks %d decisions that had to be corrected.", len(keys) - len(found)
            )
        rows = np.flatnonzero([key in found for key in keys.tolist()])
        return rows, Decisions.concat([found[key] for key in keys[rows].tolist()]) if found else None
