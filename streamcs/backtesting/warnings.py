"""What a reader of a backtest's figures should know."""

from collections.abc import Iterator, Mapping
from typing import Any

from streamcs.backtesting.summary import Summary
from streamcs.engine.engine import Engine
from streamcs.errors import listed
from streamcs.settings import Settings
from streamcs.settings.readers import spelled


def note_about_maturity(settings: Settings, engine: Engine) -> str | None:
    """A note for when workers with these settings would wait longer for labels than the engine does."""
    here = spelled(engine.settings.time_to_mature)
    in_workers = spelled(settings.time_to_mature)
    if here == in_workers:
        return None
    return (
        f"Here a transaction is mature after {here}, and in the workers after {in_workers}. "
        f"With --maturity {here} they agree."
    )


def warnings_about(summary: Summary, engine: Engine) -> Iterator[str]:
    yield from _about_members(summary, engine)
    if not summary.transactions:
        yield "No transaction is at or after --measure-from."
    elif not summary.frauds:
        yield "No measured transaction is labelled as fraud."
    yield from _about_labels(engine)
    yield from about_idle_rules(summary.rules or {})
    for rival, figures in (summary.comparisons or {}).items():
        if unknown := figures["unknown_rival_alerts"]:
            yield f"{unknown:,} of the {rival}'s alerts were blocked or have no label, and earn it nothing."


def about_idle_rules(prices: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    if idle := [name for name, figures in prices.items() if not figures["hits"]]:
        yield f"No transaction met the condition of {listed(idle)}. Check its fields and its values."


def _about_members(summary: Summary, engine: Engine) -> Iterator[str]:
    settings = engine.settings
    trainer = engine.trainer
    if not summary.members_trained:
        yield (
            f"No member was trained: {trainer.fill:,} transactions reached the trainer, and too few of "
            f"their labels were due. Decisions came from the base rate of {settings.base_rate:g}. "
            "Give more transactions, or a shorter --label-delay."
        )
    elif not trainer.chunks and settings.chunk_size:
        yield (
            f"No chunk of {settings.chunk_size:,} filled, so decisions came from a provisional member. "
            "Without --chunk-size, members are trained as often as this stream needs."
        )


def _about_labels(engine: Engine) -> Iterator[str]:
    counts = engine.labeller.counts
    if counts["duplicate_transaction"]:
        yield f"{counts['duplicate_transaction']:,} transactions repeat an id, and were not trained on."
    if counts["late"] and not engine.settings.recipe.learns_before_maturity:
        yield f"{counts['late']:,} labels came after maturity, too late for training. See --maturity."
    if too_late := engine.labeller.waiting + counts["unclaimed"]:
        yield f"{too_late:,} labels came too late to be learned from. See --label-window."
