"""Reads the TOML in which rules are written, and says where a mistake is."""

import tomllib
from collections import Counter
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from streamcs import limits
from streamcs.errors import InputError, suggestion
from streamcs.reading.conditions.condition import Condition
from streamcs.reading.conditions.grammar import Mistake
from streamcs.records.rule_hits import ACTIONS
from streamcs.rules.facts import Vocabulary
from streamcs.rules.list_file import ListData, read_list
from streamcs.rules.lists import Lists, list_name
from streamcs.rules.rulebook import Rule, Rulebook
from streamcs.schema import Schema
from streamcs.settings import Settings

FORMAT_VERSION = 1
_KEYS = ("name", "when", "action", "shadow")
_LONGEST_NAME, _MOST_BYTES, _SHOWN = 100, 1 << 20, 60


class RuleFile(NamedTuple):
    name: str
    text: str

    @classmethod
    def read(cls, path: str | PathLike[str]) -> "RuleFile":
        try:
            if Path(path).stat().st_size > _MOST_BYTES:
                raise InputError(f"{path} is larger than {_MOST_BYTES:,} bytes. Put long sets in lists.")
            return cls(str(path), Path(path).read_text(encoding="utf-8-sig"))
        except (OSError, UnicodeDecodeError) as error:
            raise InputError(
                f"Cannot read {path}: {getattr(error, 'strerror', 'it is not UTF-8')}."
            ) from None

    def rulebook(self, vocabulary: Vocabulary, lists: Lists, mistakes: list[str] | None = None) -> Rulebook:
        """A condition that cannot be used is an error, unless there is a list to note it in."""
        rules = []
        for table in self._tables():
            try:
                condition = Condition(table["when"], vocabulary, lists)
                rules.append(Rule(table["name"], table["action"], table.get("shadow", False), condition))
            except Mistake as mistake:
                if mistakes is None:
                    raise InputError(self._pointed_out(table, mistake)) from None
                mistakes.append(f"rule {table['name']!r}: {mistake.why}")
        return Rulebook(rules, vocabulary, self.text, lists)

    def _tables(self) -> list[dict[str, Any]]:
        try:
            document = tomllib.loads(self.text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"{self.name} is not valid TOML: {error}.") from None
        if document.pop("version", FORMAT_VERSION) != FORMAT_VERSION:
            raise InputError(f"{self.name} is not of format version {FORMAT_VERSION}. Upgrade streamcs.")
        tables = document.pop("rule", [])
        if document or not isinstance(tables, list) or not all(isinstance(one, dict) for one in tables):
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
        when = table["when"]
        quoted = (self.text.find(f"{when}{quote}") for quote in "\"'")
        start = min((at for at in quoted if at >= 0), default=None)  # escapes may hide it
        line = "" if start is None else f", line {self.text.count(chr(10), 0, start + mistake.at) + 1}"
        first = max(0, mistake.at - _SHOWN)
        shown = "".join(" " if letter.isspace() else letter for letter in when[first : mistake.at + _SHOWN])
        return (
            f"{self.name}{line}, rule {table['name']!r}, character {mistake.at + 1}: {mistake.why}\n"
            f"  {shown}\n  {' ' * (mistake.at - first)}^"
        )


def _fault_in(table: dict[str, Any]) -> str | None:
    for key in table.keys() - _KEYS:
        return f"unknown key {key!r}.{suggestion(key, _KEYS) or ' A rule has a name, when and action.'}"
    for key in _KEYS[:3]:
        if not isinstance(table.get(key), str) or not table[key].strip():
            return f"it needs {key}, as text."
    if len(table["name"]) > _LONGEST_NAME or not table["name"].isprintable():
        return f"a name is one line of at most {_LONGEST_NAME} characters."
    if table["action"] not in ACTIONS:
        return f"action is 'alert' or 'pass', not {table['action']!r}."
    return None if isinstance(table.get("shadow", False), bool) else "shadow is true or false."


def rulebook_of(
    rules: str | PathLike[str] | RuleFile | None,
    lists: Mapping[str, ListData] | None,
    schema: Schema,
    settings: Settings,
    kept: Lists | None = None,
) -> Rulebook | None:
    """From files, for the drivers that have no broker. A list that is given replaces one that was `kept`."""
    if rules is None:
        if lists:
            raise InputError("A list does nothing until a rule names it. Give the rules too.")
        return None
    read = Lists(kept or {})
    for name, data in (lists or {}).items():
        read.pop(list_name(name), None)
        read.change(list_name(name), read_list(data, settings))
    return (rules if isinstance(rules, RuleFile) else RuleFile.read(rules)).rulebook(
        Vocabulary(schema, settings), read
    )
