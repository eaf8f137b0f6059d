"""What a sweep found, in two or three sentences and one short table. Neither may claim more than the tests do."""

from collections.abc import Iterator, Sequence

from vsx_ray.errors import some
from vsx_ray.report.analysis import BETTER, UNDECIDED, WORSE, flag
from vsx_ray.report.controls import biased_rows
from vsx_ray.report.manifest import BenchmarkInfo
from vsx_ray.report.notes import tuned_keys
from vsx_ray.report.panel import ALL
from vsx_ray.report.report import Report, overall
from vsx_ray.report.rgb import DEGRADED, RGB
from vsx_ray.report.rows import ADAPTER, BASE, cell_names
from vsx_ray.report.table import Entry, Line, Table, signed
from vsx_ray.report.tables import evaluated

SHORT_ROWS = 8
SHORT_BENCHMARKS = 3
Pairs = set[frozenset[str]]


def finding(report: Report) -> list[str]:
    if not (benchmarks := main_first(report)):
        return ["No cell has results yet."]
    benchmark = benchmarks[0]
    lines, gains = ranked(report, benchmark), _gains(report, benchmark)
    starred = _starred(report, benchmark)
    adapters = [line for line in lines if line["objective"] != BASE]
    if len(lines) == 1:
        subject, claims = lines[0], [f"{_scored(lines[0])}, where chance is {lines[0]['chance']:.1f}%."]
    elif (
        adapters
        and len({row.first.base for row in report.rows if row.name in {line["row"] for line in lines}}) > 1
    ):
        subject, claims = _across_bases(adapters, gains)
    elif len({line["question_set"] for line in lines}) > 1:
        subject, claims = lines[0], ["the rows were asked different questions, so they are not ranked."]
    elif not adapters:
        subject, claims = lines[0], [f"{_highest(lines)}.", *_lead(lines, starred)]
    else:
        subject, claims = adapters[0], _within_base(adapters, gains, starred)
    claims[0] = f"On {report.label(benchmark)}, {claims[0]}"
    limits = list(_limits(report, benchmark, subject, lines, gains))
    limits += ["this leaves out the other benchmarks"] * (len(benchmarks) > 1)
    return claims + [f"Keep in mind: {'; '.join(limits)}."] * bool(limits)


def short_tables(report: Report) -> Iterator[Table]:
    """The highest rows and their bases, with no marks."""
    if not (benchmarks := main_first(report)[:SHORT_BENCHMARKS]):
        return
    order = [line["row"] for line in ranked(report, benchmarks[0])]
    rows = {row.name: row for row in report.rows}
    bases = {rows[name].first.base for name in order[:SHORT_ROWS]}
    entries: dict[str, dict[str, Entry]] = {
        name: {} for place, name in enumerate(order) if place < SHORT_ROWS or rows[name].first.cell in bases
    }
    columns = {}
    for place, benchmark in enumerate(benchmarks):
        columns[str(place)] = f"{report.label(benchmark)} (%)"
        for line in (line for line in ranked(report, benchmark) if line["row"] in entries):
            entries[line["row"]][str(place)] = Entry(f"{line['accuracy']:.1f}")
    for name, gain in _gains(report, benchmarks[0]).items():
        if name in entries:
            entries[name][BASE] = Entry(signed(gain["difference"]))
            entries[name]["clear"] = Entry("no" if gain["finding"] == UNDECIDED else "yes")
    for name in entries.keys() & report.rgb_verdicts.keys():
        entries[name][RGB] = Entry(report.rgb_verdicts[name])
    columns = {"0": columns["0"], BASE: "vs base", "clear": "Beyond noise"} | columns | {RGB: "RGB"}
    used = {key: heading for key, heading in columns.items() if any(key in one for one in entries.values())}
    left_out = len(rows) - len(entries)
    notes = [f"Only {len(entries)} of the {len(rows)} rows are shown here."] * bool(left_out)
    yield Table(report.manifest.labelled("Highest accuracy first"), used, {"": list(entries.items())}, notes)


def main_first(report: Report) -> list[BenchmarkInfo]:
    """An RGB benchmark is a control, unless there is no other kind."""
    return sorted(
        evaluated(report), key=lambda one: set(report.lines(report.summary, one)["sensor"]) == {RGB, ALL}
    )


def ranked(report: Report, benchmark: BenchmarkInfo) -> list[Line]:
    lines = overall(report.lines(report.summary, benchmark), benchmark.name)
    return lines.sort_values("accuracy", ascending=False, kind="stable").to_dict("records")


def _gains(report: Report, benchmark: BenchmarkInfo) -> dict[str, Line]:
    lines = overall(report.lines(report.comparisons, benchmark), benchmark.name)
    return {line["row"]: line for line in lines[lines["kind"] == BASE].to_dict("records")}


def _starred(report: Report, benchmark: BenchmarkInfo) -> Pairs:
    """The pairs of rows whose planned comparison is significant."""
    lines = overall(report.lines(report.comparisons, benchmark), benchmark.name)
    return set(map(frozenset, lines.loc[lines["finding"] != UNDECIDED, ["row", "against"]].to_numpy()))


def _scored(line: Line) -> str:
    return "{row} scored {accuracy:.1f}% (95% interval {ci_low:.1f} to {ci_high:.1f})".format(**line)


def _highest(lines: Sequence[Line], among: str = "") -> str:
    equal = [line["row"] for line in lines if line["accuracy"] == lines[0]["accuracy"]]
    if len(equal) > 1:
        return f"{_names(equal)} share the highest accuracy{among}, {lines[0]['accuracy']:.1f}%"
    return (
        f"{lines[0]['row']} scored" + f" highest{among}," * (len(lines) > 1) + f" {lines[0]['accuracy']:.1f}%"
    )


def _lead(lines: Sequence[Line], starred: Pairs) -> list[str]:
    """Whether the first line is ahead of all others, by the test behind the † marks."""
    first, *others = lines
    if not others:
        return []
    if first["accuracy"] == others[0]["accuracy"]:
        return ["No single row won."]
    lead = f"Its lead of {_points(first['accuracy'] - others[0]['accuracy'])} over {others[0]['row']}"
    if not (close := [line["row"] for line in others if line["tied"]]):
        return [f"{lead}, the next best, is beyond noise."]
    if close[0] != others[0]["row"]:
        return [f"{lead}, the next best, is clear, but it cannot be told apart from {_names(close)}."]
    rest = close[-1] if len(close) == 2 else f"{len(close) - 1} other rows"
    # That test is stricter than the one behind a *, so the tables may seem to say otherwise.
    strict = " once every pair of rows is allowed for" * (frozenset([first["row"], close[0]]) in starred)
    return [f"{lead} is within noise{strict}" + f", and so is its lead over {rest}" * (len(close) > 1) + "."]


def _within_base(adapters: Sequence[Line], gains: dict[str, Line], starred: Pairs) -> list[str]:
    if not (gain := gains.get(adapters[0]["row"])):
        return [f"{_highest(adapters)}, but there is no result of the base on the same questions."]
    if gain["difference"] <= 0:
        return [f"no adapter beat the base: {_highest(adapters, ' among them')}, {_against_base(gain)}."]
    equal = [line for line in adapters if line["accuracy"] == adapters[0]["accuracy"]]
    # Rows of equal accuracy can differ in how sure their gain is, so the least sure one speaks for all.
    gain = max((gains.get(line["row"], gain) for line in equal), key=lambda one: one["p_adjusted"])
    return [f"{_highest(adapters)}, {_against_base(gain)}.", *_lead(adapters, starred)]


def _across_bases(adapters: Sequence[Line], gains: dict[str, Line]) -> tuple[Line, list[str]]:
    """A row of one model or protocol is no rival of another's, so each is measured by its gain."""
    if not gains:
        return adapters[0], ["no adapter has a result of its base on the same questions."]
    top = max(
        (line for line in adapters if line["row"] in gains), key=lambda one: gains[one["row"]]["difference"]
    )
    findings = [gain["finding"] for gain in gains.values()]
    worse = f" and {findings.count(WORSE)} fell behind it" * (WORSE in findings)
    return top, [
        f"{findings.count(BETTER)} of {len(findings)} rows beat their own base beyond noise{worse}; the bases "
        "differ, so no overall winner is named.",
        f"The row that did best against its base is {top['row']}, {_against_base(gains[top['row']])}.",
    ]


def _against_base(gain: Line) -> str:
    if gain["difference"] == 0:
        return "the same as the base"
    side = "above" if gain["difference"] > 0 else "below"
    noise = "within" if gain["finding"] == UNDECIDED else "beyond"
    # The interval is not corrected, so it can exclude zero while the corrected test does not.
    excludes_zero = gain["ci_low"] * gain["ci_high"] > 0
    corrected = " once the number of rows is allowed for" * (noise == "within" and excludes_zero)
    interval = f"95% interval {signed(gain['ci_low'])} to {signed(gain['ci_high'])}"
    return (
        f"{_points(abs(gain['difference']))} {side} the base ({interval}), which is {noise} noise{corrected}"
    )


def _limits(
    report: Report, benchmark: BenchmarkInfo, subject: Line, lines: Sequence[Line], gains: dict[str, Line]
) -> Iterator[str]:
    manifest, name = report.manifest, subject["row"]
    if manifest.synthetic:
        yield "the data are synthetic"
    if missing := sum(cell.status != "done" for cell in manifest.cells):
        yield f"{missing} of {len(manifest.cells)} cells failed or are still to run"
    trained = [line for line in lines if line["objective"] not in (BASE, ADAPTER)]
    if single := sum(line["seeds"] == 1 for line in trained):
        which = "" if single == len(trained) else "for some rows "
        yield f"{which}one seed cannot show the noise of training"
    if tuned_keys(report) or sum(line["objective"] != BASE for line in lines) > 2:
        yield "the top score is optimistic, as it is the best of several on the same questions"
    if len({line["protocol"] for line in lines}) > 1:
        yield "the rows were scored under different protocols"
    if name in gains and gains[name]["mostly_unreadable"]:
        yield f"unreadable or cut-off replies make most of the change in {name}"
    if favoured := _favoured_letters(report, benchmark, [name, gains.get(name, {}).get("against")]):
        yield f"letter bias may explain this, as {' and '.join(favoured)}"
    if name in gains and _is_mostly_blind(report, benchmark, gains[name]):
        yield f"{name} makes most of its gain with a blank image too"
    if (report.predictions["benchmark"][flag(report.predictions, "near_training")] == benchmark.name).any():
        yield "some test images are near-copies of training images"
    if degraded := [*report.rgb.loc[report.rgb["verdict"] == DEGRADED, "cell"].map(cell_names(report.rows))]:
        yield f"RGB accuracy degraded for {some(degraded, 2)}"


def _favoured_letters(report: Report, benchmark: BenchmarkInfo, rows: Sequence[str | None]) -> list[str]:
    biased = biased_rows(report.bias, benchmark.name)
    lines = biased[biased["row"].isin(rows)].to_dict("records")
    return ["{row} gives {label} in {chosen:.0f}% of its replies".format(**line) for line in lines]


def _is_mostly_blind(report: Report, benchmark: BenchmarkInfo, gain: Line) -> bool:
    blind = [one for one in report.manifest.benchmarks if one.blind_of == benchmark.name]
    without = [_gains(report, one).get(gain["row"]) for one in blind]
    return any(one and 0 < gain["difference"] < 2 * one["difference"] for one in without)


def _points(size: float) -> str:
    return "under 0.1 points" if size < 0.05 else f"{size:.1f} points"


def _names(names: Sequence[str]) -> str:
    return " and ".join(names) if len(names) <= 2 else some(names, 2)
