"""What a saved state holds, for tests that compare one with another."""

from contextlib import closing

from streamcs.records.decisions import Decisions
from streamcs.store.inbox import Inbox
from streamcs.store.state_file import StateFile


def contents(path, **changes):
    """All that a later run could depend on, as plain values."""
    state = StateFile(path).load(changes)
    state.fetch_all()
    saved = state.to_save()
    logged = [one.packed() for one in saved.logged]
    cases = sorted(zip(saved.case_ids.tolist(), saved.cases.tolist(), strict=True))
    arrays = {name: array.tobytes() for name, array in saved.arrays.items()}
    rules = state.engine.rulebook and state.engine.rulebook.text
    return saved.head, arrays, logged, cases, saved.members, rules


def logged(path, **changes):
    return Decisions.concat(StateFile(path).load(changes).engine.log.batches)


def verdicts_in(path):
    """The console's latest verdict on each id, by its hash."""
    with closing(StateFile(path).open()) as database:
        verdicts = Inbox(database).verdicts()
    return dict(zip(verdicts.id_hash.tolist(), verdicts.verdict.tolist(), strict=True))
