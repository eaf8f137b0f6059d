import pytest

from tests.building.helpers import built, picture, records, vsx
from tests.evaluation.test_real_server import served  # noqa: F401
from vsx_ray.errors import VsxError


def test_a_real_server_whose_reply_is_cut_short(served, tmp_path):  # noqa: F811
    name, endpoint, _ = served
    images, output = picture(tmp_path / "frames/1.png", 1).parent, tmp_path / "out"
    options = ["--task=counting", "--attempts=1", "--max-new-tokens=12", "--test-share=0"]
    with pytest.raises(VsxError, match=r"wrote no usable question(.|\n)*no complete JSON object"):
        vsx(
            "build",
            images,
            "--sensor=thermal",
            "-o",
            output,
            "--writer",
            name,
            "--endpoint",
            endpoint.url,
            *options,
        )
    (saved,) = records(output / "replies.jsonl")
    assert saved["reply"].strip()
    assert built(output) == []
