"""Reads the TOML in which rules are written, and says where a mistake is."""

import tomllib
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, date, datetime, time
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self

from streamcs import limits
from streamcs.columns.units import EPOCH, NEVER, micros
from streamcs.errors import InputError, suggestion
from streamcs.reading.conditions.condition import Condition
from streamcs.reading.conditions.grammar import Mistake
from streamcs.reading.inference.sample import Sample
from streamcs.reading.values.zones import zone_named
from streamcs.records.actions import ACTION_WORDS, ACTIONS_BY_WORD
from streamcs.rules.facts import Vocabulary, text_fields
from streamcs.rules.hopeless_entries import fields_tried_on, refuse_hopeless_entries
from streamcs.rules.list_file import ListData, read_values
from streamcs.rules.lists import Lists, list_name
from streamcs.rules.rulebook import Rule, Rulebook
from streamcs.schema import Schema
from streamcs.settings import Settings

FORMAT_VERSION = 1
_REQUIRED_KEYS = ("name", "when", "action")
_KEYS = (*_REQUIRED_KEYS, "shadow", "expires")
_LONGEST_NAME = 100
_MOST_BYTES = 1 << 20
_SHOWN_EACH_SIDE = 60  # characters of a condition, around its mistake


class RuleFile(NamedTuple):
    """Rules as they were written, with the name by which errors speak of them."""

    name: str
    text: str

    @classmethod
    def read(cls, path: str | PathLike[str]) -> Self:
        try:
            if Path(path).stat().st_size > _MOST_BYTES:
                raise InputError(f"{path} is larger than {_MOST_BYTES:,} bytes. Put long sets in lists.")
            return cls(str(path), Path(path).read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise InputError(f"Cannot read {path}: it is not UTF-8.") from None

    def rulebook(self, vocabulary: Vocabulary, lists: Lists, mistakes: list[str] | None = None) -> Rulebook:
        """A rule that cannot be used is an error. Given `mistakes`, it is noted there and left out."""
        rules = []
        for table in self._tables():
            if message := vocabulary.settings.costs_lacking(table["action"]):
                if mistakes is None:
                    raise InputError(f"{self.name}, rule {table['name']!r}: {message}")
                mistakes.append(f"rule {table['name']!r}: {' '.join(message.split())}")
                continue
            try:
                condition = Condition(table["when"], vocabulary, lists)
            except Mistake as mistake:
                if mistakes is None:
                    raise InputError(self._pointed_out(table, mistake)) from None
                mistakes.append(f"rule {table['name']!r}: {mistake.why}")
            else:
                is_shadow = table.get("shadow", False)
                expires = _time_of(table.get("expires"), vocabulary.settings.time_zone)
                rules.append(Rule(table["name"], table["action"], is_shadow, condition, expires))
        return Rulebook(rules, vocabulary, self.text, lists)

    def _tables(self) -> list[dict[str, Any]]:
        """Each rule's table, with all checked but its condition."""
        try:
            document = tomllib.loads(self.text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"{self.name} is not valid TOML: {error}.") from None
        if document.pop("version", FORMAT_VERSION) != FORMAT_VERSION:
            raise InputError(f"{self.name} is not of format version {FORMAT_VERSION}. Upgrade streamcs.")
        tables = document.pop("rule", [])
        if document or not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
            found = f", and has {min(document)!r}" if document else ""
            raise InputError(f"{self.name} should have only a [[rule]] table for each rule{found}.")
        if len(tables) > limits.RULES:
            raise InputError(f"{self.name} has more than {limits.RULES:,} rules.")
        for number, table in enumerate(tables, 1):
            if fault := _fault_in(table):
                raise InputError(f"{self.name}, rule {number}: {fault}")
        for name, count in Counter(table["name"] for table in tables).items():
            if count > 1:
                raise InputError(f"{self.name} has {count} rules named {name!r}.")
        return tables

    def _pointed_out(self, table: dict[str, Any], mistake: Mistake) -> str:
        """The mistake's line and character, and its condition with a caret below that character."""
        condition = table["when"]
        where = self.name
        starts = [self.text.find(condition + quote) for quote in "\"'"]
        starts = [start for start in starts if start >= 0]  # escapes in the TOML may hide it
        if starts:
            line = self.text.count("\n", 0, min(starts) + mistake.at) + 1
            where += f", line {line}"
        first = max(0, mistake.at - _SHOWN_EACH_SIDE)
        excerpt = condition[first : mistake.at + _SHOWN_EACH_SIDE]
        excerpt = "".join(" " if character.isspace() else character for character in excerpt)
        caret = " " * (mistake.at - first) + "^"
        where += f", rule {table['name']!r}, character {mistake.at + 1}"
        return f"{where}: {mistake.why}\n  {excerpt}\n  {caret}"


def rulebook_of(
    rules: str | PathLike[str] | RuleFile | None,
    lists: Mapping[str, ListData] | None,
    schema: Schema,
    settings: Settings,
    stored_lists: Lists | None = None,
    sample: Sample | None = None,
) -> Rulebook | None:
    """The rules and lists of an engine, which come from files and not from a topic.

    A list that is given replaces the stored one of its name. The `sample` shows which fields are text. A
    `RuleFile` is one that was accepted before, and is not held to that.
    """
    if rules is None:
        if lists:
            raise InputError("A list does nothing until a rule names it. Give the rules too.")
        return None
    all_lists = Lists(stored_lists or {})
    given = {list_name(name): read_values(data, settings) for name, data in (lists or {}).items()}
    for name, values in given.items():
        all_lists.pop(name, None)
        all_lists.change(name, values.hashed(schema.hasher))
    if isinstance(rules, RuleFile):
        rulebook = rules.rulebook(Vocabulary(schema, settings), all_lists)
    else:
        rulebook = RuleFile.read(rules).rulebook(
            Vocabulary(schema, settings, text_fields(settings, sample)), all_lists
        )
    for name, values in given.items():
        refuse_hopeless_entries(values, fields_tried_on(name, rulebook.rules))
    return rulebook


def _fault_in(table: dict[str, Any]) -> str | None:
    unknown_keys = sorted(table.keys() - _KEYS)
    if unknown_keys:
        hint = suggestion(unknown_keys[0], _KEYS) or " A rule has a name, when and action."
        return f"unknown key {unknown_keys[0]!r}.{hint}"
    for key in _REQUIRED_KEYS:
        if not isinstance(table.get(key), str) or not table[key].strip():
            return f"it needs {key}, as text."
    if len(table["name"]) > _LONGEST_NAME or not table["name"].isprintable():
        return f"a name is one line of at most {_LONGEST_NAME} characters."
    if table["action"] not in ACTIONS_BY_WORD:
        return f"action is one of {', '.join(ACTION_WORDS)}, not {table['action']!r}."
    if not isinstance(table.get("shadow", False), bool):
        return "shadow is true or false."
    if not isinstance(table.get("expires", date.max), date):
        return "expires is a date or a time with no quotes, such as 2030-01-31 or 2030-01-31T18:00:00Z."
    return None


def _time_of(expires: date | None, zone: str | None) -> int:
    """A date stands for its start. Without a zone of its own, it is by the clocks of `time_zone`."""
    if expires is None:
        return NEVER
    when = expires if isinstance(expires, datetime) else datetime.combine(expires, time.min)
    return micros(when.replace(tzinfo=when.tzinfo or zone_named(zone or "UTC") or UTC) - EPOCH)
