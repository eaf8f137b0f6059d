"""The review and quiz pages in Chromium. A page's clock stands still until a test lets it run."""

import io
import json
import re
import shutil
import signal
import threading
from contextlib import ExitStack
from dataclasses import replace
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

from tests.browser import browser  # noqa: F401
from tests.building.helpers import picture, records, vsx
from tests.building.reviewing import (
    MARKUP,
    accepted,
    accepted_ids,
    file,  # noqa: F401
    judged,
    process_serving,
    question_file,
    quiz_of,
    review_of,
    store,
    written,
)
from vsx_ray.build.review.quiz_page import quiz_server
from vsx_ray.build.review.review_page import review_server
from vsx_ray.data.questions import read_questions
from vsx_ray.errors import VsxError

# ruff: noqa: F811

LAPTOP, PHONE = {"width": 1366, "height": 768}, {"width": 390, "height": 844}


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def start(server):
            thread = threading.Thread(target=server.run)
            thread.start()
            stack.callback(thread.join)
            stack.callback(server.stop)
            return server.address

        yield start


@pytest.fixture(scope="module")
def tabs(browser):
    """Two tabs for all the tests, since a new one costs more than a test."""
    context = browser.new_context(has_touch=True)
    context.set_default_timeout(60_000)
    context.clock.install(time=0)
    context.clock.pause_at(3600)
    return context.new_page(), context.new_page()


@pytest.fixture
def page(tabs, serve):
    errors = []

    def note(error):
        errors.append(error)

    page = tabs[0]
    page.on("pageerror", note)
    page.set_viewport_size(LAPTOP)
    yield page
    page.remove_listener("pageerror", note)
    page.unroute_all(behavior="ignoreErrors")
    for tab in tabs:
        tab.goto("about:blank")
    assert not errors


def shown(page, text=""):
    """Waits for the reply to the last input, and for its pictures."""
    page.locator("body[aria-busy=false]").get_by_text(text or "done").locator("visible=true").first.wait_for()
    page.locator(".pane.loading").first.wait_for(state="hidden")


def look(page, text=""):
    """As a person does before judging."""
    shown(page, text)
    page.clock.run_for(600)


def visit(page, address, text=""):
    page.goto(address)
    look(page, text)


def press(page, key, then=""):
    page.keyboard.press(key)
    look(page, then)


def middle(element):
    box = element.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def visit_intercepting(page, address, handle):
    """Hands `handle` each request to save. A route that is added to a loaded page can miss the next request."""
    page.route(
        "**/api/*", lambda route: handle(route) if route.request.method == "POST" else route.continue_()
    )
    visit(page, address)


def first_of(held, page):
    """Routes are delivered only while the page is being waited on."""
    for _ in range(3000):
        if held:
            return held[0]
        page.wait_for_timeout(20)
    pytest.fail("The page sent no request.")


def saved(sitting):
    return records(sitting.file) if sitting.file.exists() else []


@pytest.fixture(params=["review", "quiz"])
def sitting(request, file, serve):
    """Either page, on which the key A and the first `.final` button save something."""
    make, server = (review_of, review_server) if request.param == "review" else (quiz_of, quiz_server)
    sitting = make(file, "one")
    sitting.address = serve(server(sitting))
    return sitting


@pytest.fixture
def review(file, serve, page):
    review = review_of(file, "First")
    review.address = serve(review_server(review))
    visit(page, review.address)
    return review


def test_reviewing_by_keyboard(file, page, review):
    assert page.inner_text("#question") == f"Question 0 {MARKUP}?"
    press(page, "r", "Question 1")
    press(page, "ArrowLeft", "rejected")
    press(page, "a", "Question 1")
    press(page, "r", "Question 2")
    visit(page, review.address)
    assert page.inner_text("#progress") == "first: 2 of 4 done"
    page.keyboard.press("e")
    for keys, text in ((["Control+a"], "Are there rare cars?"), (["Tab", "Control+a"], "wrong")):
        for key in keys:
            page.keyboard.press(key)
        page.keyboard.type(text)
    press(page, "Enter", "two of the answers are the same")
    page.keyboard.type(" no more")
    press(page, "Enter", "Question 3")
    page.keyboard.press("e")
    press(page, "Escape", "Reject (R)")
    press(page, "A", "3 accepted, 1 rejected, 0 disputed, 0 waiting")
    rows = accepted(file)
    assert [row["review"]["first"] for row in rows] == ["accepted", "edited", "accepted"]
    assert (rows[1]["id"], rows[1]["question"], rows[1]["answer"]) == (
        "q2",
        "Are there rare cars?",
        "wrong no more",
    )
    assert rows[1]["made_by"] == "rule"
    vsx("check", file.with_suffix(".accepted.jsonl"))


def test_a_quiz_is_scored_by_vsx_score(file, page, serve):
    quiz = quiz_of(file, "first")
    visit(page, serve(quiz_server(quiz)))
    for done, choice in enumerate(["Right.", "Wrong.", "Right.", "Right."], 1):
        press(page, page.locator(".option", has_text=choice).inner_text()[0].lower(), f"{done} of 4 done")
    scored = json.loads(vsx("score", quiz.file, "--json"))
    assert (scored["score"], scored["questions"]) == (75, 4)


def test_a_page_asks_no_other_host(page, sitting):
    with page.expect_response(f"{sitting.address}/") as front:
        visit(page, sitting.address)
    assert "default-src 'self'" in front.value.headers["content-security-policy"]
    assert {urlsplit(one.url).hostname for one in page.requests()} - {None} == {"127.0.0.1"}


# A verdict lands only on a question that was seen.


@pytest.mark.parametrize("how", ["click", "tap", "key"])
def test_a_double_press_saves_once(page, sitting, how):
    visit(page, sitting.address)
    point = middle(page.locator(".final").first)
    again = {
        "click": lambda: page.mouse.click(*point),
        "tap": lambda: page.touchscreen.tap(*point),
        "key": lambda: page.keyboard.press("a"),
    }[how]
    again()
    shown(page, "1 of 4 done")
    # Together these outlast the pause, which each starts again.
    for _ in range(3):
        page.clock.run_for(300)
        again()
        shown(page, "Ignored")
    assert len(saved(sitting)) == 1
    look(page)
    press(page, "a", "2 of 4 done")


def test_a_slow_double_click_and_a_held_key_save_once(page, sitting):
    visit(page, sitting.address)
    page.mouse.click(*middle(page.locator(".final").first))
    look(page, "1 of 4 done")
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    look(page, "Ignored")
    for done, key in ((2, "a"), (3, "Enter")):
        page.locator(".final").first.focus()
        for _ in range(3):
            page.keyboard.down(key)
            look(page, f"{done} of 4 done")
        page.keyboard.up(key)
        assert len(saved(sitting)) == done


def test_presses_during_a_dropped_connection_are_not_queued(page, sitting):
    is_down, held = True, []
    visit_intercepting(page, sitting.address, lambda route: route.abort() if is_down else held.append(route))
    for _ in range(2):
        press(page, "a", "Not saved")
    is_down = False
    for _ in range(4):
        page.keyboard.press("a")
        page.clock.run_for(1000)
    first_of(held, page).continue_()
    look(page, "1 of 4 done")
    assert len(held) == len(saved(sitting)) == 1


def test_pressing_again_after_a_lost_reply_saves_once(page, sitting):
    is_lost = True
    visit_intercepting(
        page, sitting.address, lambda route: (route.fetch(), route.abort()) if is_lost else route.continue_()
    )
    press(page, "a", "does not reply")
    assert len(saved(sitting)) == 1
    is_lost = False
    press(page, "a", "1 of 4 done")
    assert len(saved(sitting)) == 1


def test_nothing_is_saved_without_the_picture(file, page, sitting):
    held = []
    page.route("**/pictures/*", lambda route: held.append(route), times=1)
    page.goto(sitting.address, wait_until="commit")
    request = first_of(held, page)
    page.clock.run_for(5000)
    page.keyboard.press("a")
    assert "not loaded" in page.inner_text("#notice")
    for image in file.parent.glob("*.png"):
        picture(image, 99)
    request.continue_()
    page.get_by_text("changed during this run").wait_for()
    page.clock.run_for(5000)
    page.keyboard.press("a")
    assert page.get_attribute("body", "aria-busy") == "false" and not saved(sitting)


def test_a_second_tab_neither_overwrites_nor_moves_on_unseen(page, tabs, sitting):
    for tab in tabs:
        visit(tab, sitting.address)
    press(page, "a", "1 of 4 done")
    first = saved(sitting)
    tabs[1].locator(".final:visible").last.click()
    look(tabs[1], re.compile("first answer stands|another tab"))
    assert saved(sitting) == first


# The picture


BOXES = [{"name": "person", "edges": [0.5, 0.25, 0.502, 0.254]}]


@pytest.fixture
def faint(tmp_path):
    """A person of 6 × 8 pixels, two grey levels above the ground, in a picture larger than the window."""
    pixels = np.full((2000, 3000), 100, np.uint8)
    pixels[500:508, 1500:1506] = 102
    file = question_file(tmp_path, 1, labelled_boxes=BOXES)
    Image.fromarray(pixels).save(tmp_path / "0.png")
    return file


def on_screen(page):
    pixels = Image.open(io.BytesIO(page.screenshot(clip=page.locator(".pane").bounding_box())))
    return np.asarray(pixels.convert("L"))[2:-2, 2:-2]


def test_a_small_faint_object_can_be_made_out_inside_its_box(faint, page, serve):
    visit(page, serve(review_server(review_of(faint, "one"))))
    for _ in range(12):
        before = page.inner_text("#scale")
        page.mouse.move(*middle(page.locator(".box")))
        page.mouse.wheel(0, -100)
        page.locator("#scale").filter(has_not_text=re.compile(f"^{before}$")).wait_for()
    box, pane = (page.locator(name).bounding_box() for name in (".box", ".pane"))
    assert box["width"] > 150 and "person × 1" in page.inner_text("#legend")
    page.keyboard.press("b")
    assert set(np.unique(on_screen(page))) == {100, 102}, "it is smoothed, or the box is still there"
    page.keyboard.press("/")
    pixels = on_screen(page)
    assert int(pixels.max()) - pixels.min() > 100
    left, top = box["x"] - pane["x"] - 2, box["y"] - pane["y"] - 2
    bright = Image.fromarray(pixels > pixels.mean()).getbbox()
    assert bright == pytest.approx((left, top, left + box["width"], top + box["height"]), abs=2)


def test_a_quiz_has_no_boxes_and_is_told_nothing_of_the_answer(faint, page, serve):
    with page.expect_response("**/api/view") as reply:
        visit(page, serve(quiz_server(quiz_of(faint, "one"))))
    told = reply.value.json()
    assert told.keys() == {"name", "done", "total", "pictures", "history", "question", "choices"}
    assert "person" not in page.content() and page.locator(".box").count() == 0


def test_zoom_pan_and_contrast_by_keys_mouse_and_touch(page, sitting):
    def image():
        return page.locator("img").bounding_box()

    def touch(kind, *across):
        points = [{"x": x + offset, "y": y, "id": finger} for finger, offset in enumerate(across)]
        device.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    visit(page, sitting.address)
    whole, (x, y) = image(), middle(page.locator(".pane"))
    for key in ("+", "+", "+", "-", "Shift+ArrowRight", "]", "."):
        page.keyboard.press(key)
    assert image()["width"] == pytest.approx(2.25 * whole["width"], abs=1)
    assert middle(page.locator("img"))[0] == pytest.approx(x - 80, abs=1)
    assert re.fullmatch(
        r".*brightness\(1\.18\d*\) contrast\(1\.18\d*\).*", page.get_attribute(".frame", "style")
    )
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 100, y + 30)
    page.mouse.up()
    assert middle(page.locator("img")) == pytest.approx((x + 20, y + 30), abs=1)
    page.keyboard.press("0")
    assert image() == whole

    device = page.context.new_cdp_session(page)
    touch("touchStart", -40, 40)
    touch("touchMove", -120, 120)
    touch("touchEnd")
    assert image()["width"] == pytest.approx(3 * whole["width"], abs=1)
    before = image()["x"]
    touch("touchStart", 0)
    touch("touchMove", 60)
    touch("touchEnd")
    assert image()["x"] == pytest.approx(before + 60, abs=1)
    press(page, "a", "1 of 4 done")
    assert image() == whole


def test_a_phone_shows_picture_question_and_buttons_together(page, sitting):
    page.set_viewport_size(PHONE)
    visit(page, sitting.address)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    last = page.locator(".final:visible").last.bounding_box()
    assert last["y"] + last["height"] < PHONE["height"] and page.locator("img").bounding_box()["width"] > 350


# Conversations


@pytest.fixture
def conversation(tmp_path):
    """Two questions without a task or wrong answers. The second follows the first and adds a picture."""
    texts = ["<image>What is it?", "A street.", "And in <image> what is warm?", "A dog."]
    turns = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    images = [picture(tmp_path / f"{n}.png", n).name for n in range(2)]
    return written(tmp_path, [{"images": images, "sensor": ["rgb", "thermal"], "messages": turns}])


def test_a_conversation_is_reviewed_with_its_pictures_and_earlier_turns(conversation, page, serve):
    review = review_of(conversation, "one")
    visit(page, serve(review_server(review)))
    assert page.locator("img").count() == 1 and "unspecified" not in page.inner_text("#about")
    press(page, "a", "And in [Picture 2] what is warm?")
    assert page.locator(".caption").all_inner_texts() == ["Picture 1 · rgb", "Picture 2 · thermal"]
    assert page.locator("#history p").all_inner_texts() == ["What is it?", "A street."]
    page.keyboard.type("e Say.")
    press(page, "Enter", "2 accepted")
    first, second = review.questions
    again = read_questions(str(review.outcome.accepted_file), store(conversation))
    assert again == [first, replace(second, question=f"{second.question} Say.")]


def test_a_quiz_takes_free_text_where_there_are_no_options(conversation, page, serve):
    quiz = quiz_of(conversation, "one")
    visit(page, serve(quiz_server(quiz)))
    for done in (1, 2):
        press(page, "Enter", "the answer is missing")
        assert "A dog." not in page.content()
        assert page.locator("img").count() == len(quiz.current().pictures)
        page.keyboard.type("a dog")
        press(page, "Enter", f"{done} of 2 done")
    assert json.loads(vsx("score", quiz.file, "--json"))["score"] == 50


# Other reviewers


def test_only_a_finished_reviewer_sees_the_others_and_goes_to_the_disputes(file, page, serve):
    judged(file, "other", "rea-")
    review = judged(file, "one", "ae-a")
    address = serve(review_server(review))
    for number in (1, 2, 5):
        with page.expect_response("**/api/view*") as reply:
            page.goto(f"{address}/#{number}")
        told = reply.value.json()
        assert (told["index"], told["disputed"], told.get("others") or told.get("disputes") or []) == (
            number - 1,
            0,
            [],
        )
    look(page, "hidden until")
    assert "other:" not in page.inner_text("body") and "disputed" not in page.inner_text("body")
    press(page, "n", "Question 2")
    press(page, "a", "one and other agree")
    assert page.locator("#disputes li").count() == 2
    page.get_by_role("button", name="No. 2").click()
    look(page, "As other has it?")
    page.get_by_text("Use this wording").click()
    press(page, "Enter", "1 disputed")
    press(page, "d", "other rejected it")
    visit(page, serve(review_server(review, disputed=True)), "other rejected it")
    press(page, "r", "0 disputed")
    assert accepted(file)[0]["question"] == "As other has it?"


def test_going_to_a_question_by_its_number_or_id(page, review):
    for text, then in (("q2", "Question 2"), ("2", "Question 1"), ("area", "No question has")):
        page.keyboard.type(f"g{text}")
        press(page, "Enter", then)
    assert not saved(review)


# Lost work


def test_rejecting_keeps_an_edit(file, page, review, serve):
    page.keyboard.type("e Edited.")
    press(page, "Enter", "Question 1")
    press(page, "ArrowLeft", "Edited.")
    press(page, "r", "Question 1")
    assert accepted_ids(file) == []
    visit(page, serve(review_server(review_of(file, "first"))) + "#1", "rejected, with your edit kept")
    press(page, "a", "Question 1")
    assert accepted(file)[0]["question"].endswith("? Edited.")
    press(page, "ArrowLeft", "Edited.")
    page.keyboard.press("e")
    page.get_by_text("Restore the original").click()
    press(page, "Enter", "Question 1")
    assert accepted(file)[0]["review"] == {"first": "accepted"}


def test_neither_a_second_server_nor_a_closed_terminal_loses_a_verdict(file, page):
    with process_serving(file, "--reviewer", "one") as (process, address):
        visit(page, address)
        press(page, "a", "1 of 4 done")
        with pytest.raises(VsxError, match="already saving"):
            vsx("review", file, "--reviewer", "one")
        press(page, "a", "2 of 4 done")
        process.send_signal(signal.SIGHUP)
        process.communicate(timeout=60)
    press(page, "a", "Not saved")
    assert accepted_ids(file) == ["q0", "q1"]


def test_a_later_sitting_keeps_min_reviewers_and_a_copied_file_is_no_second_reviewer(file, page):
    own = judged(file, "alice", "aaaa").file
    shutil.copy(own, own.with_stem("alice (1)"))
    vsx("review", file, "--report", "--min-reviewers", 2)
    with process_serving(file, "--reviewer", "bob") as (_, address):
        visit(page, address)
        for done, key in enumerate("arrr", 1):
            assert accepted_ids(file) == ["q0"] * (done > 1)
            press(page, key, f"{done} of 4 done")
        shown(page, "count as one reviewer's")
        shown(page, "waits until 2 reviewers")


def test_a_skip_keeps_the_place(file, page, review, serve):
    press(page, "n", "Question 1")
    press(page, "a", "Question 2")
    press(page, "n", "Question 3")
    page.reload()
    look(page, "Question 3")
    visit(page, serve(review_server(review_of(file, "first"))), "Question 3")
    press(page, "a", "that you skipped")
    assert page.inner_text("#question").startswith("Question 0")


# Typing


def test_enter_and_escape_belong_to_an_input_method_while_it_composes(file, page, review):
    page.keyboard.press("e")
    device = page.context.new_cdp_session(page)
    device.send("Input.imeSetComposition", {"text": "ひと", "selectionStart": 2, "selectionEnd": 2})
    for key, code in (("Enter", 13), ("Enter", 229), ("Escape", 27)):
        device.send(
            "Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": key, "windowsVirtualKeyCode": code}
        )
    look(page)
    assert page.is_visible("#editor") and not saved(review)
    device.send("Input.insertText", {"text": "人"})
    press(page, "Enter", "Question 1")
    assert accepted(file)[0]["question"].endswith("?人")


def test_no_letter_after_e_is_lost_and_none_is_added(page, review):
    visit_intercepting(page, review.address, lambda route: route.abort())
    for _ in range(3):
        page.keyboard.down("e")
    page.keyboard.up("e")
    page.keyboard.type("rare era")
    assert page.get_by_label("Question", exact=True).input_value() == f"Question 0 {MARKUP}?rare era"
    page.keyboard.press("Escape")


def test_keys_work_on_a_russian_layout_and_go_by_their_letter_on_a_french_one(page, sitting):
    visit(page, sitting.address)
    device = page.context.new_cdp_session(page)
    for done, (key, code) in enumerate((("\N{CYRILLIC SMALL LETTER EF}", "KeyA"), ("a", "KeyQ")), 1):
        device.send("Input.dispatchKeyEvent", {"type": "keyDown", "key": key, "code": code, "text": key})
        look(page, f"{done} of 4 done")
    assert {row.get("decision") or row["predicted"] for row in saved(sitting)} <= {"accepted", "A"}


EDGES = """element => {
    const node = element.firstChild, range = new Range();
    return [0, node.length - 1].map(at => {
        range.setStart(node, at);
        range.setEnd(node, at + 1);
        return range.getBoundingClientRect().x;
    });
}"""


def test_right_to_left_text_runs_right_to_left(tmp_path, page, serve):
    file = question_file(
        tmp_path, 1, question="RGB או תמונה תרמית?", answer="3 אנשים.", negatives=["لا أحد."]
    )
    for server in (quiz_server(quiz_of(file, "one")), review_server(review_of(file, "one"))):
        visit(page, serve(server))
        texts = page.locator(".written").all()
        assert len(texts) == 3
        for first, last in (text.evaluate(EDGES) for text in texts):
            assert first > last
    page.keyboard.press("e")
    assert page.locator("textarea:dir(rtl)").count() == 3


def test_a_wrong_answer_can_be_removed_or_added(file, page, review):
    page.keyboard.press("e")
    page.get_by_label("Remove wrong answer 1").dblclick()
    page.get_by_label("Wrong answer 2", exact=True).fill("")
    page.get_by_text("Add a wrong answer").click()
    page.keyboard.type("Untrue.")
    press(page, "Enter", "Question 1")
    assert accepted(file)[0]["negatives"] == ["False.", "Untrue."]


COLOURS = """() => [...document.querySelectorAll("body *")]
    .filter(one => one.checkVisibility() && [...one.childNodes].some(node => node.data?.trim()))
    .map(one => {
        let behind = one;
        while (getComputedStyle(behind).backgroundColor === "rgba(0, 0, 0, 0)") behind = behind.parentElement;
        return [one.textContent, getComputedStyle(one).color, getComputedStyle(behind).backgroundColor];
    })"""


def luminance(colour):
    levels = np.array(re.findall(r"\d+", colour), float) / 255
    linear = np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)
    return linear @ (0.2126, 0.7152, 0.0722)


def test_all_text_has_the_contrast_that_wcag_asks(page, sitting):
    visit(page, sitting.address)
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        found = page.evaluate(COLOURS)
        assert "Right." in [text for text, *_ in found]
        for text, *colours in found:
            dark, light = sorted(map(luminance, colours))
            assert (light + 0.05) / (dark + 0.05) >= 4.5, (scheme, text)
