"""Streaming, incremental, cost-sensitive fraud detection. The names in `__all__` are the public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamcs.errors import InputError

if TYPE_CHECKING:
    from streamcs.backtesting.run import backtest
    from streamcs.backtesting.summary import Summary
    from streamcs.detector import Detector
    from streamcs.simulator import simulate
    from streamcs.study.benefit import ClassBenefit, EstimatedAmount, KnownAmount, total_benefit_scorer
    from streamcs.study.estimator import CostSensitiveEnsemble

__all__ = [
    "ClassBenefit",
    "CostSensitiveEnsemble",
    "Detector",
    "EstimatedAmount",
    "InputError",
    "KnownAmount",
    "Summary",
    "backtest",
    "simulate",
    "total_benefit_scorer",
]

# Imported on first use, so that `streamcs --help` does not load the numerical stack.
_MODULES = {
    "backtest": "backtesting.run",
    "Summary": "backtesting.summary",
    "Detector": "detector",
    "simulate": "simulator",
    "CostSensitiveEnsemble": "study.estimator",
    **dict.fromkeys(
        ("ClassBenefit", "EstimatedAmount", "KnownAmount", "total_benefit_scorer"), "study.benefit"
    ),
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'streamcs' has no attribute {name!r}")
    return getattr(import_module(f"streamcs.{_MODULES[name]}"), name)
