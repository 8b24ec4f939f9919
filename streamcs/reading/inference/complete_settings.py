"""Completes the settings from a sample of the data, and says what it chose and what worries it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from streamcs.errors import InputError, listed
from streamcs.progress import Progress
from streamcs.reading.canonical import places
from streamcs.reading.derived import Derivations
from streamcs.reading.files.sheet import Sheet
from streamcs.reading.inference import label_formats, money_formats, time_formats
from streamcs.reading.inference.column_roles import plainly_labels, resolve_roles
from streamcs.reading.inference.entities import choose_entities
from streamcs.reading.inference.feature_kinds import kind_of_feature
from streamcs.reading.inference.misreadings import misreadings
from streamcs.reading.inference.refunds import refuse_refunds
from streamcs.reading.inference.sample import Sample
from streamcs.reading.inference.unfit_features import card_columns, find_leaks, known_only_later
from streamcs.reading.inference.usual_fields import Usual, with_usual_fields
from streamcs.reading.inference.value_kinds import recognise_kinds
from streamcs.reading.values import times
from streamcs.schema import Schema, columns_in, kinds_of, source_of
from streamcs.settings import Settings
from streamcs.settings.readers import spelled

_ANNOUNCED_FORMATS = ("time_format", "time_zone", "payment_sign", "blank_labels")


@dataclass(frozen=True)
class Findings:
    """The completed settings, and what to tell the user about them."""

    settings: Settings
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    leaks: tuple[str, ...] = ()  # the features that may give the label away

    @property
    def currency(self) -> str | None:
        """That of the cost, if it is known."""
        return money_formats.currency_of_the_cost(self.settings)

    def tell(self, progress: Progress) -> None:
        for note in self.notes:
            progress.note(note)
        for warning in self.warnings:
            progress.warn(warning)


def complete_settings(
    sample: Sample, given: Settings, *, needs_label: bool = True, sheets: Iterable[Sheet] | None = None
) -> Findings:
    """Fill in what `given` leaves open. Ambiguous data is refused, with the setting that settles it.

    Given the `sheets` that the sample is from, it also recognises kinds, derives the usual fields, and
    chooses the entities if those are open.
    """
    settings, detected = resolve_roles(sample, given, needs_label=needs_label)
    all_cards = card_columns(sample)
    cards = _unlisted(all_cards, settings)
    settings = replace(settings, sensitive=(*settings.sensitive, *cards))
    # Where the labels come from elsewhere, the transactions may still have a column of their own for them.
    spare_labels = [] if settings.label in sample.fields else _unlisted(plainly_labels(sample), settings)
    settings = replace(settings, ignore=(*settings.ignore, *spare_labels))
    settings = _with_formats(sample, settings)
    if needs_label:
        label_formats.check_labels(sample, settings)
    label_formats.check_flags(sample, settings)
    label_formats.check_incumbents_direction(sample, label_formats.own_frauds(sample, settings), settings)
    refuse_refunds(sample, settings)
    known_later = _unlisted(known_only_later(sample), settings)
    known_later = [name for name in known_later if name not in (*settings.ignore, *settings.entity)]
    settings = replace(settings, ignore=(*settings.ignore, *known_later))
    _check_geoip(sample, settings)
    delivery_address = None
    if sheets is not None and given.kinds != {}:
        settings, delivery_address = _with_kinds(sample, settings)
    with_features = _with_features(sample, settings)
    if sheets is not None and given.leaves_entities_open and given.recipe.has_history_features:
        settings = replace(settings, entity=choose_entities(sheets, sample, with_features, delivery_address))
        with_features = _with_entities_as_categories(sample, settings, with_features)
    settings = with_features

    detected += [name for name in _ANNOUNCED_FORMATS if getattr(settings, name) != getattr(given, name)]
    notes = _notes(sample, given, settings, detected)
    notes += _notes_on_kinds(given, settings)
    if settings.entity and not given.entity:
        notes.append(
            f"Keeping a history for {listed(settings.entity)}. To choose otherwise, name each with --entity, "
            "or give --entity none."
        )
    if cards:
        notes.append(f"Card numbers are in {listed(cards)}, which is therefore sensitive.")
    if spare_labels:
        notes.append(f"{listed(spare_labels)} holds labels, so it is no feature.")
    if known_later:
        notes.append(
            f"Leaving out {listed(known_later)}, which a checkout does not yet know. To use one as a "
            "feature, name it with --numbers or --categories."
        )
    leaks = find_leaks(sample, settings, Schema.of(settings))
    warnings = [
        f"{name!r} may give the label away: {grounds}. If it is not known when a transaction is scored, "
        "leave it out with --ignore."
        for name, grounds in leaks.items()
    ]
    warnings += misreadings(sample, settings)
    return Findings(settings, notes, warnings, tuple(leaks))


def _check_geoip(sample: Sample, settings: Settings) -> None:
    for name in (*settings.numbers, *settings.categories, *settings.entity):
        if source_of(name).part in places.PARTS and name not in sample.fields and not settings.geoip:
            raise InputError(f"{name!r} needs a file of MaxMind's format. Name it with --geoip.")


def _with_kinds(sample: Sample, settings: Settings) -> Usual:
    """The settings with the kinds that the user left open, and with the fields that follow from them."""
    no_features = replace(settings, sensitive=(), numbers=(), categories=(), ages=(), ignore=())
    columns = _unlisted(sorted(sample.fields), no_features)
    columns = [name for name in columns if name not in (*settings.numbers, *settings.ages, settings.currency)]
    kinds = recognise_kinds(sample, columns) | dict(settings.kinds or {})
    if not kinds or not settings.recipe.has_history_features:
        return Usual(replace(settings, kinds=kinds or None), None)
    return with_usual_fields(sample, replace(settings, kinds=kinds))


def _notes_on_kinds(given: Settings, settings: Settings) -> list[str]:
    notes = []
    recognised = {name: kind for name, kind in kinds_of(settings).items() if name not in (given.kinds or ())}
    if recognised:
        notes.append(
            f"All the spellings of a value count as one in {spelled(recognised)}. To keep a column as it is "
            "written, give --kinds COL=text."
        )
    named = [*settings.numbers, *settings.categories, *(settings.derived or ())]
    derivations = Derivations(settings)
    given_names = {*given.numbers, *given.categories, *(given.derived or ())}
    if derived := sorted({name for name in named if name in derivations} - given_names):
        notes.append(f"Deriving {', '.join(derived)}.")
    return notes


def _unlisted(columns: list[str], settings: Settings) -> list[str]:
    """Those that have no role, and that the user has not made a feature or called sensitive."""
    roles = (
        settings.id,
        settings.amount,
        settings.label,
        settings.label_time,
        settings.incumbent,
        settings.blocked,
    )
    listed_columns = {*roles, *columns_in(settings.time or ""), *settings.sensitive}
    listed_columns.update(settings.numbers, settings.categories, settings.ages)
    return [name for name in columns if name not in listed_columns]


def _with_formats(sample: Sample, settings: Settings) -> Settings:
    money_formats.check_amounts(sample, settings)
    decimal = settings.decimal or money_formats.find_decimal(sample, settings.amount or "")

    time = settings.time or ""
    time_texts = times.joined([sample.fields[name] for name in columns_in(time)])
    if settings.time_format:
        time_formats.refuse_swapped_dates(time_texts, time)
    time_format = settings.time_format or time_formats.find_time_format(time_texts, time)

    settings = replace(settings, decimal=decimal, time_format=time_format)
    settings = replace(settings, time_zone=time_formats.find_time_zone(sample, settings))
    if not settings.payment_sign and money_formats.are_payments_negative(sample, settings):
        settings = replace(settings, payment_sign="negative")
    if not settings.blank_labels and label_formats.are_blanks_legitimate(sample, settings):
        settings = replace(settings, blank_labels="legitimate")
    return money_formats.with_currency_pinned(sample, settings)


def _with_features(sample: Sample, settings: Settings) -> Settings:
    """The settings with their features. Every column that has no other use is a feature."""
    kinds = {
        "numbers": list(settings.numbers),
        "categories": list(settings.categories),
        "ages": list(settings.ages),
    }
    taken = {*settings.numbers, *settings.categories, *settings.ages, settings.incumbent}
    for name in sorted(sample.fields.keys() - taken):
        has_a_kind = name in kinds_of(settings)
        kinds["categories" if has_a_kind else kind_of_feature(name, sample, settings)].append(name)
    # The schema drops those that have a role, or are ignored or sensitive.
    schema = Schema.of(replace(settings, **kinds))  # type: ignore[arg-type]
    numbers = tuple(name for name in schema.numbers if name not in schema.ages)
    return replace(settings, numbers=numbers, categories=schema.categories, ages=tuple(sorted(schema.ages)))


def _with_entities_as_categories(sample: Sample, settings: Settings, found: Settings) -> Settings:
    """The features that were `found`, as they would be had the user named the entities in the `settings`."""
    unlisted = set(found.numbers).intersection(settings.entity).difference(settings.numbers)
    codes = {name for name in unlisted if kind_of_feature(name, sample, settings) == "categories"}
    numbers = tuple(name for name in found.numbers if name not in codes)
    found = replace(found, entity=settings.entity, numbers=numbers, categories=(*found.categories, *codes))
    return replace(found, categories=Schema.of(found).categories)


def _notes(sample: Sample, given: Settings, settings: Settings, detected: list[str]) -> list[str]:
    notes = []
    if detected:
        choices = ", ".join(f"{name} = {getattr(settings, name)}" for name in detected)
        notes.append(f"Using {choices}.")
    if not settings.id:
        notes.append("There is no id column, so a transaction's id is its row number.")
    currency = money_formats.currency_of_the_cost(settings)
    if not given.rates and currency not in (None, "$", "USD"):
        notes.append(f"The amounts are in {currency}, so the cost of {settings.cost:g} is too.")
    if label_formats.is_open_score(sample, settings):
        notes.append(
            f"{settings.incumbent!r} is a score. Without incumbent_threshold, a backtest gives it as many "
            "alerts as streamcs raises, and the workers cannot compare it."
        )
    return notes
