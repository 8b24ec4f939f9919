"""Turns a state of release 0.2 or 0.3, which was a container with other files beside it, into a database."""

from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from streamcs.columns.container import Format, nest, part
from streamcs.columns.units import micros
from streamcs.errors import FormatError
from streamcs.labelling.cases import Cases
from streamcs.learning.report_rate import AlertReports
from streamcs.records.decisions import Decisions
from streamcs.rules.changes import PublishedRules, RuleChange, changes_towards
from streamcs.rules.lists import ListEntries
from streamcs.settings import Settings
from streamcs.store import upgrades
from streamcs.store.database import Database
from streamcs.store.formats import Books, Head, Saved, Standing
from streamcs.store.inbox import Inbox
from streamcs.store.past_decisions import in_shelves
from streamcs.store.saving import Undo, add_run

_STATE = Format("state", 4, dict[str, Any], upgrades.STATE)
_VERDICTS = Format("file of verdicts", 1, type(None))
_RULE_HISTORY = Format("rule history", 1, type(None))
_MOVED_OUT = ("past", "member", "list", "labeller")  # the parts that are not in a snapshot as they were


def files_beside(path: Path) -> list[Path]:
    """The state before the last run, the console's verdicts, and the history of the rules."""
    return [path.with_name(f"{path.name}.{suffix}") for suffix in ("previous", "verdicts", "rules")]


def migrate_files(path: Path, database: Database) -> None:
    """The files stay as they are. This needs no hash key."""
    previous, verdicts, rule_history = files_beside(path)
    packed = path.read_bytes()
    _STATE.unpack(packed)  # so that a fault in it is not blamed on another file
    inbox = Inbox(database)
    with database.writing():
        if previous.is_file():
            _add_state(*_read(previous, _STATE), _origin_of(packed), database)
        if rule_history.is_file():
            _, changes = _read(rule_history, _RULE_HISTORY)
            inbox.publish(RuleChange.unpack(change.tobytes()) for change in changes.values())
        migrate(packed, database)
        if verdicts.is_file():
            _, arrays = _read(verdicts, _VERDICTS)
            pairs = zip(arrays["id_hash"].astype(np.int64).tolist(), arrays["verdict"].tolist(), strict=True)
            inbox.give_verdicts((id, verdict, None) for id, verdict in pairs)


def migrate(packed: bytes, database: Database) -> None:
    """Add one state, with its rules and lists."""
    head, arrays = _STATE.unpack(packed)
    _add_state(head, arrays, _origin_of(packed), database)
    inbox = Inbox(database)
    published = PublishedRules(inbox.rule_changes(head["hash_check"]))
    lists = dict.fromkeys(published.lists, ListEntries.none())
    lists |= {name: ListEntries.of(part(f"list.{name}", arrays)) for name in head["lists"]}
    inbox.publish(changes_towards(published, head["rules"] or "", lists, head["hash_check"]))


def _origin_of(packed: bytes) -> str:
    """It is the same whoever converts the file, in its place or in memory."""
    return sha256(packed).hexdigest()[:16]


def _read(path: Path, format: Format[Any]) -> tuple[Any, dict[str, Any]]:
    try:
        return format.unpack(path.read_bytes())
    except FormatError as error:
        raise FormatError(f"{path.name} is of no use ({error}). Move it away to go on without it") from None


def _add_state(stored_head: dict[str, Any], arrays: dict[str, Any], origin: str, database: Database) -> None:
    head = msgspec.convert(stored_head | {"periods": stored_head["terms"]}, Head)
    head.origin = origin
    head.chunks, sequence, _ = arrays["trainer.counts"].tolist()
    head.version = f"{head.settings['site']}-{sequence}"
    head.first_logged = head.first_live = head.decided
    cases = Cases()
    cases.load(part("labeller", arrays))
    horizon = micros(Settings.of(head.settings).label_horizon)
    cases.keep_open_longer(horizon - arrays["horizon"].item())
    logged = []
    if past := part("past", arrays):
        decisions = Decisions.of(past)
        head.first_logged -= len(decisions)
        is_booked = cases.get(decisions.id_hash)["is_booked"]
        head.first_live = head.first_logged + int(np.append(is_booked, True).argmax())
        for period in head.periods:
            period.since = decisions.scored_at.item(max(0, period.first_decision - head.first_logged))
        logged = list(in_shelves(decisions, head.first_logged, head.periods))
    case_ids, filed = cases.take_recent()

    snapshot = {name: array for name, array in arrays.items() if name.split(".")[0] not in _MOVED_OUT}
    snapshot |= nest("labeller", part("labeller", arrays) | cases.arrays())
    snapshot |= {"reached": np.zeros(2, np.int64), "horizon": np.array([horizon])}
    members = {name: array.tobytes() for name, array in part("member", arrays).items()}
    saved = Saved(head, Standing(_books(head, arrays)), snapshot, logged, case_ids, filed, members)
    add_run(database, saved, carries_on=False, undo=Undo.THE_RUN_BEFORE)


def _books(head: Head, arrays: dict[str, Any]) -> Books:
    beliefs = part("trainer.fitter.alert_reports", arrays).items()
    return Books(
        ledger=head.ledger,
        rules=head.side_ledger.get("rules", {}),
        fraud_ratios={word: AlertReports(*its.tolist()).unconfirmed_fraud_ratio for word, its in beliefs},
        ensemble=head.version if head.members else None,
        members=len(head.members),
        trained_at=head.periods[-1].since if head.periods else head.clock[0],
    )
