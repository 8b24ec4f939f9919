"""The first half of `streamcs seed`: an engine that has learned from the past. Nothing is written."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamcs.backtesting.replay import Replay
from streamcs.columns.units import NEVER
from streamcs.engine.engine import Engine
from streamcs.errors import InputError, listed
from streamcs.features.entity_risk import EntityRisk
from streamcs.features.featuriser import layout_of
from streamcs.intake.history import History
from streamcs.intake.label_file import LabelFile
from streamcs.progress import Progress
from streamcs.reading.files.source import Data
from streamcs.rules.changes import RuleChange
from streamcs.schema import Schema, plain, spelled_like
from streamcs.settings import Settings
from streamcs.store.state_file import StateFile


class Learned(NamedTuple):
    engine: Engine
    transactions: int
    rule_changes: Sequence[RuleChange] = ()


def learn_from_files(
    data: Data, labels: "Data | None", schema: Schema, settings: Settings, progress: Progress
) -> Learned:
    """Run the past through an engine that has the deployment's features and maturity."""
    with History(data, settings, progress, labelled=labels is None) as history:
        _keep_to_the_features(history, schema, progress)
        history.load()
        label_file = None if labels is None else LabelFile.beside(history, labels, settings, progress)
        # No action of ours stopped a past payment, so none may hide its label.
        as_if_live = replace(
            history.settings, maturity=settings.time_to_mature, hold_out=0, actions=("review",)
        )
        replay = Replay(as_if_live, schema=schema)
        limit = replay.clock.limit(history.times())
        done = 0
        for batch in history:
            labelled = label_file.applied_to(batch) if label_file else batch
            for scored in replay.run(labelled, limit):
                done += len(scored.transactions)
                progress.advance("Learning", done, len(history))
    _finish(replay.engine, replay.clock.now, settings, progress)
    return Learned(replay.engine, done)


def learn_from_state(path: Path, settings: Settings, progress: Progress) -> Learned:
    """Take the engine of a saved state. Its hash key becomes the deployment's."""
    state = StateFile(path).load({"hash_key": settings.hash_key, "maturity": settings.time_to_mature})
    schema = Schema.of(replace(settings, hash_key=state.settings.hash_key))
    if layout_of(state.schema) != layout_of(schema):
        differing = _differing(state.schema, schema)
        where = f" in {listed(differing)}" if differing else ""
        raise InputError(
            f"The state's features differ from the settings'{where}. Write them with `streamcs init --state`."
        )
    for name in ("kinds", "derived"):
        if (getattr(state.settings, name) or {}) != (getattr(settings, name) or {}):
            raise InputError(
                f"The state has other {name} than the settings. Write them with `streamcs init --state`."
            )
    state.fetch_all()
    _finish(state.engine, state.clock.now, settings, progress, has_real_delays=state.is_served)
    if state.schema.signed != schema.signed:
        _forget_likeness(state.engine, schema)
    return Learned(state.engine, state.rows, state.rules.history)


def _forget_likeness(engine: Engine, schema: Schema) -> None:
    """A state compares the fields that it began with, and a deployment will compare those of today."""
    arrays = engine.entity_risk.arrays()
    engine.entity_risk = EntityRisk(schema, engine.settings.time_to_mature)
    engine.entity_risk.load(
        {name: its for name, its in arrays.items() if name.split(".")[0] in ("clock", "rates", "linked")}
    )


def _keep_to_the_features(history: History, schema: Schema, progress: Progress) -> None:
    """Leave out the columns that the settings do not list, since the workers will not read them."""
    features = (*schema.numbers, *schema.categories)
    found = (*history.schema.numbers, *history.schema.categories)
    unlisted = [name for name in found if not spelled_like(name, features)]
    if unlisted:
        history.ignore(unlisted)
        progress.warn(
            f"Learning without {listed(unlisted)}, which a backtest would use, but the settings do not list "
            "as features. `streamcs init` lists them all."
        )
    if differing := _differing(history.schema, schema):
        raise InputError(
            f"The settings use {listed(differing)} in a way that the file does not allow. "
            "Write them with `streamcs init`."
        )


def _differing(one: Schema, other: Schema) -> list[str]:
    """The features and entities that two schemas do not share, however they spell them."""

    def uses(schema: Schema) -> dict[tuple[str, str], str]:
        kinds = {"number": schema.numbers, "category": schema.categories, "entity": schema.titles}
        return {(kind, plain(name)): name for kind, names in kinds.items() for name in names}

    ours, theirs = uses(one), uses(other)
    return sorted({(ours | theirs)[use] for use in ours.keys() ^ theirs.keys()})


def _finish(
    engine: Engine, now: int, settings: Settings, progress: Progress, *, has_real_delays: bool = False
) -> None:
    """Apply the labels that are still on their way, since no worker will be sent them."""
    if not engine.trainer.members:
        raise InputError(
            "Too few of the file's labels had arrived by its last transaction to train a member."
        )
    labels = engine.take_expected()
    if not engine.settings.label_time:  # their times were made up from label_delay
        labels = labels.having(time=np.full(len(labels), NEVER))
    engine.receive(labels)
    engine.train()
    engine.forget_silences()
    if not settings.label_time and not has_real_delays:
        engine.trainer.delays = engine.trainer.delays.started_again(now + 1)
        progress.note(
            "With no label_time, the file's labels count as final, and the delay curve starts afresh."
        )
