"""The known benchmark layouts. A new one is a file here and an entry in `LAYOUTS`."""

from collections.abc import Collection

from vsx_ray.config.plugins import Registry
from vsx_ray.data.questions import COLUMN_NAMES
from vsx_ray.errors import VsxError, did_you_mean
from vsx_ray.evaluation.layout import Layout, column_name
from vsx_ray.evaluation.layouts import if_bench, mmbench, mme, mmmu, questions, seed, vs_tdx

LAYOUTS = Registry(
    "benchmark layout",
    {module.LAYOUT.name: module.LAYOUT for module in (questions, vs_tdx, mme, mmbench, mmmu, seed, if_bench)},
)


def register_benchmark(layout: Layout) -> None:
    """Make a layout known to sweeps and to `score`. One from a sweep's plugin is known to that sweep alone."""
    for name in (layout.name, *layout.aliases):
        if (other := find_layout(name)) and other.name != layout.name:
            raise VsxError(f"{name} already names the benchmark layout {other.name}. Choose another name.")
    LAYOUTS.register(layout.name, layout)


def find_layout(name: str) -> Layout | None:
    for layout in LAYOUTS.values():
        if column_name(name) in map(column_name, (layout.name, *layout.aliases)):
            return layout
    return None


def named_layout(name: str) -> Layout:
    if layout := find_layout(name):
        return layout
    raise VsxError(
        f"There is no benchmark layout {name!r}.{did_you_mean(name, list(LAYOUTS))} "
        f"The layouts are {', '.join(LAYOUTS)}."
    )


def recognise(columns: Collection[str], source: str) -> Layout | None:
    """The layout that accounts for most of these columns, if any fits."""
    fits = {
        name: max((len(wanted) for wanted in layout.columns if wanted <= set(columns)), default=0)
        for name, layout in LAYOUTS.items()
    }
    best = [name for name, fit in fits.items() if 0 < fit == max(fits.values())]
    if len(best) > 1:
        raise VsxError(
            f"The columns of {source} fit {' and '.join(best)} alike. "
            "Name the layout: `layout:` in a sweep file, or --benchmark for vsx score."
        )
    return LAYOUTS[best[0]] if best else None


def known_columns() -> set[str]:
    """The names by which a spreadsheet's header is told from a title above it."""
    return set(COLUMN_NAMES).union(*(wanted for layout in LAYOUTS.values() for wanted in layout.columns))
