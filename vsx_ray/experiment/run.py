"""One sweep, from its checked file to its table."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console

from vsx_ray.config.load import Sweep
from vsx_ray.errors import VsxError
from vsx_ray.experiment.backlog import Backlog
from vsx_ray.experiment.plan import Plan
from vsx_ray.experiment.record import gather, manifest_of
from vsx_ray.experiment.terminal import Bars, logging_to
from vsx_ray.models.interface import Model
from vsx_ray.report.build import build_report
from vsx_ray.report.manifest import Manifest
from vsx_ray.report.terminal import show
from vsx_ray.storage import Location
from vsx_ray.tracking.tracker import Tracker, ui_command


class _Watcher(Bars):
    """Also passes training steps on to MLflow, of which the driver is the only writer."""

    def __init__(self, console: Console, plan: Plan, manifest: Manifest, tracker: Tracker) -> None:
        super().__init__(console)
        self._cells, self._tracker = list(zip(plan.work, manifest.cells, strict=True)), tracker

    def trained(self, training: str, steps: list[dict[str, float]]) -> None:
        for work, info in self._cells:
            if work.training and work.training.id == training:
                self._tracker.log_steps(info, steps)


def run(sweep: Sweep, command: str = "") -> Manifest:
    """Does what is missing and reports on all of it. Failed cells are marked in the manifest."""
    _refuse_an_output_that_ray_deletes(Location.of(sweep.file.output))
    plan = Plan.of(sweep)
    log = plan.folder / "sweep.log"
    with logging_to(log) as console, _stopping_on_sigterm():
        backlog, manifest = Backlog.of(plan), manifest_of(plan, command)
        tracker = Tracker(manifest, sweep.file.mlflow)
        waiting = {work.replies for work, _ in backlog.shards}
        console.print(
            f"{manifest.title}: {len(plan.work)} cells, {len(backlog.trainings)} to train and {len(waiting)} "
            f"to evaluate. Log: {log}",
            soft_wrap=True,
        )
        # Written first too, so that the files never describe an earlier run, and `vsx report` works meanwhile.
        if backlog.trainings or backlog.shards:
            gather(plan, manifest, {})
            build_report(plan.folder)
        try:
            with _Watcher(console, plan, manifest, tracker) as watcher:
                _work_off(backlog, watcher)
        except KeyboardInterrupt:
            tracker.stop()
            gather(plan, manifest, backlog.errors)
            console.print("Stopped. Run the same command to continue from here.")
            raise

        for info in manifest.cells:
            info.mlflow_run_id = tracker.run_id(info)
        gather(plan, manifest, backlog.errors)
        report = build_report(plan.folder)
        tracker.finish(manifest, report)
        show(report, console)
        failed = [f"{info.cell} failed: {info.error}" for info in manifest.cells if info.status == "failed"]
        ending = [f"Results: {plan.folder}", f"MLflow:  {ui_command(plan.inputs.output, sweep.file.mlflow)}"]
        for line in [*failed, *filter(None, [tracker.problem]), *ending]:
            console.print(line, soft_wrap=True)
    return manifest


def _work_off(backlog: Backlog, watcher: _Watcher) -> None:
    watcher.expect("Evaluating", sum(len(shard.requests) for _, shard in backlog.shards))
    _ask_served_models(backlog, watcher)  # first, so that a missing key shows at once
    if backlog.trainings or any(work.source.is_local for work, _ in backlog.shards):
        from vsx_ray.cluster.cluster import connected

        with connected():
            from vsx_ray.cluster.execution import execute

            execute(backlog, watcher)


def _ask_served_models(backlog: Backlog, watcher: _Watcher) -> None:
    """From the driver, so that API keys never enter Ray."""
    models: dict[Location, Model] = {}
    for work, shard in backlog.shards:
        if endpoint := work.cell.model.endpoint:
            from vsx_ray.models.served import ServedModel

            try:
                if work.cell.name not in backlog.errors:
                    if work.replies not in models:
                        models[work.replies] = ServedModel(
                            work.source.name, endpoint, backlog.plan.inputs.cache
                        )
                    shard.run(models[work.replies], work.replies)
            except VsxError as error:
                logging.getLogger(__name__).error("%s: %s", work.cell.name, error)
                backlog.fail(work.replies.name, str(error), shard)
            watcher.advance("Evaluating", len(shard.requests))


def _refuse_an_output_that_ray_deletes(output: Location) -> None:
    # Under `--working-dir`, a job starts in a copy that Ray deletes when the job ends.
    if output.is_local and {"runtime_resources", "working_dir_files"} <= set(Path(output.uri).parts):
        raise VsxError(
            f"output is {output}, inside the job's temporary working directory, which Ray deletes. "
            "Give an absolute path, a path that starts with ~, or an s3:// URI."
        )


@contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    """`ray job stop` sends SIGTERM, which then ends a sweep as Ctrl-C does."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
