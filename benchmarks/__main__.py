"""python -m benchmarks [--handbook|--ieee|--sparkov|--ulb FILE]... [--seed N] [--only SECTION]...

Prints tables, and adds the ratios to build/bench.json. A plain key is for the narrow schema,
and one that ends in _wide is for ieee.
"""

import argparse
import gc
import json
import tempfile
from pathlib import Path

from benchmarks import (
    actions,
    benefit,
    cases,
    data,
    failover,
    kernel,
    latency,
    parsers,
    pipeline,
    replay,
    rules,
    scaling,
    slow_streams,
    stages,
    switching,
    throughput,
)

FOR_EACH_DATASET = {
    "kernel": kernel.kernel,
    "training": kernel.training,
    "parsers": parsers.parsers,
    "stages": stages.stages,
    "throughput": throughput.throughput,
    "pipeline": pipeline.pipeline,
    "run": pipeline.whole_run,
    "reasons": throughput.cost_of_reasons,
    "latency": latency.latency,
    "rules": rules.cost_of_rules,
    "challenger": switching.cost_of_a_challenger,
    "gateway": switching.gateway,
    "blocking": benefit.blocking,
    "actions": actions.by_action,
    "cases": cases.open_cases,
    "replay": replay.replay,
    "backtest": scaling.backtest_against_river,
    "chargebacks": benefit.with_chargebacks,
    "benefit": benefit.with_every_label,
    "ablation": benefit.ablation,
    "sites": benefit.sites,
    "policies": benefit.policies,
    "slow": slow_streams.slow_streams,
}
ONCE = {
    "growth": scaling.backtest_growth,
    "entities": scaling.entity_bytes,
    "memory": scaling.worker_memory,
    "failover": failover.failover,
    "reaction": rules.reaction,
}
SUFFIXES = {"handbook": "", "simulated": "", "ieee": "_wide"}
ON_A_BROKER = {
    "stages",
    "throughput",
    "pipeline",
    "run",
    "reasons",
    "latency",
    "replay",
    "cases",
    "rules",
    "challenger",
    "gateway",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    data.add_arguments(parser)
    parser.add_argument("--only", action="append", choices=[*FOR_EACH_DATASET, *ONCE])
    parser.add_argument("--output", type=Path, default=Path("build/bench.json"))
    arguments = parser.parse_args()
    sections = arguments.only or [*FOR_EACH_DATASET, *ONCE]
    figures = json.loads(arguments.output.read_text()) if arguments.only and arguments.output.exists() else {}

    def add(found, suffix=""):
        for key, value in found.items():
            figures[key + suffix] = value
            print(f"{key}{suffix}: {value:.4g}", flush=True)
        arguments.output.parent.mkdir(parents=True, exist_ok=True)
        arguments.output.write_text(json.dumps(figures, indent=2) + "\n")

    def measure(dataset):
        suffix = SUFFIXES.get(dataset.name, f"_{dataset.name}")
        keyed = dataset.but(hash_key="benchmark")  # as every deployment is
        for section in [section for section in sections if section in FOR_EACH_DATASET]:
            gc.freeze()  # or collecting among the data set's objects would pause a sender or a watcher
            if section not in ON_A_BROKER:
                add(FOR_EACH_DATASET[section](dataset), suffix)
            elif dataset.given.get("entity"):
                add(FOR_EACH_DATASET[section](keyed), suffix)

    with tempfile.TemporaryDirectory() as scratch:
        if FOR_EACH_DATASET.keys() & sections:
            for dataset in data.datasets(arguments, scratch):
                measure(dataset)
        for section in sections:
            if section in ONCE:
                add(ONCE[section](Path(scratch)))


if __name__ == "__main__":
    main()
