"""Import a small model of each transformers type and task. It resumes where it stopped.

Run it on Linux, from the repository's root, with a Python that has zoo and its `torch` extra.
Several runs may share one work folder: each takes the trials that no other has.
"""

import argparse
import re
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from .forking import warm_up
from .results import Result, add_result, read_results
from .subjects import TASKS, Subject, all_subjects


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    add = parser.add_argument
    add("--work", type=Path, default=user_cache_path("zoo-sweep"), help="models, logs and results")
    add("--type", nargs="+", help="only these model types")
    add("--task", nargs="+", choices=TASKS, help="only these tasks")
    add("--retry", action="store_true", help="also try again what was not verified")
    add("--cause", type=re.compile, help="only try again the failures that match this pattern")
    add("--again", action="store_true", help="also try again what was verified")
    add("--one-task", action="store_true", help="skip a type once one of its tasks is verified")
    add("--build-only", action="store_true", help="build the models and import none")
    add("--report", type=Path, help="run nothing, and write the results into this page")
    return parser.parse_args()


def is_wanted(
    subject: Subject, results: dict[Subject, Result], options: argparse.Namespace
) -> bool:
    if subject.model_type not in (options.type or [subject.model_type]):
        return False
    if subject.task not in (options.task or TASKS):
        return False
    own = (results.get(Subject(subject.model_type, task)) for task in TASKS)
    if options.one_task and any(result and result.status == "verified" for result in own):
        return False
    if (last := results.get(subject)) is None:
        return options.cause is None
    if options.cause is not None:
        return bool(options.cause.search(f"{last.status}: {last.cause}"))
    return bool(options.again or (options.retry and last.status != "verified"))


def sweep(options: argparse.Namespace) -> None:
    work = options.work.absolute()
    file = work / "results.jsonl"
    at_the_start = read_results(file)
    warm_up()
    from .trial import build_once, run_trial

    for subject in all_subjects():
        if not is_wanted(subject, at_the_start, options):
            continue
        try:
            with FileLock(work / "locks" / subject.name, blocking=False):
                now = read_results(file)
                if now.get(subject) != at_the_start.get(subject):
                    continue
                if not is_wanted(subject, now, options):
                    continue
                if result := (build_once if options.build_only else run_trial)(subject, work):
                    add_result(file, result)
                    print(f"{subject.name:48} {result.status} {result.cause[:200]}", flush=True)
        except Timeout:
            continue


def main() -> None:
    options = parse_options()
    if options.report is None:
        sweep(options)
    else:
        from .report import write_report

        write_report(options.report, all_subjects(), read_results(options.work / "results.jsonl"))


if __name__ == "__main__":
    main()
