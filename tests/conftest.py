import gc
import os
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from hypothesis import settings

from streamcs.learning import boosting
from streamcs.simulator import simulate
from tests.harness.broker import any_broker
from tests.harness.deployment import Deployment
from tests.harness.few_trees import CHANGES, VARIABLE
from tests.harness.live import OnKafka, OnOneMachine, local_site
from tests.harness.processes import Missing

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# These files take longest, so they start first, and no process is left to finish one alone.
_LONGEST = (
    "faults/test_faults.py",
    "golden/test_upgrade.py",
    "reading/test_forms.py",
    "console/test_browser.py",
    "console/test_forms.py",
    "services/test_pipeline.py",
    "tests/test_docs.py",
    "backtesting/test_backtest.py",
    "services/test_gateway.py",
    "services/test_run.py",
    "console/test_exactly_once.py",
    "deploy/test_stack.py",
    "services/test_feature_change.py",
)


def _skipping_what_is_missing():
    """A program that is not installed skips a test, except in CI."""
    try:
        return (yield)
    except Missing as missing:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(missing))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    return (yield from _skipping_what_is_missing())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    return (yield from _skipping_what_is_missing())


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config):
    """Start one broker for all the test processes, which find it in their environment."""
    if config.option.markexpr != "not kafka":
        config.add_cleanup((running := ExitStack()).close)
        with suppress(Missing):  # each test that needs it says so
            running.enter_context(any_broker())


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "brokers" in getattr(item, "fixturenames", ()) or item.path.parent.name == "faults":
            item.add_marker(pytest.mark.kafka)
    items.sort(key=_turn)


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all that was imported
    gc.set_threshold(50_000)


def _turn(item):
    """After the longest files come the workers', which often wait, and last the library's short ones."""
    name = f"{item.path.parent.name}/{item.path.name}"
    if name in _LONGEST:
        return _LONGEST.index(name)
    return len(_LONGEST) + item.nodeid.startswith(("streamcs/", "tests/streamcs/"))


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for variable in [name for name in os.environ if name.startswith("STREAMCS_")]:
        monkeypatch.delenv(variable)


@pytest.fixture(scope="session")
def brokers():
    with any_broker() as address:
        yield address


@pytest.fixture
def few_trees(monkeypatch):
    monkeypatch.setenv(VARIABLE, "1")
    for name, value in CHANGES.items():
        monkeypatch.setattr(boosting, name, value)


@pytest.fixture
def deploy(brokers, tmp_path, few_trees):
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(Deployment(brokers, tmp_path, **settings))


@pytest.fixture
def one_machine(tmp_path, few_trees):
    with ExitStack() as stack:
        yield lambda **settings: OnOneMachine(stack.enter_context(local_site(tmp_path, **settings)))


@pytest.fixture(params=["one machine", pytest.param("kafka", marks=pytest.mark.kafka)])
def either_driver(request):
    """Gives a shop that is yet to be started."""
    if request.param == "one machine":
        return request.getfixturevalue("one_machine")
    deploy = request.getfixturevalue("deploy")
    return lambda **settings: OnKafka(deploy(partitions=1, **settings))


@pytest.fixture(scope="session")
def payments():
    """About 24,000 simulated payments. Tests must not change it."""
    return simulate(days=24, per_day=1000, seed=1)


@pytest.fixture(scope="session")
def public_data():
    if folder := os.environ.get("TEST_DATA_DIR"):
        return Path(folder)
    return pytest.skip("set TEST_DATA_DIR to a folder with the public data (see docs/development.md)")
