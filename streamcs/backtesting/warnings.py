"""What a reader of a backtest's figures should know."""

from streamcs.backtesting.summary import Summary
from streamcs.engine.engine import Engine
from streamcs.settings import Settings

_FEW_CHUNKS = 6


def warnings_about(summary: Summary, engine: Engine, settings: Settings) -> list[str]:
    counts, fill = engine.labeller.counts, engine.trainer.fill
    warnings = []
    if not engine.trainer.chunks:
        instead = (
            "a provisional member" if summary.members_trained else f"the base rate of {settings.base_rate:g}"
        )
        advice = (
            f"a smaller --chunk-size, such as {max(10, fill // 4)}"
            if fill >= 40 and summary.members_trained
            else "a shorter --label-delay"
        )
        warnings.append(
            f"No chunk filled: {fill:,} transactions reached the trainer, and a chunk is "
            f"{settings.rows_per_chunk:,}. Decisions came from {instead}. Set {advice}."
        )
    elif engine.trainer.chunks < _FEW_CHUNKS and not (settings.chunk_size or settings.is_paper):
        warnings.append(
            "So few chunks filled that members grew stale. On a stream this slow, "
            f"set a smaller --chunk-size, such as {settings.rows_per_chunk // 4}."
        )
    if not summary.transactions:
        warnings.append("No transaction is at or after --measure-from.")
    elif not summary.frauds:
        warnings.append("No measured transaction is labelled as fraud.")
    if counts["duplicate_transaction"]:
        warnings.append(
            f"{counts['duplicate_transaction']:,} transactions repeat an id, and were not trained on."
        )
    if counts["late"] and settings.is_paper:
        warnings.append(
            f"{counts['late']:,} labels came after maturity, too late for training. See --maturity."
        )
    if too_late := engine.labeller.waiting + counts["unclaimed"]:
        warnings.append(f"{too_late:,} labels came too late to be learned from. See --label-window.")
    for rival, figures in (summary.comparisons or {}).items():
        if unknown := figures["unknown_rival_alerts"]:
            warnings.append(
                f"{unknown:,} of the {rival}'s alerts were blocked or have no label, and earn it nothing."
            )
    return warnings
