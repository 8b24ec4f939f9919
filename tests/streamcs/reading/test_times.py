"""Any instant, in any form and zone that is supported, reads back exactly."""

import random
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

from streamcs.columns.units import EPOCH, micros
from streamcs.reading.values.times import UNREADABLE, read_times

REGIONS = ["UTC", "Asia/Kolkata", "Asia/Kathmandu", "Asia/Tokyo", "America/St_Johns", "Pacific/Auckland"]
REGIONS += ["America/Los_Angeles", "America/Chicago", "Europe/Oslo", "Europe/London", "Australia/Adelaide"]
ABBREVIATED = ["America/Los_Angeles", "America/New_York", "Europe/Oslo", "Europe/London", "Australia/Sydney"]
# Each pattern for a date and a time of day, with the time_format that it needs.
CLOCKS = {
    "%Y-%m-%dT%H:%M:%S": None,
    "%Y-%m-%d %H:%M:%S.%f": None,
    "%Y/%m/%d %H:%M:%S": None,
    "%Y-%m-%d-%H.%M.%S.%f": None,
    "%d %b %Y %H:%M:%S": None,
    "%a, %d %b %Y %H:%M:%S": None,
    "%a %b %d %Y %H:%M:%S": None,
    "%B %-d, %Y %-I:%M:%S %p": None,
    "%d-%b-%y %I.%M.%S.%f %p": None,
    "%d/%m/%Y %H:%M:%S": "day-first",
    "%-d.%-m.%y %H:%M:%S": "day-first",
    "%-m/%-d/%Y %-I:%M:%S %p": "month-first",
}


def offset(moment):
    return moment.isoformat()[-6:]


def short_offset(moment):
    hours, minutes = offset(moment)[1:].split(":")
    return f"{offset(moment)[0]}{int(hours)}" + (f":{minutes}" if minutes != "00" else "")


ZONES = {
    "+0530": lambda moment: moment.strftime(" %z"),
    "+05:30": offset,
    "UTC+05:30": lambda moment: f" UTC{offset(moment)}",
    "GMT+9": lambda moment: f" GMT{short_offset(moment)}",
    "JavaScript": lambda moment: moment.strftime(" GMT%z (Some Standard Time)"),
    "Java": lambda moment: f"{offset(moment)}[{moment.tzinfo}]",
    "Oracle": lambda moment: f" {str(moment.tzinfo).upper()}",
    "PST": lambda moment: f" {moment.tzname()}",
}
ZONE_COLUMNS = {"region": lambda moment: str(moment.tzinfo), "offset": offset, "PST": datetime.tzname}


def moments(pattern, regions, count=40):
    """None is in the hour that clocks repeat in autumn, which a region's name alone cannot settle."""
    draw = random.Random(pattern)
    found = []
    while len(found) < count:
        instant = datetime(2000, 1, 1, tzinfo=UTC) + timedelta(seconds=draw.randrange(35 * 365 * 86_400))
        instant += timedelta(microseconds=draw.randrange(10**6) if "%f" in pattern else 0)
        moment = instant.astimezone(ZoneInfo(draw.choice(regions)))
        found += [] if moment.fold else [moment]
    return found


def exactly(some):
    return [micros(moment - EPOCH) for moment in some]


@pytest.mark.parametrize("zone", ZONES)
def test_a_time_that_names_its_zone(zone):
    for pattern, time_format in CLOCKS.items():
        some = moments(pattern, ABBREVIATED if zone == "PST" else REGIONS)
        texts = [moment.strftime(pattern) + ZONES[zone](moment) for moment in some]
        assert read_times([pa.array(texts)], time_format).tolist() == exactly(some), texts[0]


@pytest.mark.parametrize("zone", ZONE_COLUMNS)
def test_a_time_whose_zone_is_in_another_column(zone):
    for pattern, time_format in (CLOCKS | {"%Y%m%d%H%M%S": "%Y%m%d%H%M%S"}).items():
        some = moments(pattern, ABBREVIATED if zone == "PST" else REGIONS)
        texts = pa.array([moment.strftime(pattern) for moment in some])
        zones = pa.array([ZONE_COLUMNS[zone](moment) for moment in some])
        assert read_times([texts], time_format, zones).tolist() == exactly(some), texts[0]


def test_a_time_with_no_zone_is_in_utc_and_an_epoch_is_in_no_zone():
    for pattern, time_format in CLOCKS.items():
        some = moments(pattern, ["UTC"])
        texts = pa.array([moment.strftime(pattern) for moment in some])
        assert read_times([texts], time_format).tolist() == exactly(some), texts[0]
    times = exactly(moments("", ["UTC"]))
    for unit in (10**6, 10**3, 1):
        epochs = pa.array([time // unit for time in times])
        for column in (epochs, epochs.cast(pa.string())):
            for zones in (None, pa.repeat("Asia/Tokyo", len(times))):
                assert read_times([column], None, zones).tolist() == times


@pytest.mark.parametrize(
    ("columns", "zone", "hours_ahead"),
    [
        (["2017-09-15Z"], None, 0),
        (["2017-09-15Z", "00:00:00Z"], None, 0),
        (["2017-09-15+02:00"], None, 2),
        (["Fri Sep 15 00:00:00 GMT+09:00 2017"], None, 9),
        (["2017-09-15 00:00 Etc/GMT+9"], None, -9),
        (["2017-09-15 00:00 CDT"], "America/Chicago", -5),
        (["2017-09-15 00:00Z"], "Asia/Tokyo", 0),
        (["2017-09-15", "00:00"], "Pacific Time (US & Canada)", -7),
        (["2017-09-15 00:00 CST"], None, None),
        (["2017-09-15 00:00"], "", None),
    ],
)
def test_the_rarer_forms(columns, zone, hours_ahead):
    zones = None if zone is None else pa.array([zone])
    (time,) = read_times([pa.array([text]) for text in columns], None, zones)
    if hours_ahead is None:
        assert time == UNREADABLE
    else:
        assert [time] == exactly([datetime(2017, 9, 15, tzinfo=timezone(timedelta(hours=hours_ahead)))])
