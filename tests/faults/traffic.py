"""The input of a fault run, and a record of it for the checker."""

import json
import random
import threading
from collections import defaultdict
from itertools import cycle

from streamcs.simulator import simulate_days
from tests.faults.rules import RuleTraffic
from tests.samples import records_of

POISON = (
    b'{"id": "cut", "amount": 1',
    b'{"id": "\xff\xfe", "time": 1, "amount": 1}',
    json.dumps({"id": "large", "time": 1, "amount": 1, "note": "x" * 300_000}).encode(),
    None,
    b'{"id": "types", "time": {"a": 1}, "amount": true}',
    b'{"id": "nan", "time": 1, "amount": NaN}',
    b'{"id": "huge", "time": 1, "amount": 1e400}',
    b'{"id": "deep", "time": 1, "amount": 1, "a": ' + b"[" * 5000 + b"]" * 5000 + b"}",
    b"[1, 2, 3]",
)
PER_DAY = 2000
_AT_ONCE = 100
SURGE_PAYMENTS = 34  # every third of those that are sent at once
_FIRST_SURGE = 25
_TURNS_PER_SURGE = 70


class Traffic(threading.Thread):
    """Flows until it is stopped. 1% is poison. Labels come early, late, twice, and are taken back.

    Rules and lists change as it goes. A fifth of the transactions get a step-up's result, due or not.
    """

    def __init__(self, site, seed, rate=100, has_rules=True, has_surges=False):
        super().__init__(daemon=True)
        self._site = site
        self._random = random.Random(seed)
        self._rate = rate
        self._coming = (
            record for day in simulate_days(2000, PER_DAY, seed, 400) for record in records_of(day)
        )
        self._poison = cycle([*POISON, *POISON[3:] * 10])
        self._due = defaultdict(list)
        self._stopping = threading.Event()
        self._lock = threading.Lock()
        site.callback(self._stopping.set)
        self.records = []
        self.labels = []
        self.poison = []
        self.surges = [] if has_surges else None  # the field and the value of each
        self.callers = None  # of a gateway, if the run has one
        self._turn = 0
        self.rules = RuleTraffic(site, seed) if has_rules else None

    @property
    def frauds(self):
        """The ids whose last label says so."""
        return {id for id, fraud in self.last("is_fraud").items() if fraud}

    @property
    def replies(self):
        """By id, all that the gateway's callers were told."""
        return self.callers.replies if self.callers else {}

    def for_a_caller(self):
        """The next payment, which is not sent here. Many are frauds, so that what they are told matters."""
        with self._lock:
            record = next(self._coming)
            if record.pop("is_fraud") or self._random.random() < 0.1:
                self._due[self._turn + self._random.choice([0, 5])].append(
                    {"id": record["id"], "is_fraud": 1}
                )
            self.records.append(record)
        return record

    def last(self, field):
        """By id, the last value of a field in the labels topic."""
        return {label["id"]: label[field] for label in self.labels if field in label}

    def run(self):
        while not self._stopping.wait(_AT_ONCE / self._rate):
            self.send(_AT_ONCE)

    def stop(self):
        if self.callers:
            self.callers.stop()
        self._stopping.set()
        if self.is_alive():
            self.join()
        self._send_labels([label for turn in sorted(self._due) for label in self._due.pop(turn)])

    def send(self, count, *, is_clean=False):
        topics = self._site.topics
        key = "id" if self._site.topics.source else "card"
        with self._lock:
            for _ in range(count // _AT_ONCE):
                some = [next(self._coming) for _ in range(_AT_ONCE)]
                turn = self._turn
                self._turn += 1
                if self.surges is not None and not is_clean and turn % _TURNS_PER_SURGE == _FIRST_SURGE:
                    self._plant_a_surge(some)
                for record in [record for record in some if record.pop("is_fraud") and not is_clean]:
                    labels = self._random.choices([[1], [1, 1], [1, 0]], [8, 1, 1])[0]
                    due = turn
                    for label in labels:
                        due += self._random.choice([0, 1, 5, 40])
                        self._due[due].append({"id": record["id"], "is_fraud": label})
                if "step_up" in self._site.settings.actions and not is_clean:
                    for record in self._random.sample(some, _AT_ONCE // 5):
                        result = self._random.choice(["passed", "passed", "failed", "abandoned"])
                        due = turn + self._random.choice([0, 1, 40])
                        self._due[due].append({"id": record["id"], "step_up_result": result})
                self._send_labels(self._due.pop(turn, []))
                self._site.send(topics.incoming, some, key)
                self.records += some
                if self.rules and not is_clean:
                    self.rules.change(turn, some)
                if not is_clean:
                    self.poison.append(next(self._poison))
                    self._site.send(topics.incoming, self.poison[-1:])

    def _plant_a_surge(self, records):
        """Each is in another field than the last two, and every other one is reported.

        Were it in every payment, with no more of them than usual, it would be a broken feed.
        """
        number = len(self.surges)
        field = ("channel", "category", "merchant")[number % 3]
        self.surges.append((field, f"surge {number}"))
        for at, record in enumerate(records[::3]):
            record[field] = f"surge {number}"
            record["is_fraud"] = number % 2 == 0 and at < 20

    def _send_labels(self, labels):
        self._site.send(self._site.topics.labels, labels, "id")
        self.labels += labels
