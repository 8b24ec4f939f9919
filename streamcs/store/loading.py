"""Brings a state back from its database: the last save, what a server did since, and what people left."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from streamcs.columns.container import nest, part
from streamcs.engine.decision_log import DecisionLog
from streamcs.engine.engine import Engine
from streamcs.ensemble.ensemble import Ensemble
from streamcs.ensemble.member import Member
from streamcs.ensemble.pruning import pruned
from streamcs.errors import FormatError, InputError
from streamcs.features.change import carried_over
from streamcs.features.featuriser import layout_of
from streamcs.intake.hash_key import with_stored_key
from streamcs.intake.stream_time import EventClock
from streamcs.reading.derived import Derivations
from streamcs.records.decisions import Decisions
from streamcs.rules.changes import PublishedRules, RuleChange
from streamcs.rules.list_file import ListData
from streamcs.rules.lists import list_name
from streamcs.rules.rule_file import RuleFile, rulebook_of
from streamcs.schema import Schema
from streamcs.settings import Settings
from streamcs.store import upgrades
from streamcs.store.changed_settings import changed_settings
from streamcs.store.database import Database
from streamcs.store.filed_cases import FiledCases
from streamcs.store.formats import Head, Logged
from streamcs.store.inbox import Inbox
from streamcs.store.run import Run
from streamcs.store.state import FilePath, Source, State

_PARTS_WITH_FEATURES = ("scorer", "risk", "labeller", "trainer", "examples")


def current_run(database: Database) -> Run:
    run = Run.named(database, "current")
    if not run:
        raise FormatError("not a streamcs state")
    return run


def settings_of(head: Head, hash_key: str | None) -> Settings:
    """The stored settings, with the key that is given or else the one that is found."""
    return with_stored_key(Settings.of(head.settings | {"hash_key": hash_key}), head.hash_check)


def schema_of(head: Head, settings: Settings) -> Schema:
    schema = Schema.of(settings)
    return replace(schema, signed=head.signed or schema.signed)


def load(
    database: Database,
    changes: Mapping[str, Any],
    rules: FilePath | None = None,
    lists: Mapping[str, ListData] | None = None,
    *,
    may_change_features: bool = False,
) -> State:
    """`changes` are to the settings. Rules and lists that are given replace the published ones."""
    inbox = Inbox(database)
    with database.reading():
        run = current_run(database)
        stored = settings_of(run.head, changes.get("hash_key"))
        settings = changed_settings(stored, changes, may_change_features=may_change_features)
        state = _as_saved(run, stored)
        _replay_journal(state, run)
        if pin := inbox.pin:
            state.engine.pinned = state.past.ensemble_of(pin)
        if settings != stored:
            _change_settings(state, settings, may_change_features)
        if run.head.lacks_currency:
            engine = state.engine
            engine.settings = upgrades.with_past_currency(engine.settings, engine.log.batches)
        _take_up_rules(state, inbox, rules, lists)
        verdicts = state.missing(inbox.verdicts())
        state.engine.receive(verdicts)
        state.new_verdicts = len(verdicts)
        state.take_as_expected(inbox.expected_incidents())
        previous = Run.named(database, "previous")
        if previous and previous.number > run.number and not settings.id:
            state.undone = previous
            state.rows = max(state.rows, previous.head.rows)
    return state


def _as_saved(run: Run, settings: Settings) -> State:
    head = run.head
    schema = schema_of(head, settings)
    _check_features(schema, head.fingerprint)
    engine = Engine(settings, schema=schema)
    engine.labeller.cases.filed = FiledCases(run)
    members = {name: Member.unpack(run.member(name)) for name in head.members}
    engine.load(run.snapshot(), members, DecisionLog(run.shelves()).tail(head.decided - head.first_logged))
    engine.labeller.open_books(head.ledger, head.side_ledger, head.days, head.first_day)
    engine.labeller.counts = Counter(head.label_counts)

    state = State(engine, EventClock(*head.clock))
    state.origin = head.origin
    state.rows = head.rows
    state.first_live = head.first_live
    state.is_served = head.is_served
    state.source = Source(run.token, head.journal_end)
    state.past.periods = list(head.periods)
    state.past.decided = head.decided
    state.rest_on(run)
    return state


def _replay_journal(state: State, run: Run) -> None:
    """Nothing is decided again, and it is under the settings that the server had."""
    entries = list(run.journal())
    if logged := [entry.decisions for entry in entries if isinstance(entry, Logged)]:
        decisions = Decisions.concat(logged)
        state.engine.recall(decisions)
        state.rows = max(state.rows, int(decisions.offset.max()))
    state.follow(entries, run.journal_end())
    if entries:
        state.engine.watcher.book.take_words_from(run.standing().incidents)


def _change_settings(state: State, settings: Settings, may_change_features: bool) -> None:
    former = state.engine
    schema = replace(Schema.of(settings), signed=former.schema.signed)
    was, now = layout_of(former.schema), layout_of(schema)
    if not may_change_features:
        _check_features(_less_new_derived_fields(schema, former.schema, settings), was.fingerprint)
    if now != was or settings.label_horizon > former.settings.label_horizon:  # these change what is filed
        state.fetch_all()
    arrays = former.arrays()
    members = {name: pruned(member, was, now) for name, member in former.trainer.members.items()}
    log = former.log
    if now != was:
        arrays = _carried_over(arrays, former.schema, schema)
        log = DecisionLog(
            Decisions.of(carried_over(one.stored(), former.schema, schema)) for one in log.batches
        )
        for name, packed in state.past.unsaved_members.items():
            state.past.unsaved_members[name] = pruned(Member.unpack(packed), was, now).packed

    engine = Engine(settings, schema=schema)
    engine.labeller.cases.filed = former.labeller.cases.filed
    engine.load(arrays, members, log)
    old = former.labeller
    engine.labeller.open_books(
        old.ledger.totals, old.side_ledger.totals, old.days.totals(), old.days.first_day
    )
    engine.labeller.days.changed = old.days.changed
    engine.labeller.counts = former.labeller.counts
    if former.pinned:
        pinned = {name: pruned(member, was, now) for name, member in former.pinned.members.items()}
        engine.pinned = Ensemble(pinned, now, former.pinned.version, settings.base_rate)
    state.past.engine = engine


def _carried_over(arrays: dict[str, Any], former: Schema, schema: Schema) -> dict[str, Any]:
    carried = {
        name: array for name, array in arrays.items() if name.split(".")[0] not in _PARTS_WITH_FEATURES
    }
    for name in _PARTS_WITH_FEATURES:
        carried |= nest(name, carried_over(part(name, arrays), former, schema))
    return carried


def _take_up_rules(
    state: State, inbox: Inbox, rules: FilePath | None, lists: Mapping[str, ListData] | None
) -> None:
    changes = inbox.rule_changes(state.rules.hash_check)
    state.rules.history = [change for change in changes if isinstance(change, RuleChange)]
    published = PublishedRules(state.rules.history)
    stored_rules = RuleFile("the state's rules", published.text) if published.text else None
    rulebook = rulebook_of(rules or stored_rules, lists, state.schema, state.settings, published.lists)
    state.engine.rulebook = rulebook
    if rulebook and (rules or lists):
        given_lists = {name: rulebook.lists.entries(name) for name in map(list_name, lists or ())}
        state.rules.give(rulebook.text if rules else None, given_lists)


def _check_features(schema: Schema, fingerprint: str) -> None:
    if layout_of(schema).fingerprint != fingerprint:
        raise InputError("These settings would change the state's features. Make a new one with a backtest.")


def _less_new_derived_fields(schema: Schema, former: Schema, settings: Settings) -> Schema:
    derivations = Derivations(settings)

    def kept(names: tuple[str, ...], before: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name for name in names if name in before or name not in derivations)

    entities = tuple(one for one in schema.entities if one in former.entities or one[0] not in derivations)
    numbers, categories = kept(schema.numbers, former.numbers), kept(schema.categories, former.categories)
    return replace(schema, numbers=numbers, categories=categories, entities=entities, links=former.links)
