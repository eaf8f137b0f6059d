import pytest

from tests.loaded import SMOLVLM, load
from vsx_ray.doctor.eyesight import judge, look
from vsx_ray.storage import Location


@pytest.mark.parametrize(
    ("replies", "cause"),
    [
        (["Blue.", "Red.", "Green.", "Stop"], "channels"),
        (["Red.", "It is blue", "green", "TOP"], "One slip"),
        (["The circle is white."] * 3 + ["Hello"], "vision tower"),
        (["ered ered", "", "的的的", "stopped"], "language weights"),
    ],
)
def test_wrong_replies_are_a_warning_that_says_what_they_suggest(replies, cause):
    *shown, verdict = judge(replies)
    assert all(repr(reply) in finding.text for reply, finding in zip(replies, shown, strict=True))
    assert verdict.status == "warning" and cause in verdict.text


@pytest.mark.slow
def test_smolvlm_gets_every_question_right(tmp_path):
    model = load(SMOLVLM, quantization="nf4", dtype="auto", processor={"do_image_splitting": False})
    findings = list(judge(look(model, Location.of(tmp_path))))
    print(*findings, sep="\n")
    assert [finding.status for finding in findings] == ["ok"] * 4
