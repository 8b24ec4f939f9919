"""Decides on a transaction whose scorer has not answered by the deadline.

The rules and lists apply as far as they need no history. If none decides, the `fallback` setting does.
A retry of a payment that has had its answer gets that again.
This needs no broker or disk, so in an outage it goes on with the last rules that it saw.
"""

import threading
from collections.abc import Sequence

from streamcs.records.actions import ACTIONS_BY_WORD, Action
from streamcs.records.transactions import Transactions
from streamcs.rules.rulebook import Rule, Rulebook
from streamcs.schema import Schema

from ..messages.alerts import VERSION
from ..messages.answers import Fallback, answer_key, digest_of
from ..messages.intake import TopicIntake
from ..settings import WorkerSettings
from ..timing import wall_time
from .pending_requests import PendingRequest, PendingRequests, RefusedRequest, as_records

LateReply = Fallback | RefusedRequest | bytes  # the last is a first answer


class FallbackRules:
    """Gives overdue requests their fallbacks.

    Whoever changes the `rulebook` or its lists must hold the `lock`.
    """

    def __init__(self, schema: Schema, settings: WorkerSettings, pending: PendingRequests) -> None:
        self.rulebook: Rulebook | None = None
        self.lock = threading.Lock()
        self._settings = settings
        self._pending = pending
        self._intake = TopicIntake(schema, settings, pause=lambda _: None)

    def decide(self, requests: Sequence[PendingRequest]) -> list[LateReply]:
        """The reply to each request. One whose record cannot be read is refused, as it would be in time."""
        records = as_records(requests)
        with self.lock:
            self._intake.show(self.rulebook.fields if self.rulebook else ())
            transactions, dead_letters = self._intake.transactions(records)
            rules = self._deciding_rules(transactions)
        readable = zip(transactions.id_hash.tolist(), rules, strict=True)
        reasons = {reject.row: reject.detail for reject in dead_letters.rejects}
        return [
            RefusedRequest(422, reasons[row]) if row in reasons else self._reply(request, *next(readable))
            for row, request in enumerate(requests)
        ]

    def _reply(self, request: PendingRequest, id_hash: int, rule: Rule | None) -> LateReply:
        key = answer_key(id_hash, digest_of(request.body, self._settings.hash_key))
        return self._pending.first_answer(key) or self._fallback(request, rule)

    def _fallback(self, request: PendingRequest, rule: Rule | None) -> Fallback:
        action = ACTIONS_BY_WORD[rule.action if rule else self._settings.fallback]
        return Fallback(
            version=VERSION,
            alert=action != Action.APPROVE,
            action=action.word,
            outcome="fallback",
            fallback=True,
            accepted=request.is_accepted,
            rule=rule.name if rule else None,
        )

    def _deciding_rules(self, transactions: Transactions) -> list[Rule | None]:
        """For each transaction, the first rule that is sure to hold and is not in shadow."""
        deciding: list[Rule | None] = [None] * len(transactions)
        if self.rulebook and len(transactions):
            by_name = {rule.name: rule for rule in self.rulebook.rules}
            hits = self.rulebook.sure_hits(transactions, wall_time())
            hits = hits[hits.deciding()]
            for row, name in zip(hits.row.tolist(), hits.rule.to_pylist(), strict=True):
                deciding[row] = by_name[name]
        return deciding
