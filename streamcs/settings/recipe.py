"""What each `preset` stands for. The rest of the code asks the recipe, and never for the preset's name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Preset:
    """How members are made."""

    chunk_size: int  # unless the settings give one
    ensemble_size: int  # likewise
    has_history_features: bool  # entities get velocity and fraud rates
    learns_before_maturity: bool  # a transaction is an example at once, and its label is a correction
    is_boosted: bool  # a member is boosted trees from a memory of many chunks, not one tree from one chunk


RECIPES = {
    "default": Preset(
        chunk_size=12_500,
        ensemble_size=3,
        has_history_features=True,
        learns_before_maturity=True,
        is_boosted=True,
    ),
    "paper": Preset(
        chunk_size=50_000,
        ensemble_size=8,
        has_history_features=False,
        learns_before_maturity=False,
        is_boosted=False,
    ),
}
