"""From a raw reply to plain text: no thinking, no Markdown or LaTeX dress, and one mark for a boxed answer."""

import re

# These two stand around whatever a reply marks as its answer, by a box or by a tag.
BOX, BOX_END = "\x02", "\x03"

_THINKING = "think|thinking|thought|reasoning|analysis|seed:think"
_THINKING_MARK = re.compile(
    rf"(?P<start><(?:{_THINKING})>|◁think▷|\[think\]|<\|begin_of_thought\|>|<\|channel\|>analysis)"
    rf"|</(?:{_THINKING})>|◁/think▷|\[/think\]|<\|end_of_thought\|>|<\|channel\|>final|assistantfinal",
    re.IGNORECASE,
)
_ANSWER_TAG = "answer|final_answer|conclusion"
_MARKUP = re.compile(
    rf"(?P<tag><(?:{_ANSWER_TAG})>|<\|begin_of_box\|>|\[\[(?=[A-Z]\]\]))"
    rf"|(?P<tag_end></(?:{_ANSWER_TAG})>|<\|end_of_box\|>|(?<=\[\[[A-Z])\]\])"
    r"|(?P<box>(?:\\{1,2}|\b|\x08)(?:b?oxed|fbox) ?\{)"
    r"|(?P<font>\\{1,2}(?:text(?:bf|it|rm|sf|tt)?|math(?:bf|rm|it|sf)|boldsymbol|mbox|underline) ?\{)"
    r"|(?P<space>\\[,;:! ]|\\q?quad|~)"
    r"|(?P<brace>\{)|(?P<brace_end>\})"
    r"|\\{1,2}[()\[\]]|\\(?:left|right|displaystyle|boxed)\b|\*\*|__|[$`\x02\x03]"
    # A capital <B> that leads into no word is an option's letter, and no tag.
    r"|<(?-i:[sbp])>|<[sbp]>(?=\w)|</[sbp]>|</?(?:strong|em)>"
    r"|<\|\w{1,30}\|>|<end_of_\w{1,20}>",
    re.IGNORECASE,
)
_WRITTEN = {"tag": BOX, "tag_end": BOX_END, "box": BOX, "space": " ", "brace": "{"}
_CLOSED_BY = {"box": BOX_END, "font": "", "brace": "}"}
# Full-width forms, curly quotes and the minus sign.
_PLAIN_CHARACTERS = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | str.maketrans(
    {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\u2212": "-", "\u3002": ". "}
    | {"\u3010": "[", "\u3011": "]", "\u3001": ","}
)
_BULLET = re.compile(r"^(?:[*•>]|#{1,6}|-(?! \d)) ", re.MULTILINE)


def without_thinking(reply: str) -> str:
    """What the model says once it has thought. A reply that ends inside its thinking says nothing."""
    said: list[str] = []
    position, thinking = 0, False
    for mark in _THINKING_MARK.finditer(reply):
        if not thinking and mark["start"]:
            said.append(reply[position : mark.start()])
        elif not thinking:
            # An end with no start: the chat template opened the thinking, so all so far was thought.
            said.clear()
        position, thinking = mark.end(), bool(mark["start"])
    return "" if thinking else "\n".join([*said, reply[position:]])


def plain(text: str) -> str:
    """Lines that are not empty, with single spaces and no markup but `BOX` and `BOX_END`."""
    closers: list[str] = []

    def replacement(found: re.Match[str]) -> str:
        kind = found.lastgroup or ""
        if kind == "brace_end":
            return closers.pop() if closers else "}"
        if kind in _CLOSED_BY:
            closers.append(_CLOSED_BY[kind])
        return _WRITTEN.get(kind, "")

    bare = _MARKUP.sub(replacement, text.translate(_PLAIN_CHARACTERS))
    return _BULLET.sub("", "\n".join(filter(None, (" ".join(line.split()) for line in bare.splitlines()))))
