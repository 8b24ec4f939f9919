import pytest

from tests.harness.processes import serving
from tests.harness.registry import Registry


@pytest.fixture
def registry():
    with serving(Registry, schemas=[], asked=[], is_down=False, errors={}) as server:
        yield server
