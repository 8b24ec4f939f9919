"""How far the index has come in its source, and which days it holds."""

import msgspec

from ...timing import wall_time
from .database import Fact


class IndexProgress(msgspec.Struct):
    """How far the index has come."""

    position: str = ""  # in the source, which alone knows what it means
    entities: list[str] = []  # the titles of those that it has indexed
    payments: int = 0  # how many it has ever taken in, which numbers them
    days: tuple[int, int] | None = None  # the first and the last that it holds
    clock: int | None = None
    is_behind: bool = False

    @property
    def now(self) -> int:
        """The present, by the source's clock."""
        return wall_time() if self.clock is None else self.clock

    @property
    def every_day(self) -> list[int]:
        return list(range(self.days[0], self.days[1] + 1)) if self.days else []


PROGRESS = Fact("progress", IndexProgress)
