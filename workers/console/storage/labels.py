"""The index's copy of the labels that come from outside the console, such as chargebacks."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, delete, select

from streamcs.columns.units import NEVER
from streamcs.records.labels import Label
from streamcs.records.standing_label import kept_after

from ..news import News
from .database import in_pieces, replace_rows
from .keys import signed
from .tables import labels


class OutsideLabel(NamedTuple):
    label: Label
    at: int | None


def labels_of(connection: Connection, id_hashes: Sequence[int]) -> dict[int, OutsideLabel]:
    """The label of each that has one."""
    found = {}
    for piece in in_pieces(id_hashes):
        for row in connection.execute(select(labels).where(labels.c.id_hash.in_(piece))):
            found[row.id_hash] = OutsideLabel(Label(row.label), row.at)
    return found


def take_in(connection: Connection, news: News) -> list[int]:
    """Store the labels in some news. Returns the hashes of the ids whose label has changed."""
    ids = signed(news.labels.id_hash).tolist()
    if news.forgets_labels:
        connection.execute(delete(labels))
    known = {id_hash: found.label for id_hash, found in labels_of(connection, ids).items()}
    changed = {}
    for id_hash, label, at in zip(ids, news.labels.label.tolist(), news.labels.at.tolist(), strict=True):
        earlier = known.get(id_hash)
        if earlier:
            label = kept_after(earlier, label)
        if label != earlier:
            known[id_hash] = label
            changed[id_hash] = {"id_hash": id_hash, "label": label, "at": None if at == NEVER else at}
    replace_rows(connection, labels, list(changed.values()))
    return list(changed)
