"""The page and its figures, in Chromium at a laptop's size."""

import json
import re
import shutil
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb

from tests.browser import browser  # noqa: F401
from tests.report.simulate import AWKWARD, cell, first, graded, path, questions, report_of, write_sweep
from vsx_ray.config.report import ReportSettings
from vsx_ray.report import answers, plots, thumbnails
from vsx_ray.report.accuracy_plots import against_settings
from vsx_ray.report.figures import Looks
from vsx_ray.report.finding import finding
from vsx_ray.report.page import render_page
from vsx_ray.report.results import load_report

DNA = cell("dna", 3, 8, 0)
# Each text's box, less the empty space above and below its letters.
TEXT_BOXES = """() => [...document.querySelectorAll("text")].map((text) => {
    const box = text.getBoundingClientRect(), sheet = text.ownerSVGElement.getBoundingClientRect();
    return [text.textContent, (box.left - sheet.left + 1) / sheet.width, (box.right - sheet.left - 1) / sheet.width,
        (box.top - sheet.top + 2) / sheet.height, (box.bottom - sheet.top - 2) / sheet.height];
})"""
BROKEN_WORDS = r"""() => [...document.querySelectorAll("th[scope=col]")].flatMap((heading) => [...heading.childNodes])
    .flatMap((node) => [...node.textContent.matchAll(/\w+/g)].filter((word) => {
        const range = new Range();
        range.setStart(node, word.index);
        range.setEnd(node, word.index + word[0].length);
        return range.getClientRects().length > 1;
    }).map(String))"""


@pytest.fixture
def page(browser):  # noqa: F811
    opened, errors = browser.new_page(viewport={"width": 1366, "height": 768}), []
    opened.on("pageerror", lambda error: errors.append(error))
    opened.set_default_timeout(20_000)
    yield opened
    opened.close()
    assert not errors


def settled(page):
    page.wait_for_selector("#cards[aria-busy=false]", state="attached")
    return page


def visit(page, file):
    page.goto(file.as_uri())
    return settled(page)


def choose(page, **choices):
    for name, value in choices.items():
        page.select_option(f"[name={name.replace('_', '-')}]", value)
        settled(page)


def shown_ids(page):
    return [text.rpartition(" · ")[2] for text in page.locator(".asked > .note").all_inner_texts()]


def pictures_load(page):
    return page.evaluate(
        "Promise.all([...document.images].map(image => image.decode())).then(all => all.length)"
    )


def table_of(page, report, title):
    """By row and heading, the text of a table in the report's page."""
    page.set_content(render_page(report, {}))
    table = page.locator(f"xpath=//h3[.='{title}']/following::table[1]")
    headings, *rows = table.evaluate(
        "one => [...one.rows].map(row => [...row.cells].map(cell => cell.innerText))"
    )
    return {row[0]: dict(zip(headings[1:], row[1:], strict=True)) for row in rows}


def page_of(folder, change=lambda predictions: predictions):
    """Without plots, which take most of the time."""
    file = folder / "predictions.parquet"
    file.write(change(pd.read_parquet(file.uri)).to_parquet())
    report = load_report(folder)
    path(report, "report.html").write_text(render_page(report, {}))
    return path(report, "report.html")


def misplaced_text(page, svg):
    page.set_content(svg)
    boxes = page.evaluate(TEXT_BOXES)
    assert len(boxes) > 5
    outside = [text for text, *edges in boxes if min(edges) < 0 or max(edges) > 1]
    return outside + [
        (one[0], other[0])
        for one, other in combinations(boxes, 2)
        if one[1] < other[2] and other[1] < one[2] and one[3] < other[4] and other[3] < one[4]
    ]


def test_the_page_opens_with_the_finding_and_fetches_nothing(report, page):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    visit(page, path(report, "report.html"))
    assert page.locator("#finding").inner_text() == " ".join(finding(report))
    box = page.locator("table").first.bounding_box()
    assert box["y"] + box["height"] < 768
    best = report.summary.query("benchmark == 'test' and sensor == 'all' and task == 'all' and best").iloc[0]
    row = page.locator("table").nth(1).locator("tr", has_text=best["row"])
    assert row.locator("b").inner_text() == f"{best['accuracy']:.1f}"
    assert page.get_by_text("No memory").is_visible()
    assert pictures_load(page) == 6 + 20
    assert [url for url in requests if not url.startswith("data:")] == [page.url]


def test_the_filters_find_exactly_the_questions_that_the_predictions_hold(report, page):
    visit(page, path(report, "report.html"))
    ours = report.predictions.query("benchmark == 'test' and sensor == 'xray'")
    right = ours.pivot(index="id", columns="cell", values="correct")
    choose(page, first="sft n=8 seed=0", second=DNA.cell, sensor="xray")
    seen = shown_ids(page)
    while (button := page.locator(".next").first).is_enabled():
        button.click()
        seen += shown_ids(page)
    assert sorted(seen) == sorted(right.index)

    choose(page, task="counting", first_result="wrong", second_result="right")
    wanted = right[~right["sft n=8 seed=0"] & right[DNA.cell]].filter(like="counting", axis=0)
    assert sorted(shown_ids(page)) == sorted(wanted.index) != []
    line = ours.set_index(["cell", "id"]).loc["sft n=8 seed=0", shown_ids(page)[0]]
    card = page.locator(".card").first
    assert card.locator("li").count() == 4
    assert card.locator("li.key").inner_text() == f"{line['answer']}. {line['answer_text']}"
    assert card.locator("pre").all_inner_texts() == [line["reply"], line["answer"]]

    choose(page, task="", first_result="", second_result="")
    page.check("[name=differ]")
    differing = (right["sft n=8 seed=0"] != right[DNA.cell]).sum()
    assert settled(page).locator("#count").inner_text().startswith(f"{differing} of 480 questions.")
    choose(page, benchmark="test-blind")
    assert "blank image" in page.locator("#count").inner_text()


def test_every_kind_of_question_can_be_browsed(tmp_path, page):
    def change(table):
        sources = table.drop_duplicates("image")[["image", "image_file", "image_display"]].to_numpy().tolist()
        table = table.assign(pictures="", history="", cut_off=False)
        pair, free, circular, own = (table["id"] == name for name in table["id"].unique())
        table.loc[pair, ["sensor", "pictures"]] = "rgb+thermal", json.dumps(sources[:2])
        table.loc[pair, "history"] = json.dumps([["user", "Is it night?"], ["assistant", "Yes."]])
        table.loc[free, ["options", "choices", "answer_text", "reply"]] = 0, "{}", "42", "About 40"
        table.loc[circular, "correct"] = True
        again = table[circular & (table["cell"] == DNA.cell)]
        again = again.assign(id="again", correct=False, predicted=None, reply="Let me th", cut_off=True)
        return pd.concat([table[~own | (table["cell"] == DNA.cell)], again])

    folder = write_sweep(tmp_path, [cell(), DNA], questions(4, ["depth"], ["unspecified"]), blind=False)
    pair, free, circular, own = visit(page, page_of(folder, change)).locator(".card").all()
    assert pair.locator("img").count() == 2
    assert pair.locator(".turn").all_inner_texts() == ["user: Is it night?", "assistant: Yes."]
    assert free.locator("li, pre").all_inner_texts() == ["42", "About 40", "About 40"]
    assert circular.locator("b").all_inner_texts() == ["✓ right", "✓ right", "✗ cut off"]
    assert "Not asked" in own.locator(".side").first.inner_text()
    for result, ids in (("unreadable", 1), ("wrong", 1), ("right", 0)):
        choose(page, second_result=result)
        assert shown_ids(page).count("depth-2-unspecified") == ids


def test_a_large_report_uses_its_folder_and_says_so_when_it_is_alone(tmp_path, page, monkeypatch):
    monkeypatch.setattr(answers, "EMBEDDED_BYTES", 0)
    monkeypatch.setattr(thumbnails, "EMBEDDED_BYTES", 1000)
    file = page_of(write_sweep(tmp_path, [cell(), DNA], questions(8, ["depth"], ["counting"]), blind=False))
    embedded = file.read_text().count('id="picture-')
    assert 0 < embedded < 8
    assert pictures_load(visit(page, file)) == 8
    assert page.locator(".card pre").count() == 16
    assert page.locator("#alone").is_hidden()

    visit(page, shutil.copy(file, tmp_path / "copy.html"))
    page.locator(".absent").nth(7 - embedded).wait_for()
    assert str(file.parent) in page.locator("#alone").inner_text()
    assert page.locator(".card b").count() == 16
    page.check("#embedded")
    assert pictures_load(settled(page)) == page.locator(".card").count() == embedded

    frame = in_mlflows_frame(page, file)
    frame.locator(".absent").nth(7 - embedded).wait_for()
    assert frame.locator("#alone").is_visible()


def in_mlflows_frame(page, file):
    page.goto("about:blank")
    page.set_content('<iframe sandbox="allow-scripts" width="900" height="600"></iframe>')
    show = "html => document.querySelector('iframe').src = URL.createObjectURL(new Blob([html], {type: 'text/html'}))"
    page.evaluate(show, file.read_text())
    page.frame_locator("iframe").locator(".card").first.wait_for()
    return page.frames[1]


def test_links_and_answers_work_in_mlflows_frame(report, page):
    frame = in_mlflows_frame(page, path(report, "report.html"))
    frame.click("nav >> text=Answers")
    assert abs(frame.evaluate("document.getElementById('answers').getBoundingClientRect().top")) < 2
    choose(frame, sensor="rgb")
    assert all(name.startswith("rgb") for name in shown_ids(frame))
    assert pictures_load(frame) == 6 + 20


def test_users_text_stays_text_in_the_page(awkward, page):
    visit(page, path(awkward, "report.html"))
    assert page.locator("h1").inner_text() == AWKWARD
    assert set(page.locator(".question").all_inner_texts()) == {AWKWARD}
    assert page.locator(".card h4").nth(1).inner_text() == "[" + AWKWARD
    assert page.locator("#x").count() == 0
    assert pictures_load(page)
    assert "secret" not in page.content()


def test_what_a_note_says_to_type_is_set_as_code_and_stays_text(tmp_path, page):
    asked, note = questions(1, ["depth"], ["counting"]), "Run `vsx check <b id='x'>` on <i>it</i>."
    visit(page, page_of(write_sweep(tmp_path, [cell()], asked, blind=False, notes=[note])))
    shown = page.locator(".caution").first
    assert shown.inner_text() == note.replace("`", "")
    assert shown.locator("*").all_inner_texts() == ["vsx check <b id='x'>"]


def test_a_reply_that_looks_like_markup_stays_text(tmp_path, page):
    reply = "</script><b id='x'>B</b> <!-- {{ 1 }}"
    folder = write_sweep(tmp_path, [cell(cell=reply)], questions(1, ["depth"], ["counting"]), blind=False)
    visit(page, page_of(folder, lambda table: table.assign(reply=reply)))
    assert page.locator(".card h4, .card pre").all_inner_texts() == [reply] * 4
    assert page.locator("#x").count() == 0


@pytest.mark.parametrize("name", ["table6", "margin"])
def test_no_table_scrolls_sideways_or_breaks_a_word_of_its_headings(name, request, page):
    visit(page, path(request.getfixturevalue(name), "report.html"))
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
    assert page.locator("th[scope=col]", has_text="structuralized").count() == 30 * (name == "table6")
    wide = "[...document.querySelectorAll('html, .scroll')].filter(one => one.scrollWidth > one.clientWidth).length"
    assert page.evaluate(wide) == 0
    assert page.evaluate(BROKEN_WORDS) == []


def test_headings_stay_in_view(table6, page):
    visit(page, path(table6, "report.html"))
    block = page.locator("tbody", has=page.locator("th[scope=rowgroup]", has_text="depth"))
    block.locator("tr").nth(8).evaluate("row => row.scrollIntoView()")
    at_top = "document.elementFromPoint(300, 8).closest('tr').innerText"
    assert page.evaluate(at_top).split()[:2] == ["depth", "Existence"]


def test_a_degraded_seed_and_a_fallen_task_are_in_view(page):
    asked = pd.concat(
        [questions(994, ["rgb"], ["counting"]), questions(6, ["rgb"], ["sensor_understanding"])]
    )
    cells = [cell(), *(cell("dna", 3, 8, seed) for seed in range(3))]
    right = [first(share, asked) for share in (0.997, 0.997, 0.994)]
    right.append(right[0] & ~first(0.09, asked))
    report = report_of(cells, [graded(asked, own, one.cell) for own, one in zip(right, cells, strict=True)])
    assert table_of(page, report, "Highest accuracy first")["dna k=3 n=8"]["RGB"] == "1 degraded, 2 preserved"
    assert "RGB accuracy degraded for dna k=3 n=8 seed=2" in page.locator("#finding").inner_text()
    assert page.locator(".caution", has_text="sensor_understanding, by 50 points on 6 questions").is_visible()
    rows = table_of(page, report, "RGB accuracy of each adapter")
    assert [(name[-6:], row["Verdict"], row["Decided by"]) for name, row in rows.items()] == [
        ("seed=2", "degraded", "test"),
        ("seed=0", "preserved", "test"),
        ("seed=1", "preserved", "test"),
    ]
    fallen = rows["dna k=3 n=8 seed=1"]
    assert fallen["Task that fell most"].startswith("sensor understanding")
    assert fallen["Its accuracy"].startswith("from 50.0 to 0.0")


def test_fewer_seeds_equal_answers_and_equal_columns_are_shown_as_such(page):
    asked = questions(10, ["thermal"], ["counting", "position"])
    cells = [cell(), cell("sft", n=8, seed=0), DNA, cell("dna", 3, 8, 1)]
    shares = zip(cells, [0.5, 0.5, 0.8, 0.9], strict=True)
    position = asked["task"] == "position"
    report = report_of(
        cells, [graded(asked, first(share, asked) & position, one.cell) for one, share in shares]
    )
    rows = table_of(page, report, "test: overall")
    assert rows["dna k=3 n=8"]["Seeds"] == "2"
    assert rows["dna k=3 n=8"]["vs SFT"].endswith("1 of 2 seeds")
    assert rows["sft n=8"]["vs base"].endswith("same answers")
    assert page.get_by_text("could still differ on other images").first.is_visible()
    assert page.locator("details td b").all_inner_texts() == ["85.0", "42.5", "42.5"]


def test_a_named_row_has_its_name_in_the_tables_plots_and_answers(tmp_path, page):
    cells = [cell(), cell("sft", n=8, seed=0), cell("sft", n=16, seed=0), DNA]
    names = ReportSettings(names={"dna k=3 n=8": "Ours", "sft": "SFT"})
    folder = write_sweep(tmp_path, cells, questions(3, ["depth"]), blind=False, report=names)
    visit(page, page_of(folder))
    shown = ["base", "SFT n=8", "SFT n=16", "Ours"]
    assert page.locator("#results ~ div th[scope=row]").all_inner_texts()[:4] == shown
    assert page.locator("[name=first] option").all_inner_texts() == shown
    drawn = {name: svg.decode() for name, _, svg, _ in plots.draw(load_report(folder))}
    for name in ("objectives", "accuracy-by-n", "log-probs"):
        assert ">Ours<" in drawn[name] and ">SFT" in drawn[name] and ">sft" not in drawn[name]


def test_a_long_table_of_comparisons_opens_on_a_click(page):
    asked = questions(2, ["depth"], ["counting"])
    cells = [cell("sft", None, 8, 0, swept={"train.lr": rate}) for rate in range(1, 15)]
    page.set_content(render_page(report_of(cells, [graded(asked, True, one.cell) for one in cells]), {}))
    assert (pair := page.get_by_text("sft n=8 lr=2 − sft n=8 lr=1", exact=True)).is_hidden()
    page.click("text=one row against another")
    assert pair.is_visible()


@pytest.mark.parametrize("name", ["table6", "margin", "searched", "awkward", "report"])
def test_all_text_lies_inside_its_figure_and_none_collides(name, request, page):
    for file in path(request.getfixturevalue(name), "plots").glob("*.svg"):
        assert not misplaced_text(page, file.read_text()), file.name


def test_long_names_and_many_values_fit_too(page):
    asked, model = questions(2, ["depth", "thermal"], ["counting"]), "Wide-Model-" * 6
    cells = [
        cell(f"{model}{objective}", 1, 8, 0, swept={"train.data": f"data/WIDE/{'folder/' * 4}{number}.jsonl"})
        for objective in "ab"
        for number in range(7)
    ]
    report = report_of(cells, [graded(asked, first(0.5, asked), one.cell) for one in cells])
    drawn = {name: svg.decode() for name, _, svg, _ in plots.draw(report)}
    assert "accuracy-by-train.data" in drawn
    for name, svg in drawn.items():
        assert not misplaced_text(page, svg), name


def test_each_swept_key_is_plotted_with_bars_that_do_not_merge(margin, table6):
    by_alpha = path(margin, "plots/accuracy-by-train.dna.alpha.svg").read_text()
    assert all(f">dna k=3 n=200 dna.beta={beta}<" in by_alpha for beta in (0.0, 0.2, 1.0))
    assert path(margin, "plots/accuracy-by-train.dna.beta.pdf").exists()
    by_n = path(table6, "plots/accuracy-by-n.svg").read_text()
    bars = re.findall(r'<path d="M ([\d.]+) [\d.]+\s+L \1 [\d.]+\s+" clip-path', by_n)
    assert len(bars) == len(set(bars)) == 4 * 10


@pytest.mark.parametrize(("sizes", "is_crowded"), [([8], False), ([8, 16, 32, 64], True)])
def test_a_crowded_plot_keeps_only_the_rows_that_vary_and_the_base(sizes, is_crowded):
    asked, methods = (
        questions(2, ["depth"], ["counting"]),
        [("sft", None), ("dpo", 1), ("dna", 1), ("dna", 3)],
    )
    cells = [cell(), *(cell(*method, n, 0) for method in methods for n in sizes)]
    report = report_of(cells, [graded(asked, True, one.cell) for one in cells])
    sheet = next(sheet for name, _, sheet in against_settings(report) if name == "accuracy-by-k")
    others = [] if is_crowded else ["dpo k=1 n=8", "sft n=8"]
    labels = sheet.panels[0].get_legend_handles_labels()[1]
    assert set(labels) == {"base", *(f"dna n={n}" for n in sizes), *others}


def test_a_key_that_differs_between_sweeps_is_plotted_with_a_line_for_each_objective():
    asked = questions(2, ["depth"], ["counting"])
    cells = [
        cell(name, 1, 8, 0, cell=f"{sweep}: {name} k=1 n=8 seed=0", sweep=sweep, swept={"train.lr": rate})
        for sweep, rate in (("slow", 1), ("fast", 2))
        for name in ("dpo", "ipo")
    ]
    ((name, _, sheet),) = against_settings(report_of(cells, [graded(asked, True, one.cell) for one in cells]))
    assert name == "accuracy-by-train.lr"
    assert sheet.panels[0].get_legend_handles_labels()[1] == ["dpo k=1 n=8", "ipo k=1 n=8"]


def test_objectives_differ_in_colour_and_in_marker():
    names = ["base", "sft", "dna", "dpo", "ipo", "simpo", "orpo", "plugin", "another"]
    looks = Looks(names)
    for one, other in combinations(names, 2):
        distance = np.linalg.norm(np.subtract(to_rgb(looks[one]["color"]), to_rgb(looks[other]["color"])))
        # SFT and SimPO once were 0.26 apart.
        assert distance > 0.29, (one, other)
        assert looks[one]["marker"] != looks[other]["marker"] or "base" in (one, other)
    for objectives in (["dna"] * 20, ["dna"] * 8 + ["sft"] * 8):
        assert len({str(look) for look in looks.of_series(objectives)}) == len(objectives)


def test_a_sweep_with_only_rgb_benchmarks_is_plotted():
    asked = questions(5, ["rgb"], ["counting"])
    cells = [
        cell(train_seconds=None, eval_seconds=None),
        DNA.model_copy(update={"train_seconds": None, "eval_seconds": None}),
    ]
    report = report_of(cells, [graded(asked, True, one.cell) for one in cells], layout="mmbench")
    assert [name for name, *_ in plots.draw(report)] == ["objectives", "rgb-change"]
