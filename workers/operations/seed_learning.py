"""The first half of `streamcs seed`: an engine that has learned from the past. Nothing is written."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from streamcs.engine.engine import Engine
from streamcs.engine.state import State
from streamcs.errors import InputError
from streamcs.features.featuriser import layout_of
from streamcs.intake.history import History
from streamcs.intake.label_file import LabelFile
from streamcs.progress import Progress
from streamcs.reading.files.source import Data
from streamcs.schema import Schema
from streamcs.settings import Settings


class Learned(NamedTuple):
    engine: Engine
    transactions: int


def learn_from_files(
    data: Data, labels: "Data | None", schema: Schema, settings: Settings, progress: Progress
) -> Learned:
    """Run the past through an engine that has the deployment's features and maturity."""
    with History(data, settings, progress, labelled=labels is None) as history:
        if layout_of(history.schema).first_release != layout_of(schema).first_release:
            raise InputError(
                "The file's features are not those in the settings. Write them with `streamcs init`."
            )
        history.load()
        label_file = None if labels is None else LabelFile.beside(history, labels, settings, progress)
        # No action of ours stopped a past payment, so none may hide its label.
        as_if_live = replace(
            history.settings, maturity=settings.time_to_mature, hold_out=0, actions=("review",)
        )
        engine = Engine(as_if_live, schema=schema)
        limit = engine.clock.limit(history.times())
        done = 0
        for batch in history:
            labelled = label_file.applied_to(batch) if label_file else batch
            for scored in engine.run(labelled, limit):
                done += len(scored.transactions)
                progress.advance("Learning", done, len(history))
    _finish(engine, settings, progress)
    return Learned(engine, done)


def learn_from_state(path: Path, settings: Settings, progress: Progress) -> Learned:
    """Take the engine of a saved state. Its hash key becomes the deployment's."""
    state = State.load(path, {"hash_key": settings.hash_key})
    schema = Schema.of(replace(settings, hash_key=state.settings.hash_key))
    if layout_of(state.schema) != layout_of(schema) or state.settings.maturity != settings.time_to_mature:
        raise InputError(
            "The state's features or maturity are not those in the settings. Write them with `streamcs "
            "init --state`."
        )
    _finish(state.engine, settings, progress)
    return Learned(state.engine, state.rows)


def _finish(engine: Engine, settings: Settings, progress: Progress) -> None:
    if not engine.trainer.members:
        raise InputError(
            "Too few of the file's labels had arrived by its last transaction to train a member."
        )
    engine.finish()
    if not settings.label_time:
        engine.trainer.delays = engine.trainer.delays.started_again(engine.clock.now + 1)
        progress.note(
            "With no label_time, the file's labels count as final, and the delay curve starts afresh."
        )
