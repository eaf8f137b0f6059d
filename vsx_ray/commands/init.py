"""`vsx init`."""

from pathlib import Path
from typing import Annotated

import typer

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the files inside the package; a checkout has them beside it.
_SHIPPED = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent


def command(folder: Annotated[Path, typer.Argument(help="Where to write them.")] = Path()) -> None:
    """Write the shipped sweeps and cluster files into a folder. Existing files are kept."""
    files = [*_SHIPPED.glob("sweeps/*.yaml"), *_SHIPPED.glob("cluster/*"), _SHIPPED / "pins.txt"]
    for file in sorted(files):
        target = folder.expanduser() / file.relative_to(_SHIPPED)
        if target.exists():
            typer.echo(f"kept  {target}")
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(file.read_bytes())
        typer.echo(f"wrote {target}")
    typer.echo(f"Next: vsx sweep {folder / 'sweeps' / 'quickstart.yaml'}")
