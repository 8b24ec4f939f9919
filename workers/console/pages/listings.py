"""Which lists hold an entity, and by what name a list's entry can be shown."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from streamcs.reading.conditions.matching import FieldKeys

from ...errors import Failure
from ...rules.change_log import ChangeLog, Listing
from ..storage.database import in_pieces
from ..storage.keys import Entity, keys_of, unsigned
from ..storage.payments import Payments
from .editing import viewing
from .histories import EntityHistory
from .visit import Visit
from .wording import name_of_hash


def listings_of(visit: Visit, histories: Sequence[EntityHistory]) -> dict[Entity, list[Listing]]:
    """There are none in an outage, since a case must still open."""
    with suppress(Failure), viewing(visit) as log:
        return {history.entity: _listings(log, history.entity) for history in histories}
    return {}


def names_of(visit: Visit, log: ChangeLog, keys: Iterable[int]) -> dict[int, str]:
    """The last four of a card, or what an alert has shown of an entity, or else the start of the hash."""
    schema = visit.source.schema
    hashes = np.array(sorted(set(keys)), np.uint64)
    names = {key: name_of_hash(key) for key in hashes.tolist()}
    with visit.database.reading() as connection:
        for title in schema.titles:
            in_the_index = dict(zip(keys_of(schema, title, hashes).tolist(), hashes.tolist(), strict=True))
            for piece in in_pieces(list(in_the_index)):
                names |= {
                    in_the_index[key]: text for key, text in Payments(connection).spellings(piece).items()
                }
    for change in log.changes().values():
        names |= {key: text for key, text in change.head.masked.items() if key in names}
    return names


def _listings(log: ChangeLog, entity: Entity) -> list[Listing]:
    field = FieldKeys(unsigned([entity.hash]))
    lists = log.published.lists
    found = (log.listings(name, np.concatenate(lists.candidates(name, field))) for name in sorted(lists))
    return [listing for its_own in found for listing in its_own]
