"""`vsx eval`."""

from vsx_ray.commands.sweep import DryRun, File, Overrides, start


def command(file: File, overrides: Overrides = None, dry_run: DryRun = False) -> None:
    """Evaluate a sweep file's models without training."""
    start(file, overrides or [], dry_run, train=False)
