"""python -m benchmarks [--handbook|--ieee|--sparkov|--ulb FILE]... [--seed N] [--only SECTION]...

Prints tables, and adds the ratios to build/bench.json. A plain key is for the narrow schema,
and one that ends in _wide is for ieee.
"""

import argparse
import gc
import json
import sys
import tempfile
import traceback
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
    if not arguments.only:
        arguments.output.unlink(missing_ok=True)
    failed = []

    def run(section, work, given, suffix=""):
        """Its figures are saved at once, and its failure does not cost the other sections theirs."""
        gc.freeze()  # or collecting among the data set's objects would pause a sender or a watcher
        try:
            found = {key + suffix: value for key, value in work(given).items()}
        except Exception:
            traceback.print_exc()
            failed.append(section + suffix)
            return
        for key, value in found.items():
            print(f"{key}: {value:.4g}", flush=True)
        saved = json.loads(arguments.output.read_text()) if arguments.output.exists() else {}
        arguments.output.parent.mkdir(parents=True, exist_ok=True)
        arguments.output.write_text(json.dumps(saved | found, indent=2) + "\n")

    def measure(dataset):
        suffix = SUFFIXES.get(dataset.name, f"_{dataset.name}")
        keyed = dataset.but(hash_key="benchmark")  # as every deployment is
        for section in [section for section in sections if section in FOR_EACH_DATASET]:
            if section not in ON_A_BROKER:
                run(section, FOR_EACH_DATASET[section], dataset, suffix)
            elif dataset.given.get("entity"):
                run(section, FOR_EACH_DATASET[section], keyed, suffix)

    with tempfile.TemporaryDirectory() as scratch:
        if FOR_EACH_DATASET.keys() & sections:
            for dataset in data.datasets(arguments, scratch):
                measure(dataset)
        for section in sections:
            if section in ONCE:
                run(section, ONCE[section], Path(scratch))
    if failed:
        sys.exit(f"These sections failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
