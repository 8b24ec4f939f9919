"""The state of daily files, as a source. It is read again whenever its file has been replaced."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np

from streamcs.errors import InputError
from streamcs.records.incidents import Incident
from streamcs.records.standing_label import VERDICT_WORDS
from streamcs.schema import Schema
from streamcs.settings import Settings
from streamcs.store.state import State
from streamcs.store.state_file import StateFile, VerdictFile

from ...rules.change_log import ChangeLog
from ..news import Books, LoggedBatch, News
from ..storage import outbox
from ..storage.database import Database
from ..storage.keys import unsigned
from ..storage.payments import Payment
from .state_log import StateLog
from .state_rules import StateChangeLog

_SECONDS_TO_WAIT_FOR_A_RUN = 5


class StateSource:
    """A `DecisionSource` that reads a state's file, and leaves verdicts beside it."""

    changes_take_effect = "at the next streamcs score"
    partitions = 1

    def __init__(self, path: Path, hash_key: str) -> None:
        self.name = path.name
        self._file = StateFile(path)
        self._given = {"hash_key": hash_key} if hash_key else {}
        self._turn_to_load = threading.Lock()
        self._turn_to_write = threading.Lock()
        self._version = self._version_of_file()
        self._log = StateLog(self._load())

    @property
    def schema(self) -> Schema:
        return self._log.state.schema

    @property
    def settings(self) -> Settings:
        return self._log.state.settings

    def news(self, position: str) -> News:
        return self._current().news(position)

    def deliver(self, database: Database) -> None:
        """The file has only the latest verdict on each id, so writing one again changes nothing."""
        with database.writing() as connection:
            waiting = outbox.oldest(connection)
            ids = unsigned([verdict.id_hash for verdict in waiting]).tolist()
            verdicts = [VERDICT_WORDS[verdict.verdict] for verdict in waiting]
            VerdictFile(self._file.path).update(dict(zip(ids, verdicts, strict=True)))
            outbox.remove(connection, waiting)

    def books(self) -> Books:
        return books_of(self._current().state)

    def incidents(self) -> list[Incident]:
        return self._current().incidents

    def take_as_expected(self, incident_id: int) -> None:
        with self._turn_to_write, ExitStack() as held:
            self._lock_the_file(held)
            state = self._load()
            state.engine.watcher.take_as_expected(incident_id)
            self._save(state)

    def decision(self, payment: Payment) -> LoggedBatch | None:
        for decisions, ensemble in self._current().state.past.with_ids(unsigned([payment.id_hash])):
            if found := payment.among(decisions):
                return LoggedBatch(found, ensemble.version, ensemble, is_live=np.ones(1, bool))
        return None

    def latest_decisions(self, about: int, log_offsets: Sequence[tuple[int, int]]) -> Iterator[LoggedBatch]:
        """A backtest's decisions are as good to price a draft on as later ones."""
        log = self._current().state.engine.log
        left = len(log)
        for decisions in log.batches:
            left -= len(decisions)
            if left < about:
                yield LoggedBatch(decisions, "", None, is_live=np.ones(len(decisions), bool))

    @contextmanager
    def change_log(self, *, to_write: bool = False) -> Iterator[ChangeLog]:
        with self._turn_to_write, ExitStack() as held:
            if to_write:
                self._lock_the_file(held)
            state = self._load() if to_write else self._current().state  # other threads are reading that one
            yield StateChangeLog(state, self._file.path, self._save)

    def close(self) -> None:
        """It holds nothing open."""

    def _current(self) -> StateLog:
        with self._turn_to_load:
            version = self._version_of_file()
            if version != self._version:
                self._log = StateLog(self._load())
                self._version = version
            return self._log

    def _version_of_file(self) -> tuple[int, int] | None:
        with suppress(OSError):  # loading it will say what is wrong
            status = self._file.path.stat()
            return status.st_ino, status.st_mtime_ns
        return None

    def _load(self) -> State:
        return State.load(self._file.name, self._given)

    def _save(self, state: State) -> None:
        self._file.amend(state.packed())

    def _lock_the_file(self, held: ExitStack) -> None:
        deadline = time.monotonic() + _SECONDS_TO_WAIT_FOR_A_RUN
        while time.monotonic() < deadline:
            with suppress(InputError):
                return held.enter_context(self._file.locked())
            time.sleep(0.1)
        return held.enter_context(self._file.locked())


def books_of(state: State) -> Books:
    engine = state.engine
    return Books(
        ledger=dict(engine.labeller.ledger.totals),
        rules={rule: dict(totals) for rule, totals in engine.labeller.side_ledger.rules.items()},
        fraud_ratios={
            action.word: ratio for action, ratio in engine.trainer.unconfirmed_fraud_ratios.items()
        },
        ensemble=engine.ensemble.version if engine.ensemble.members else None,
        members=len(engine.ensemble.members),
        trained_at=state.past.ensemble_since or state.clock.now,
    )
