"""A served state with its console, on simulated payments that keep coming."""

import asyncio
import secrets
import threading
from collections.abc import Iterator
from pathlib import Path

import msgspec
import pandas as pd

from streamcs.backtesting.run import BacktestInputs, BacktestOutputs, run_backtest
from streamcs.columns.units import DAY, iso
from streamcs.daily import score_files
from streamcs.progress import Progress
from streamcs.simulator import START, chargebacks, simulate_days
from streamcs.store.state import State
from streamcs.store.state_file import StateFile

from ..gateway.pending_requests import PendingRequest, PendingRequests, RequestKind
from ..settings import WorkerSettings
from ..timing import wall_time
from .accounts import people
from .accounts.people import Role
from .server import open_database

NAME = "demo"
_PER_DAY = 1_200
_DAYS_OF_BACKTEST = 20
_DAYS_BEFORE_NOW = 50
_SHIFT_DAY = 20  # when the fraudsters change their tactics. They test cards a day later, and every 30 days
_DAYS_IN_ALL = 3_650
_SECONDS_BETWEEN_PAYMENTS = 1.0
_PAYMENTS_BEFORE_THE_ATTACK = 15
_PAYMENTS_IN_THE_ATTACK = 60


class Demo:
    """A simulated shop for the console to follow.

    Making one learns from the simulated past, and leaves a state and an admin in the folder.
    """

    def __init__(self, settings: WorkerSettings, rules: Path, folder: Path, progress: Progress) -> None:
        self.path = folder / "demo.state"
        self._seed = settings.seed
        self._days = _days_up_to_now(settings.seed)

        past = pd.concat([next(self._days) for _ in range(_DAYS_OF_BACKTEST)])
        progress.advance("Simulating the past", 0, _DAYS_BEFORE_NOW)
        inputs = BacktestInputs(past.drop(columns="is_fraud"), chargebacks(past, self._seed), rules=rules)
        run_backtest(inputs, settings, _Silent(), BacktestOutputs(state=self.path))
        self.database = open_database(settings, self.path)

        file = StateFile(self.path)
        state = file.load({"hash_key": settings.hash_key})
        for day in range(_DAYS_OF_BACKTEST, _DAYS_BEFORE_NOW):
            progress.advance("Simulating the past", day, _DAYS_BEFORE_NOW)
            self._score(state, next(self._days))
        file.save(state)

        self.password = secrets.token_urlsafe(12)
        password_hash = people.hashed_password(self.password)
        with self.database.writing() as connection:
            people.add(connection, NAME, Role.ADMIN, by=NAME)
            people.set_password(connection, NAME, password_hash)

    async def pay(self, pending: PendingRequests, stopping: threading.Event) -> None:
        """The next days' payments, each dated now. For a while, every other one is an attack's."""
        payments = (row for day in self._days for row in day.drop(columns="is_fraud").to_dict("records"))
        for number, payment in enumerate(payments):
            await asyncio.sleep(_SECONDS_BETWEEN_PAYMENTS)
            if stopping.is_set():
                return
            payment["time"] = iso(wall_time())
            if number % 2 and 0 <= number - _PAYMENTS_BEFORE_THE_ATTACK < 2 * _PAYMENTS_IN_THE_ATTACK:
                payment |= {"card": f"N{number:06}", "merchant": "M-NEW", "amount": 300.0 + number}
            pending.add(PendingRequest(msgspec.json.encode(payment), RequestKind.TRANSACTION))

    def _score(self, state: State, payments: pd.DataFrame) -> None:
        """Each fraud's chargeback is given at once, with the later time at which it counts."""
        reports = chargebacks(payments, self._seed + state.past.decided)
        labels = reports if len(reports) else None
        for _ in score_files(state, payments.drop(columns="is_fraud"), labels, _Silent()):
            pass


class _Silent(Progress):
    """What a real run would say of its files is of no use to someone who has given none."""

    def warn(self, message: str) -> None:
        pass


def _days_up_to_now(seed: int) -> Iterator[pd.DataFrame]:
    """Dated so that the live traffic begins today."""
    shift = pd.Timedelta(days=(wall_time() - START) // DAY - _DAYS_BEFORE_NOW)
    for day in simulate_days(_DAYS_IN_ALL, _PER_DAY, seed, _SHIFT_DAY, card_testing=True):
        yield day.assign(time=day["time"] + shift)
