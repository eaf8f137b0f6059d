"""`vsx render`."""

from typing import Annotated

import typer

from vsx_ray.errors import VsxError


def command(
    image: Annotated[str, typer.Argument(help="A sensor file: PNG, JPEG, TIFF, DICOM or .npy.")],
    sensor: Annotated[str, typer.Option(help="thermal, depth, xray, rgb, or one from --sensors.")],
    output: Annotated[str, typer.Option("--output", "-o", help="The PNG file to write.")],
    sensors: Annotated[
        str | None, typer.Option(help="A YAML file with a `sensors:` block, such as a sweep file.")
    ] = None,
) -> None:
    """Show the 8-bit picture that a sensor file becomes, before any resizing."""
    import io
    from pathlib import Path

    from vsx_ray.data.images import read_file, render_content
    from vsx_ray.data.sensors import Sensors
    from vsx_ray.storage import Location

    source, target = Location.of(image), Location.of(output)
    if not target.name.lower().endswith(".png"):
        raise VsxError(f"{output} must end in .png, which keeps the pixels exact")
    if source == target or (target.is_local and Path(source.uri).resolve() == Path(target.uri).resolve()):
        raise VsxError(f"{output} is the sensor file itself; writing there would lose its readings")
    known = Sensors.from_file(sensors)
    picture, note, _ = render_content(read_file(source), known[sensor].display, image)

    png = io.BytesIO()
    picture.save(png, "PNG")
    try:
        target.write(png.getvalue())
    except OSError as error:
        raise VsxError(f"cannot write {output}: {error}") from error
    typer.echo(f"{output}: {picture.width} x {picture.height}, {note}")
    if sensor not in known:
        typer.echo(known.undeclared_note(sensor))
