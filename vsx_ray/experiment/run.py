"""One sweep, from its checked file to its table."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from unittest.mock import patch

from vsx_ray import progress
from vsx_ray.cluster.connection import connected, preparing
from vsx_ray.config.load import Sweep
from vsx_ray.config.objectives import ADAPTER, BASE
from vsx_ray.errors import VsxError
from vsx_ray.experiment.backlog import Backlog
from vsx_ray.experiment.given_adapters import prepare_given_adapters
from vsx_ray.experiment.observer import Observer
from vsx_ray.experiment.plan import Plan
from vsx_ray.experiment.preflight import check_all_rows, refuse_an_output_that_ray_deletes
from vsx_ray.experiment.record import Record
from vsx_ray.experiment.rerun import LOG, RerunNote
from vsx_ray.experiment.terminal import Terminal, interrupted_by_signals
from vsx_ray.models.backends import open_model
from vsx_ray.models.interface import Model
from vsx_ray.report.build import build_report
from vsx_ray.report.manifest import MANIFEST_FILE, Manifest
from vsx_ray.report.report import Report
from vsx_ray.report.results import load_report
from vsx_ray.report.terminal import show
from vsx_ray.storage import Location
from vsx_ray.tracking.store import Store
from vsx_ray.tracking.tracker import Tracker, ui_command


def run(sweep: Sweep, command: str = "") -> Manifest:
    """Does what is missing and reports on all of it. Failed cells are marked in the manifest."""
    refuse_an_output_that_ray_deletes(Location.of(sweep.file.output))
    # Libraries set variables as they load, and the caller's environment is not theirs to change.
    with (
        patch.dict(os.environ),
        interrupted_by_signals(),
        Terminal() as terminal,
        preparing(meanwhile=partial(_load_what_comes_later, sweep)),
    ):
        plan = Plan.of(sweep)
        log = terminal.send_libraries_to(plan.folder / LOG)
        record = Record(plan, command)
        manifest, tracker = record.manifest, Tracker(record.manifest, sweep.file.mlflow)
        manifest.search = sweep.file.search if any(one.search for one in sweep.cells) else None
        note = RerunNote(plan, manifest, tracker.store, terminal.console)

        def announce(left: str) -> None:
            progress.say(f"{manifest.title}: {len(plan.cells)} cells, {left}. Log: {log}")

        finished = note.read()
        if finished and (finished.is_tracked or _track_again(finished.manifest, plan, tracker)):
            announce("0 to train and 0 to evaluate")
            manifest, tables = finished.manifest, finished.tables
        else:
            report = _complete(plan, record, tracker, announce)
            terminal.end_progress()
            with terminal.console.capture() as shown:
                show(report, terminal.console)
            tables, finished = shown.get(), None
        if not (finished and finished.is_tracked):
            note.write(manifest, tables, is_tracked=tracker.problem is None)

        terminal.end_progress()
        terminal.console.file.write(tables)
        failed = [f"{info.cell} failed: {info.error}" for info in manifest.cells if info.status == "failed"]
        places = [f"Results: {plan.folder}", f"MLflow:  {ui_command(plan.inputs.output, sweep.file.mlflow)}"]
        for line in [*failed, *filter(None, [tracker.problem]), *places]:
            terminal.console.print(line, soft_wrap=True)
    return manifest


def _complete(plan: Plan, record: Record, tracker: Tracker, announce: Callable[[str], None]) -> Report:
    observer = Observer(plan.folder, record, tracker)
    backlog = Backlog(plan, observer)
    announce(backlog.summary())
    try:
        if not backlog.is_done():
            check_all_rows(backlog.unfinished, plan.inputs)
            prepare_given_adapters(backlog.unfinished)
            # Written first too, so that the files never describe an earlier run.
            record.write()
            build_report(plan.folder)
            observer.start()
            _ask_served_models(backlog, plan)  # first, so that a missing key shows at once
        if not backlog.is_done():
            _run_on_the_cluster(backlog, plan)

        for info in record.manifest.cells:
            info.mlflow_run_id = tracker.run_id(info)
        record.write()
        report = build_report(plan.folder)
        tracker.finish(record.manifest, report)
    except BaseException as ending:
        tracker.stop()
        if observer.has_started:
            record.write()
        if isinstance(ending, KeyboardInterrupt):
            progress.say("Stopped. Run the same command to continue from here.")
        raise
    return report


def _track_again(manifest: Manifest, plan: Plan, tracker: Tracker) -> bool:
    """Sends MLflow what it lacks of a finished sweep. False if its runs are not those that the files name."""
    try:
        if is_same := all(tracker.run_id(info) == info.mlflow_run_id for info in manifest.cells):
            tracker.finish(manifest, load_report(plan.folder))
    except BaseException:
        tracker.stop()
        raise
    return is_same


def apart_from_trained_sweep(sweep: Sweep) -> Sweep:
    """For `vsx eval`, whose bases alone must not replace the report and the runs of a sweep that trained."""
    folder = Location.of(sweep.file.output) / sweep.file.name
    if not (folder / MANIFEST_FILE).exists() or all(
        one.objective in (BASE, ADAPTER) for one in Manifest.read(folder).cells
    ):
        return sweep
    name = f"{sweep.file.name}-eval"
    file, document = sweep.file.model_copy(update={"name": name}), sweep.document | {"name": name}
    return apart_from_trained_sweep(replace(sweep, file=file, document=document))


def _load_what_comes_later(sweep: Sweep) -> None:
    """Seconds of work that would otherwise hold up the workers, or the end of the sweep."""
    import_module("vsx_ray.cluster.dispatcher")
    import_module("vsx_ray.cluster.tune")
    if (store := Store.of(Location.of(sweep.file.output), sweep.file.mlflow)).file:
        with suppress(VsxError), store.opened():  # the tracker meets the same fault, and reports it
            import_module("vsx_ray.tracking.runs")
    import_module("vsx_ray.report.plots")


def _ask_served_models(backlog: Backlog, plan: Plan) -> None:
    """From the driver, so that API keys never enter Ray. After one failure, a model is not asked again."""
    models: dict[Location, Model] = {}
    errors: dict[Location, str] = {}
    for task in backlog.take_shards(served=True):
        try:
            if task.replies not in errors:
                if task.replies not in models:
                    models[task.replies] = open_model(task.source.settings, plan.inputs.cache)
                task.shard.run(models[task.replies], task.replies)
        except VsxError as error:
            logging.getLogger(__name__).error("%s: %s", task.source.name, error)
            errors[task.replies] = str(error)
        backlog.on_shard_end(task, errors.get(task.replies))


def _run_on_the_cluster(backlog: Backlog, plan: Plan) -> None:
    with connected() as is_private:
        from vsx_ray.cluster.dispatcher import dispatch, run_context

        with run_context(plan.folder, plan.inputs.cache, is_private) as context:
            dispatch(backlog, context)
