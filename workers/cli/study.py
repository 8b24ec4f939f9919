"""`streamcs study`: from its arguments to a problem, and from the results to the terminal."""

import gc
import json
from pathlib import Path

from streamcs.errors import InputError
from streamcs.output import create
from streamcs.progress import Progress
from streamcs.settings import Settings
from streamcs.study import presentation, problems
from streamcs.study.benefit import ClassBenefit, EstimatedAmount
from streamcs.study.experiments import run_experiments

from .terminal import say, show_table, terminal_progress


def run_study(
    settings: Settings,
    data: list[str],
    gift: str | None,
    class_benefits: str | None,
    true_rate: float | None,
    partitions: str,
    report: Path | None,
    as_json: bool,
) -> None:
    ks = _values_of_k(partitions)
    with terminal_progress() as progress:
        problem = _problem(settings, data, gift, class_benefits, progress)
        gc.freeze()  # or one full collection would outweigh the training of a small partition
        results = run_experiments(problem, ks, true_rate, settings.seed, progress)
    if report:
        with create(report) as page:
            page.write(presentation.render(results))
    if as_json:
        print(json.dumps(presentation.as_json(results)))
        return
    say(presentation.summary(results) + "\n")
    for table in presentation.tables(results):
        show_table(table.headings, table.rows, table.title)


def _values_of_k(partitions: str) -> list[int]:
    texts = [text.strip() for text in partitions.split(",")]
    if not all(text.isdecimal() and int(text) > 0 for text in texts):
        raise InputError("--partitions takes whole numbers, such as 8,16,32.")
    return [int(text) for text in texts]


def _problem(
    settings: Settings, data: list[str], gift: str | None, class_benefits: str | None, progress: Progress
) -> problems.Problem:
    if data[0] == "adult" and len(data) == 2:
        return problems.adult_problem(Path(data[1]), progress)
    if gift and class_benefits:
        raise InputError("Choose one benefit model: --gift or --class-benefits.")
    if gift:
        return problems.table_problem(data, settings, EstimatedAmount(settings.cost), gift, progress)
    if not class_benefits:
        return problems.transactions_problem(data, settings, progress)
    try:
        true_positive, true_negative = map(float, class_benefits.split(","))
    except ValueError:
        true_positive = true_negative = 0
    if not (true_positive > 0 and true_negative > 0):
        raise InputError("--class-benefits takes two numbers above zero, such as 2,1.")
    return problems.table_problem(data, settings, ClassBenefit(true_positive, true_negative), None, progress)
