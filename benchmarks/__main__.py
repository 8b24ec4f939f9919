"""python -m benchmarks [--handbook|--ieee|--sparkov|--ulb FILE]... [--seed N] [--only SECTION]...

Prints the tables of docs/performance.md, and writes their ratios to build/bench.json. A plain key is for the
narrow schema, and one that ends in _wide is for ieee. `--only results` gives the tables of docs/results.md.
"""

import argparse
import gc
import json
import sys
import tempfile
import time
import traceback
from pathlib import Path

from benchmarks import (
    actions,
    attacks,
    benefit,
    cases,
    data,
    estimates,
    failover,
    kernel,
    latency,
    lightness,
    local,
    parsers,
    payers,
    pipeline,
    replay,
    rules,
    scaling,
    slow_streams,
    stages,
    storm,
    switching,
    throughput,
)

# These have a hash key, as every deployment does.
OF_SPEED = {
    "throughput": throughput.throughput,
    "stages": stages.stages,
    "rules": rules.cost_of_rules,
    "challenger": switching.cost_of_a_challenger,
    "pipeline": pipeline.pipeline,
    "run": pipeline.whole_run,
    "latency": latency.latency,
    "gateway": switching.gateway,
    "local": local.local,
    "cases": cases.open_cases,
    "kernel": kernel.kernel,
    "training": kernel.training,
    "parsers": parsers.parsers,
    "backtest": scaling.backtest_against_river,
    "reasons": throughput.cost_of_reasons,
    "replay": replay.replay,
}
OF_RESULTS = {
    "blocking": benefit.blocking,
    "actions": actions.by_action,
    "chargebacks": benefit.with_chargebacks,
    "benefit": benefit.with_every_label,
    "ablation": benefit.ablation,
    "sites": benefit.sites,
    "policies": benefit.policies,
    "slow": slow_streams.slow_streams,
    "estimates": estimates.estimates,
    "warnings": attacks.warnings,
    "curve": attacks.learning_curve,
}
ONCE = {
    "reaction": rules.reaction,
    "growth": scaling.backtest_growth,
    "entities": scaling.entity_bytes,
    "memory": scaling.worker_memory,
    "local-growth": local.local_growth,
    "receiver": local.hanging_receiver,
    "storm": storm.after_a_storm,
    "failover": failover.failover,
    "payers": payers.payers,
    "payers-cost": payers.cost_of_payers,
    "one-payment": lightness.one_payment,
    "start": lightness.start,
    "idle": lightness.idle,
}
WITHOUT_A_BROKER = {"kernel", "training", "parsers", "backtest"}
BY_DEFAULT = [
    name for name in OF_SPEED | ONCE if name not in ("reasons", "replay", "failover", "payers", "storm")
]
WIDE_BY_DEFAULT = {"throughput", "stages", "pipeline", "gateway", "training", "parsers"}
SUFFIXES = {"handbook": "", "simulated": "", "ieee": "_wide"}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    data.add_arguments(parser)
    parser.add_argument("--only", action="append", choices=[*OF_SPEED, *OF_RESULTS, *ONCE, "results"])
    parser.add_argument("--output", type=Path, default=Path("build/bench.json"))
    arguments = parser.parse_args()
    sections = arguments.only or BY_DEFAULT
    if "results" in sections:
        sections = [*sections, *OF_RESULTS]
    if not arguments.only:
        arguments.output.unlink(missing_ok=True)
    failed = []

    def run(section, work, given, suffix=""):
        """Its figures are saved at once, and its failure does not cost the other sections theirs."""
        print(f"\n{time.strftime('%X')} {section}{suffix}", flush=True)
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
        keyed = dataset.but(hash_key="benchmark")
        for section in sections:
            is_wanted = arguments.only or not suffix or section in WIDE_BY_DEFAULT
            can_run = dataset.given.get("entity") or section in WITHOUT_A_BROKER
            if section in OF_RESULTS:
                run(section, OF_RESULTS[section], dataset, suffix)
            elif section in OF_SPEED and is_wanted and can_run:
                run(section, OF_SPEED[section], keyed, suffix)

    with tempfile.TemporaryDirectory() as scratch:
        if (OF_SPEED | OF_RESULTS).keys() & sections:
            for dataset in data.datasets(arguments, scratch):
                measure(dataset)
        for section in sections:
            if section in ONCE:
                run(section, ONCE[section], Path(scratch))
    if failed:
        sys.exit(f"These sections failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
