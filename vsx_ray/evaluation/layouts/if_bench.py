"""IF-Bench: questions on infrared images, each asked in English and Chinese under four orders of its options."""

import re
from collections.abc import Iterator, Sequence
from string import ascii_uppercase as LETTERS
from typing import TYPE_CHECKING, Any

from vsx_ray.data.names import snake_case
from vsx_ray.data.tables import TableRow, json_of, text_in
from vsx_ray.errors import VsxError
from vsx_ray.evaluation.item import LETTER_INSTRUCTION, Item, lettered
from vsx_ray.evaluation.layout import Cells, Layout
from vsx_ray.evaluation.reading import read
from vsx_ray.storage import Location, identity

if TYPE_CHECKING:
    from pandas import DataFrame

LANGUAGES = ("en", "cn")
_PASSES = 4
_IMAGE = "dst_thermal_path"
_SCRIPT = "bench_evaluate.py"
_QUESTION, _OPTIONS = "<input_question>", "<input_options>"


def own_rows(file: Location) -> list[TableRow] | None:
    """A row for each language and pass, from the file by dimension or from the flat one."""
    if not file.name.lower().endswith(".json"):
        return None
    with file.open() as stream:
        if f'"{_IMAGE}"'.encode() not in stream.read(4096):
            return None
    content = json_of(text_in(file), file)
    lists = list(content.values()) if isinstance(content, dict) else [content]
    if not all(isinstance(entries, list) for entries in lists):
        raise VsxError(f"{file} should hold a list of IF-Bench's questions, or a list for each dimension.")
    prompts, found = _authors_prompts(file), []
    for number, entry in enumerate((entry for entries in lists for entry in entries), 1):
        try:
            found += [TableRow(number, values, file) for values in _passes(entry, prompts)]
        except (KeyError, TypeError, ValueError) as error:
            cause = (
                f"it has no {error}" if isinstance(error, KeyError) else "it is not laid out like IF-Bench's"
            )
            raise VsxError(f"{file}, question {number}: {cause}.") from None
    return found


def _passes(entry: Any, prompts: dict[str, str]) -> Iterator[dict[str, Any]]:
    """Each pass moves every option one place down, "All of the above" too."""
    image, asked = str(entry[_IMAGE]), entry["question"]
    name = f"{image.rpartition('.')[0]}-{identity([asked['en_question'], asked['en_options']])[:6]}"
    letters = list(LETTERS[:_PASSES])
    for language in LANGUAGES:
        options = [asked[f"{language}_options"][letter] for letter in letters]
        for turn in range(_PASSES):
            yield {
                "id": f"{name}-{language}-{turn + 1}",
                "image": image,
                "split": language,
                "dimension": asked["dimension"],
                "question": asked[f"{language}_question"],
                "moved_options": options[-turn:] + options[:-turn],
                "answer": letters[(letters.index(asked["answer"]) + turn) % _PASSES],
                "template": prompts.get(language, ""),
            }


def _authors_prompts(file: Location) -> dict[str, str]:
    """From the authors' script, which their repository has one folder above the questions. It is never run."""
    for script in (file.parent / _SCRIPT, file.parent.parent / _SCRIPT):
        if script.exists():
            text = text_in(script).replace("\r\n", "\n")
            found = dict(re.findall(r'^evaluate_prompt_normal_(en|cn) = """(.*?)"""', text, re.M | re.S))
            if not all(found.get(name, "").count(_OPTIONS) == 1 for name in LANGUAGES):
                raise VsxError(f"{script} does not hold IF-Bench's two prompts. Restore it, or move it away.")
            return found
    return {}


def item(cells: Cells) -> Item:
    name, question = cells.required("id"), cells.raw("question")
    options = tuple(map(str, cells.values.get("moved_options") or ()))
    template = cells.raw("template")
    return Item(
        id=name,
        kind="choice",
        answers=(cells.letter(options, "answer"),),
        question=cells.required("question"),
        options=options,
        frame=_authors_frame(template, question, options)
        if template
        else lettered(question.strip(), options, f"\n{LETTER_INSTRUCTION}"),
        sensor="thermal",
        task=snake_case(cells.required("dimension")),
        group=name.rpartition("-")[0],
    )


def _authors_frame(template: str, question: str, options: Sequence[str]) -> tuple[str, ...]:
    """They show the options as Python prints a dictionary."""
    before, after = (piece.replace(_QUESTION, question) for piece in template.split(_OPTIONS))
    if any(repr(option)[1:-1] != option for option in options):
        return (before + str(dict(zip(LETTERS, options, strict=False))) + after,)
    quotes = [repr(option)[0] for option in options]
    openings = [f"'{letter}': {quote}" for letter, quote in zip(LETTERS, quotes, strict=False)]
    between = [f"{quote}, {opening}" for quote, opening in zip(quotes, openings[1:], strict=False)]
    return (before + "{" + openings[0], *between, quotes[-1] + "}" + after)


def first_letter(reply: str, item: Item) -> str | None:
    """The authors' rule. Where the reply opens with no letter they ask a judging model, and we the strict reader."""
    first = reply.rpartition("</think>")[2].strip()[:1]
    return first if first in item.choices else read(reply, item)


def headline(graded: DataFrame) -> dict[str, float]:
    """Means over passes, then dimensions, then languages. `strict` counts the questions right in all passes."""
    passes = graded.assign(language=graded["group"].str.rpartition("-")[2])
    questions = passes.groupby(["language", "task", "group"])["correct"].agg(["mean", "all"])
    by_language = 100 * questions.groupby(["language", "task"]).mean().groupby("language").mean()
    return {
        "score": float(by_language["mean"].mean()),
        **{str(language): float(value) for language, value in by_language["mean"].items()},
        "strict": float(by_language["all"].mean()),
    }


def notes(items: Sequence[Item]) -> list[str]:
    if not items[0].prompt.endswith(LETTER_INSTRUCTION):
        return []
    return [
        f"The authors' {_SCRIPT} is neither beside the question file nor one folder above it, so the questions are "
        "asked with this project's lettered prompt. The scores do not compare with published ones."
    ]


LAYOUT = Layout(
    name="if-bench",
    aliases=["ifbench"],
    columns=[{"id", "dimension", "moved_options", "template"}],
    item=item,
    headline=headline,
    authors_reader=first_letter,
    group_size=_PASSES,
    own_rows=own_rows,
    saved_rows=own_rows,
    image_folder="infrared_imgs",
    notes=notes,
)
