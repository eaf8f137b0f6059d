"""`vsx render`."""

from typing import Annotated

import typer

from vsx_ray.errors import VsxError


def command(
    images: Annotated[list[str], typer.Argument(help="Sensor files: PNG, JPEG, TIFF, DICOM or .npy.")],
    sensor: Annotated[
        str, typer.Option(help="thermal, depth, xray, rgb or one from --sensors; rgb+thermal for two files.")
    ],
    output: Annotated[str, typer.Option("--output", "-o", help="The PNG file to write.")],
    sensors: Annotated[
        str | None, typer.Option(help="A YAML file with a `sensors:` block, such as a sweep file.")
    ] = None,
) -> None:
    """Show the 8-bit picture that a sensor file becomes, before any resizing. Several stand side by side."""
    import io
    from pathlib import Path

    from PIL import Image

    from vsx_ray.data.cells import sensors_of
    from vsx_ray.data.images import read_file, render_content
    from vsx_ray.data.sensors import Sensors
    from vsx_ray.storage import Location

    sources, target = list(map(Location.of, images)), Location.of(output)
    if not target.name.lower().endswith(".png"):
        raise VsxError(f"{output} must end in .png, which keeps the pixels exact")
    for source in sources:
        if source == target or (target.is_local and Path(source.uri).resolve() == Path(target.uri).resolve()):
            raise VsxError(f"{output} is the sensor file itself; writing there would lose its readings")
    known, names = Sensors.from_file(sensors), sensors_of(sensor, len(images))
    rendered = [
        render_content(read_file(source), known[name].display, image)
        for source, name, image in zip(sources, names, images, strict=True)
    ]
    widths, heights = zip(*(one.image.size for one in rendered), strict=True)
    sheet, png = Image.new("RGB", (sum(widths), max(heights))), io.BytesIO()
    for place, one in enumerate(rendered):
        sheet.paste(one.image, (sum(widths[:place]), 0))
    sheet.save(png, "PNG")
    try:
        target.write(png.getvalue())
    except OSError as error:
        raise VsxError(f"cannot write {output}: {error}") from error
    for image, (picture, note, _) in zip(images, rendered, strict=True):
        typer.echo(f"{output if len(images) == 1 else image}: {picture.width} x {picture.height}, {note}")
    for name in dict.fromkeys(name for name in names if name not in known):
        typer.echo(known.undeclared_note(name))
