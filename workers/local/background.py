"""What takes too long for the thread that answers: training, and saving. One job runs at a time."""

import os
import time
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from streamcs.columns.units import DAY
from streamcs.learning.trainer import Trained
from streamcs.records.examples import Examples
from streamcs.store import loading
from streamcs.store.database import Database, StoreError
from streamcs.store.formats import Saved
from streamcs.store.inbox import Inbox
from streamcs.store.journal import Journal
from streamcs.store.saving import Undo, add_run, tidy
from streamcs.store.state import State

from ..monitoring.health import Health
from ..timing import Every
from .metrics import LocalMetrics
from .right_of_way import RightOfWay

_NICENESS = 5
_ANSWERS_KEPT_FOR = DAY
_SECONDS_BETWEEN_WRITES = 0.002  # in which the answers get their turn
_SECONDS_BETWEEN_TRIES = 2


class Background:
    """A member scores only once it has been saved, so that every stored decision can be explained.

    The thread that answers calls all its methods, and touches the trainer only while it `is_idle`.
    """

    def __init__(
        self, state: State, database: Database, own: Database, metrics: LocalMetrics, health: Health
    ) -> None:
        """`database` is the calling thread's connection, and `own` is for the jobs."""
        self.unsaved: list[Trained] = []
        self.right_of_way = RightOfWay()
        self._state = state
        self._database = database
        self._own = own
        self._metrics = metrics
        self._health = health
        self._thread = ThreadPoolExecutor(1, "background", initializer=os.nice, initargs=(_NICENESS,))
        self._training: Future[list[Trained]] | None = None
        self._saving: Future[None] | None = None
        self._was_asked = False
        self._time_for_a_checkpoint = Every(0.05)

    @property
    def is_idle(self) -> bool:
        return not self._training and not self._saving

    @property
    def is_saving(self) -> bool:
        return self._saving is not None

    def train(self, examples: list[Examples], *, was_asked: bool) -> None:
        """If an operator `was_asked` for a member, one is made though the chunk is not full."""
        self._was_asked = was_asked
        self._training = self._thread.submit(self._train, examples, was_asked)

    def save(self, saved: Saved) -> None:
        """What the other stages go on changing is copied first."""
        arrays = {
            name: array.copy() if isinstance(array, np.ndarray) and not name.startswith("trainer.") else array
            for name, array in saved.arrays.items()
        }
        expected = list(self._state.expected_incidents)
        self._saving = self._thread.submit(
            self._save, saved._replace(arrays=arrays), expected, self._was_asked
        )

    def collect(self) -> bool:
        """Take up the result of a job that has ended. Returns whether there was one."""
        if self._training and self._training.done():
            self.unsaved += self._training.result()
            self._training = None
            return True
        if self._saving and self._saving.done():
            self._saving.result()
            self._saving = None
            self._was_asked = False
            self._state.rest_on(loading.current_run(self._database))
            for trained in self.unsaved:
                self._state.engine.adopt(trained)
                self._metrics.trainer.count(trained)
            self.unsaved = []
            return True
        return False

    @property
    def needs_a_save(self) -> bool:
        return bool(self.unsaved) or self._was_asked

    def _train(self, examples: list[Examples], was_asked: bool) -> list[Trained]:
        trainer = self._state.engine.trainer
        started = time.monotonic()
        with self.right_of_way.given():
            trainings = [trained for batch in examples for trained in trainer.add(batch)]
            if was_asked:
                trainings += trainer.train_now()
            self._metrics.show_learning()
        if trainings:
            self._metrics.trainer.duration.observe(time.monotonic() - started)
        return trainings

    def _save(self, saved: Saved, expected_incidents: list[int], was_asked: bool) -> None:
        """It is tried until it works. Meanwhile the journal has all that is answered."""
        inbox = Inbox(self._own)
        is_saved = False
        while True:
            try:
                if not is_saved:
                    add_run(self._own, saved, carries_on=True, undo=Undo.NOTHING, pause=self._pause)
                    is_saved = True
                inbox.forget_expected(expected_incidents)
                if was_asked:
                    inbox.set_wants_a_member(False)
                tidy(self._own, self._pause)
                Journal(self._own).forget_answers(saved.head.clock[0] - _ANSWERS_KEPT_FOR, self._pause)
                return self._health.note_trouble("saving", None)
            except StoreError as error:
                self._health.note_trouble("saving", f"A snapshot failed. {error}")
                time.sleep(_SECONDS_BETWEEN_TRIES)

    def _pause(self) -> None:
        """Moving the write-ahead log into the file here spares an answer that wait."""
        if self._time_for_a_checkpoint():
            self._own.rows("PRAGMA wal_checkpoint(PASSIVE)")
        time.sleep(_SECONDS_BETWEEN_WRITES)
