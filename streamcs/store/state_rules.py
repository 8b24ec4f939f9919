"""The rules and lists that a state goes by, and what saving it publishes of them."""

from dataclasses import dataclass, field
from typing import Self

from streamcs.rules.changes import PublishedRules, RuleChange, changes_towards
from streamcs.rules.lists import ListEntries
from streamcs.rules.rulebook import Rulebook
from streamcs.schema import Schema
from streamcs.store.inbox import Inbox


@dataclass
class StateRules:
    """`history` leads to those in force. Its last changes may come from files that the run was given."""

    hash_check: str
    history: list[RuleChange] = field(default_factory=list)
    given_text: str | None = None
    given_lists: dict[str, ListEntries] = field(default_factory=dict)

    @classmethod
    def of(cls, rulebook: Rulebook | None, schema: Schema) -> Self:
        """For a new state."""
        rules = cls(schema.hasher.check)
        if rulebook:
            rules.give(rulebook.text, {name: rulebook.lists.entries(name) for name in rulebook.lists})
        return rules

    def give(self, text: str | None, lists: dict[str, ListEntries]) -> None:
        self.given_text = text
        self.given_lists = lists
        self.history += changes_towards(PublishedRules(self.history), text, lists, self.hash_check)

    def publish(self, inbox: Inbox, *, is_its_own: bool) -> list[int]:
        """Returns the new versions. What others have since published for this same state stays."""
        stored = [one for one in inbox.rule_changes(self.hash_check) if isinstance(one, RuleChange)]
        if [one.packed for one in stored] == [one.packed for one in self.history[: len(stored)]]:
            return inbox.publish(self.history[len(stored) :])
        theirs = PublishedRules(stored)
        text, lists = self.given_text, self.given_lists
        if not is_its_own:
            ours = PublishedRules(self.history)
            text, lists = ours.text, {name: ours.lists.entries(name) for name in {*ours.lists, *theirs.lists}}
        return inbox.publish(changes_towards(theirs, text, lists, self.hash_check))
