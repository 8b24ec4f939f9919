import pytest

from tests.harness.processes import wait_for
from tests.harness.stack import free_ports, stack

pytestmark = pytest.mark.kafka


def test_the_compose_files_commands_run_from_traffic_to_members_and_a_ledger(tmp_path, few_trees):
    with stack(tmp_path, free_ports()) as prometheus:
        for query in (
            "streamcs_ensemble_members > 0",
            'streamcs:ledger_transactions:sum{kind="transactions"} > 100',
        ):
            wait_for(lambda query=query: prometheus.query(query), query, 120)
        assert prometheus.query("sum(up)") == [6]
        assert prometheus.query(
            "sum(streamcs_dead_letters_total) + sum(streamcs_miskeyed_transactions_total)"
        ) == [0]
