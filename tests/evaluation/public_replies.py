"""Measures the strict reader on other people's saved replies, which are not shipped.

    python -m tests.evaluation.public_replies EMMA_CHECKOUT MMMU_CHECKOUT [--show]

The checkouts are of github.com/EMMA-Bench/EMMA (50609fd) and github.com/MMMU-Benchmark/MMMU (bb0b95a).

What a reply states is taken from `public_labels.json`, which is model-labelled: a letter, or "-" for a
reply that states no single option. It covers every reply on which the reader and the authors' saved
extraction did not give the same letter, and a sample of the others. Any other reply is taken to state
the authors' letter. One that has no label and on which the two now differ is counted as unchecked.
"""

import argparse
import ast
import json
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from vsx_ray.evaluation.item import Item
from vsx_ray.evaluation.reading import read

NO_ANSWER = "-"


class Saved(NamedTuple):
    run: str
    item: Item
    reply: str
    # The letter that the authors' script took from the reply, if it took one.
    extracted: str | None


def saved(run, name, row, options, extracted):
    item = Item(
        id=name, kind="choice", answers=("",), question=row["question"], options=tuple(map(str, options))
    )
    letter = re.match(r"\W*(?:option )?([A-Za-z])(?:\W*$|[:.)])", str(extracted))
    return Saved(
        run,
        item,
        row["response"],
        (letter and letter[1].upper() in item.choices and letter[1].upper()) or None,
    )


def emma(checkout):
    for file in sorted(checkout.glob("results/EMMA-mini/*/*.json")):
        rows = {} if file.stem.endswith("_result") else json.loads(file.read_bytes())
        for name, row in rows.items():
            if row["type"].lower() == "multiple choice" and row.get("response"):
                yield saved(file.stem, name, row, row["options"], row.get("extraction"))


def mmmu_pro(checkout):
    for file in sorted(checkout.glob("mmmu-pro/output/*.jsonl")):
        for row in map(json.loads, file.read_bytes().splitlines()):
            if row["response"]:
                options = ast.literal_eval(row["options"])
                yield saved(file.stem, row["id"], row, options, row["pred_indexs"])


def outcomes(replies, labels):
    """Each reply, the reader's letter, and what that is against the letter that the reply states."""
    for one in replies:
        found = read(one.reply, one.item)
        stated = labels.get(one.run, {}).get(one.item.id)
        if stated is None:
            outcome = "read" if found and found == one.extracted else "unchecked"
        elif found is None:
            outcome = "states none" if stated == NO_ANSWER else "unreadable"
        else:
            outcome = "read" if found == stated else "misread"
        yield one, found, outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("emma", type=Path)
    parser.add_argument("mmmu", type=Path)
    parser.add_argument("--show", action="store_true", help="print the end of each reply that went wrong")
    arguments = parser.parse_args()
    labels = json.loads(Path(__file__).with_name("public_labels.json").read_bytes())
    for name, replies in {"EMMA-mini": emma(arguments.emma), "MMMU-Pro": mmmu_pro(arguments.mmmu)}.items():
        counts, stating = Counter(), 0
        for one, found, outcome in outcomes(replies, labels):
            counts[outcome] += 1
            stating += labels.get(one.run, {}).get(one.item.id) != NO_ANSWER
            if arguments.show and outcome not in ("read", "states none"):
                print(outcome, one.run, one.item.id, found, repr(one.reply[-200:]))
        rates = ", ".join(
            f"{counts[kind]} {kind} ({counts[kind] / max(stating, 1):.2%})"
            for kind in ("unreadable", "misread", "unchecked")
        )
        print(f"{name}: {counts.total():,} replies, of which {stating:,} state an answer; {rates}")


if __name__ == "__main__":
    main()
