"""How a served state stands, as often as every second."""

from streamcs.records.incidents import Incident
from streamcs.store.formats import Standing
from streamcs.store.state import State

from ..timing import Every


class Standings:
    """An incident's figures are dear, so those of one that is over are worked out only once a minute."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._incidents: dict[int, Incident] = {}
        self._time_for_all = Every(60)

    def now(self) -> Standing:
        watcher = self._state.engine.watcher
        earlier = {} if self._time_for_all() else self._incidents
        self._incidents = {
            one.id: earlier[one.id] if _is_settled(one, earlier.get(one.id)) else watcher.as_it_is(one)
            for one in watcher.book
        }
        return Standing(self._state.books(), list(self._incidents.values()))


def _is_settled(incident: Incident, earlier: Incident | None) -> bool:
    if not earlier or earlier.is_open or earlier.reaction or incident.reaction:
        return False
    return earlier.is_expected == incident.is_expected
