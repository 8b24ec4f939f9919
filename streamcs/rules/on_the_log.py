"""Says when the decision log, which has only hashes, cannot tell which payments a rule would hit."""

from collections.abc import Iterator

from streamcs.reading.conditions.matching import REWORDED
from streamcs.reading.conditions.names import Raw
from streamcs.rules.facts import Vocabulary
from streamcs.rules.rulebook import Rulebook

_KINDS_WITH_ALIASES = ("phone", "country", "name")  # whose entries may be stored in other forms


def why_not_priceable(rulebook: Rulebook, vocabulary: Vocabulary) -> Iterator[str]:
    """A reason for each test that could give another answer on the log than it would live."""
    for rule in rulebook.rules:
        condition = rule.condition
        for field in condition.fields_not_logged:
            yield f"the decision log does not keep {field!r}"
        spelled = [raw.field for raw in condition.compared_fields if _is_kept_as_written(raw, vocabulary)]
        for field in (*condition.needs_spellings, *spelled):
            yield f"the decision log has only hashes of {field}, in which no range or other spelling is found"
        for name, raw in condition.list_tests:
            patterns = rulebook.lists[name].patterns - ({REWORDED} if raw.kind else set())
            lacks_domain = raw.kind == "email" and not vocabulary.logged_domain(raw.field)
            has_aliases = raw.kind.partition("+")[0] in _KINDS_WITH_ALIASES
            if patterns or lacks_domain or has_aliases or _is_kept_as_written(raw, vocabulary):
                yield f"@{name} may match {raw.field} in ways that the decision log's hashes do not show"


def _is_kept_as_written(raw: Raw, vocabulary: Vocabulary) -> bool:
    """Whether it is an email or an IP address that has no kind."""
    parts = {f"{raw.field}:domain", f"{raw.field}:network"}
    return not raw.kind and not parts.isdisjoint(vocabulary.schema.side_fields)
