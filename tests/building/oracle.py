"""Judges an option from its words and the raw boxes, sharing no code with the builder."""

import re

NUMBERS = {word: n for n, word in enumerate("zero one two three four five six seven eight".split())}  # noqa: SIM905


def holds(question, option, boxes):
    """`boxes` are (name, centre x, centre y)."""

    def named(words):
        def forms(name):
            return (
                name,
                f"{name}s",
                f"{name}es",
                name.replace("person", "people"),
                name[:-2] + "ves",
                name.replace("mouse", "mice"),
            )

        return [box for box in boxes if re.sub("^pairs? of ", "", words.lower()) in forms(box[0])]

    said = option.lower().removesuffix(".")
    if found := re.fullmatch(r"How many (.+) are in the image\?", question):
        count = len(named(found[1]))
        return count > 8 if said == "more than eight" else count == NUMBERS[said]
    if found := re.fullmatch(r"Are there any (.+) or (.+) in the image\?", question):
        a, b = found.groups()
        wordings = [f"neither {a} nor {b}", f"{a} but no {b}", f"{b} but no {a}", f"both {a} and {b}"]
        return wordings.index(said) == bool(named(a)) + 2 * bool(named(b))
    if found := re.fullmatch(r"Are there any (.+) in the image\?", question):
        return {"yes": True, "no": False}[said] == bool(named(found[1]))
    if question == "Which kind of object is in the image?":
        return bool(named(said))
    if found := re.fullmatch(
        r".*(quarter|third|grid).* (?:holds|is) the (.+?)(?:, if there is one)?\?", question
    ):
        if not named(found[2]):
            assert found[1] == "third"
            return said == "there is none"
        ((_, x, y),) = named(found[2])
        halves = f"{'top' if y < 0.5 else 'bottom'} {'left' if x < 0.5 else 'right'}"
        ninth = f"{['top', 'middle', 'bottom'][int(y * 3)]} {['left', 'centre', 'right'][int(x * 3)]}"
        third = ["left", "middle", "right"][int(x * 3)]
        places = {"quarter": halves, "third": third, "grid": ninth.replace("middle centre", "centre")}
        return said == f"the {places[found[1]]}"
    assert question == "Which best describes what the image shows?"
    claims = [re.fullmatch(r"(at least )?(\w+)( or more)? (.+)", part) for part in re.split(", | and ", said)]
    return all(
        len(named(claim[4])) >= NUMBERS[claim[2]]
        if claim[1] or claim[3]
        else len(named(claim[4])) == NUMBERS[claim[2]]
        for claim in claims
    )


def check(question, answer, negatives, boxes):
    assert holds(question, answer, boxes), (question, answer, boxes)
    for negative in negatives:
        assert not holds(question, negative, boxes), (question, negative, boxes)
