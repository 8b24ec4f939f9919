"""How many reports are slower than the stream is old. No estimate from the reports alone can see those.

Chargebacks take weeks, so that is the prior: a lognormal delay whose median is likeliest to be two weeks. It
also allows for labels that come in minutes. The way in which the reports so far thin out then outweighs it.
"""

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.units import DAY, MINUTE

USUAL_MEDIAN = 14 * DAY
USUAL_SPREAD = 0.8  # the standard deviation of the delay's logarithm
_DOUBT_OF_MEDIAN = 0.6  # these two are also standard deviations of logarithms
_DOUBT_OF_SPREAD = 0.3
_UNUSUAL = 0.2  # the chance that the delays are nothing like that

# The candidates: a row for each median, and a column for each spread.
_LOG_MEDIANS = np.arange(np.log(MINUTE), np.log(60 * DAY), 0.15)[:, None]
_SPREADS = np.geomspace(0.1, 2, 12)
_MOST_REPORTS = 400  # no real delay is quite lognormal, so more would only give false certainty


def share_within(age: int, horizon: int, delays: Array, ages: Array) -> float:
    """Of the reports that come within the horizon, the share that takes no longer than `age`.

    `delays` are those of a random sample of the reports so far, and `ages` those of their transactions.
    """
    from scipy.special import log_ndtr, ndtr, softmax  # which is slow to import

    if age >= horizon or (len(delays) > 1 and np.ptp(delays) == 0):  # a fixed delay has no tail
        return 1.0
    log_posterior = _log_prior()
    for delay, its_age in zip(delays[:_MOST_REPORTS].tolist(), ages.tolist(), strict=False):
        log_density = -(_standardised(delay) ** 2) / 2 - np.log(_SPREADS)
        log_posterior += log_density - log_ndtr(_standardised(its_age))  # or it would not have been seen
    shares = ndtr(_standardised(age)) / ndtr(_standardised(horizon)).clip(1e-9)
    return float((softmax(log_posterior) * shares).sum())


def _standardised(delay: int) -> Array:
    return np.asarray((np.log(max(delay, MINUTE)) - _LOG_MEDIANS) / _SPREADS)


def _log_prior() -> Array:
    from scipy.special import softmax  # which is slow to import

    median_error = (_LOG_MEDIANS - np.log(USUAL_MEDIAN)) / _DOUBT_OF_MEDIAN
    spread_error = np.log(_SPREADS / USUAL_SPREAD) / _DOUBT_OF_SPREAD
    usual = softmax(-(median_error**2 + spread_error**2) / 2)
    return np.asarray(np.log((1 - _UNUSUAL) * usual + _UNUSUAL / usual.size))
