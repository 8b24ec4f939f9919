"""Completes the settings from a sample of the data, and says what it chose and what worries it."""

from dataclasses import dataclass, replace

from streamcs.progress import Progress
from streamcs.reading.inference import value_formats
from streamcs.reading.inference.column_roles import resolve_roles
from streamcs.reading.inference.feature_kinds import kind_of_feature
from streamcs.reading.inference.leaks import find_leaks
from streamcs.reading.inference.misreadings import misreadings
from streamcs.reading.inference.sample import Sample
from streamcs.reading.values import times
from streamcs.schema import Schema
from streamcs.settings import Settings


@dataclass(frozen=True)
class Findings:
    settings: Settings
    notes: list[str]
    warnings: list[str]
    leaks: tuple[str, ...] = ()
    currency: str | None = None

    def tell(self, progress: Progress) -> None:
        for note in self.notes:
            progress.note(note)
        for warning in self.warnings:
            progress.warn(warning)


def complete_settings(sample: Sample, given: Settings, *, needs_label: bool = True) -> Findings:
    settings, detected = resolve_roles(sample, given, needs_label=needs_label)
    amount, time = settings.amount or "", settings.time or ""
    value_formats.check_amounts(sample, amount)
    time_texts = times.joined([sample.fields[name] for name in time.split("+")])
    settings = replace(
        settings,
        decimal=settings.decimal or value_formats.find_decimal(sample, amount),
        time_format=settings.time_format or value_formats.find_time_format(time_texts, time),
    )
    currency = value_formats.check_currencies(sample, settings)
    if needs_label:
        value_formats.check_labels(sample, settings)
    value_formats.check_flags(sample, settings)
    settings = _with_features(sample, settings)
    schema = Schema.of(settings)

    chosen = [*detected, *(["time_format"] if settings.time_format != given.time_format else [])]
    notes = [f"Using {', '.join(f'{key} = {getattr(settings, key)}' for key in chosen)}."] if chosen else []
    if not settings.id:
        notes.append("There is no id column, so a transaction's id is its row number.")
    if currency and not settings.rates and currency not in ("$", "USD"):
        notes.append(f"The amounts are in {currency}, so the cost of {settings.cost:g} is too.")
    if value_formats.is_open_score(sample, settings):
        notes.append(
            f"{settings.incumbent!r} is a score. Without incumbent_threshold, a backtest gives it as many "
            "alerts as streamcs raises, and the workers cannot compare it."
        )
    leaks = find_leaks(sample, settings, schema)
    warnings = [
        f"{name!r} may give the label away: {grounds}. If it is not known when a transaction is scored, "
        "leave it out with --ignore."
        for name, grounds in leaks.items()
    ]
    return Findings(settings, notes, warnings + misreadings(sample, settings), tuple(leaks), currency)


def _with_features(sample: Sample, settings: Settings) -> Settings:
    """Every column that has no other use is a feature."""
    kinds = {kind: [*getattr(settings, kind)] for kind in ("numbers", "categories", "ages")}
    for name in sorted(sample.fields.keys() - set().union(*kinds.values(), [settings.incumbent])):
        kinds[kind_of_feature(name, sample, settings)].append(name)
    schema = Schema.of(replace(settings, **kinds))  # type: ignore[arg-type]
    numbers = tuple(name for name in schema.numbers if name not in schema.ages)
    return replace(settings, numbers=numbers, categories=schema.categories, ages=tuple(sorted(schema.ages)))
