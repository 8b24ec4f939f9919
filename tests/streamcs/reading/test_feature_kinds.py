import numpy as np
import pandas as pd
import pytest

from streamcs.features.featuriser import layout_of
from streamcs.intake.history import History
from streamcs.progress import Progress
from streamcs.records.transactions import Transactions
from streamcs.settings import Settings

TIMES = pd.Series(pd.date_range("2024-03-13", periods=40, freq="7h"))
SIGNED_UP = TIMES - pd.to_timedelta(np.arange(40), "D")
WRITTEN = {
    "a timestamp": (TIMES, SIGNED_UP),
    "ISO text": (TIMES, SIGNED_UP.dt.strftime("%Y-%m-%dT%H:%M:%SZ")),
    "epoch seconds": (TIMES, (SIGNED_UP - pd.Timestamp(0)).dt.total_seconds().astype(int)),
    "epoch milliseconds": (TIMES, (SIGNED_UP - pd.Timestamp(0)).dt.total_seconds().astype(int) * 1000),
    "day first": (TIMES.dt.strftime("%d/%m/%Y %H:%M"), SIGNED_UP.dt.strftime("%d/%m/%Y %H:%M")),
    "unlike the time": (TIMES.dt.strftime("%Y%m%d%H%M"), SIGNED_UP.astype(str)),
}


def read(columns, **settings):
    frame = pd.DataFrame({"time": TIMES, "amount": 5.0, "label": 0, **columns})
    with History(frame, Settings.of(settings), Progress()) as history:
        return history, Transactions.concat(list(history.load()))


@pytest.mark.parametrize(("time", "signed_up"), WRITTEN.values(), ids=WRITTEN)
def test_another_time_is_an_age_in_days(time, signed_up):
    history, rows = read({"time": time, "signed_up_at": signed_up.astype(object).where(TIMES.index != 3)})
    assert (
        history.settings.ages == ("signed_up_at",)
        and layout_of(history.schema).numbers[1] == "signed_up_at@age"
    )
    np.testing.assert_array_equal(rows.numbers[:, 0], np.where(np.arange(40) == 3, np.nan, np.arange(40)))


def test_a_whole_number_that_names_something_is_no_quantity():
    names = ("user_id", "MerchantID", "customerid", "zip", "shop", "paid", "id_01", "valid", "login_time")
    history, _ = read(dict.fromkeys(names, np.arange(40) % 7 + 100) | {"risk_code": 0.5}, entity="shop")
    assert set(history.settings.categories) == set(names[:5])


def test_what_the_settings_list_stays_as_listed():
    history, _ = read({"user_id": 7, "signup": SIGNED_UP}, numbers="user_id", categories="signup")
    assert (history.settings.numbers, history.settings.categories) == (("user_id",), ("signup",))
