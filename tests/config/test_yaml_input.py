import pytest

from vsx_ray.config.yaml_input import parse_yaml, read_yaml
from vsx_ray.errors import VsxError


def bomb(first, template):
    return f"a0: &a0 {first}\n" + "".join(
        f"a{level}: &a{level} {template % ', '.join([f'*a{level - 1}'] * 10)}\n" for level in range(1, 10)
    )


REFUSED = {
    "aliases": (bomb("[x]", "[%s]"), "too large with its aliases written out"),
    "merges": (bomb("{k: v}", "{<<: [%s]}"), "too large with its aliases written out"),
    "long text, repeated": (
        f"a: &a {'x' * 2000}\nb: [{'*a, ' * 600}]",
        "too large with its aliases written out",
    ),
    "recursive": ("a: &a [*a]", "an alias that contains itself"),
    "deep": ("[" * 100_000, "nested more than 30 levels"),
    "deep through aliases": (
        "- &a0 []\n" + "".join(f"- &a{n + 1} [*a{n}]\n" for n in range(40)),
        "nested more than 30",
    ),
    "long number": ("a: " + "9" * 5000, "cannot be read"),
    "wrong tag": ("a: !!int x", "cannot be read"),
    "not JSON": ("a: !!set {b}", "line 1"),
    "two documents": ("a: 1\n---\na: 2", "line 2"),
    "pasted from a page": ("a:\xa01\nb: 2".encode(), "no-break spaces"),
    "tab": ("a:\n\tb: 1", "line 2"),
    "another encoding": ("a: é".encode("cp1252"), "not UTF-8"),
}


@pytest.mark.parametrize(("text", "message"), REFUSED.values(), ids=REFUSED)
def test_what_cannot_be_read_gets_a_message(text, message):
    with pytest.raises(VsxError, match=f"^f.yaml .*{message}"):
        parse_yaml(text, "f.yaml")


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.yaml").open("wb") as file:
        file.truncate(2**36)
    with pytest.raises(VsxError, match="larger than 1,000,000 bytes"):
        read_yaml(tmp_path / "huge.yaml")


def test_ordinary_aliases_numbers_and_dates_are_read():
    text = "a: &a {lr: 2e-5, revision: 2024-08-26}\nb: {<<: *a, on: no}"
    assert parse_yaml(text, "f")["b"] == {"lr": 2e-5, "revision": "2024-08-26", "on": "no"}
    assert parse_yaml("[01, true, 1.10]", "f", as_text=True) == ["01", "true", "1.10"]
