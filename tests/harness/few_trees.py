"""Members with an eighth of the trees, for tests that are not about how much a member learns."""

import os

from streamcs.learning.boosting import FEW_FRAUDS

VARIABLE = "TEST_FEW_TREES"
CHANGES = {
    "TREES": 28,
    "_LONGEST_STEP": 0.4,
    "_FEWEST_TO_CHECK": FEW_FRAUDS,  # so each is fitted once
}
_COMMANDS_THAT_TRAIN = ("backtest", "demo", "explain", "models", "rules", "run", "score", "seed", "trainer")


def patch_for(command):
    """Code to run before the command. It is empty unless a test has asked for the `few_trees` fixture."""
    if VARIABLE in os.environ and command in _COMMANDS_THAT_TRAIN:
        return f"from streamcs.learning import boosting; vars(boosting).update({CHANGES})\n"
    return ""
