import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

from tests.evaluation.samples import evaluate, png, question_file, question_rows
from vsx_ray.config.endpoint import Endpoint
from vsx_ray.models.interface import Prompt
from vsx_ray.models.served import ServedModel


def one_tile_smolvlm(folder):
    """The real weights, set not to cut each picture into 17 tiles, which takes a CPU most of a minute."""
    files = snapshot_download(
        "HuggingFaceTB/SmolVLM-256M-Instruct", allow_patterns=["*.json", "*.txt", "*.safetensors"]
    )
    folder.mkdir()
    for file in Path(files).iterdir():
        if file.name == "preprocessor_config.json":
            (folder / file.name).write_text(
                json.dumps(json.loads(file.read_text()) | {"do_image_splitting": False})
            )
        else:
            (folder / file.name).symlink_to(file)
    return str(folder)


@pytest.fixture
def served(tmp_path):
    name, log = one_tile_smolvlm(tmp_path / "smolvlm"), tmp_path / "server.log"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        Path(sys.executable).with_name("transformers"),
        "serve",
        name,
        "--device",
        "cpu",
        "--dtype",
        "float32",
    ]
    with log.open("w") as output:
        server = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port), "--log-level", "info"],
            stdout=output,
            stderr=output,
            env=os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"},
        )
    try:
        deadline = time.monotonic() + 300
        while "Uvicorn running" not in log.read_text():
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield name, Endpoint(url=f"http://127.0.0.1:{port}/v1", timeout=300.0, retries=0), server
    finally:
        server.kill()
        server.wait()


def test_smolvlm_behind_transformers_serve(served, load, image_store, tmp_path):
    name, endpoint, server = served
    benchmark = load(question_file(tmp_path, question_rows(1)))
    model = ServedModel(name, endpoint, image_store.cache)
    graded = evaluate(benchmark, model, max_new_tokens=6)
    assert graded["predicted"].notna().all(), graded["reply"][0]
    colour = Prompt(
        "colour", (image_store.picture(png(0), "rgb"), "What color is the image? Answer briefly.")
    )
    assert "blue" in model.generate([colour], 8)[0].text.lower()
    assert model.generate([Prompt("long", (*colour.pictures, "Describe the image in detail."))], 2)[0].cut_off
    server.kill()
    server.wait()
    assert evaluate(benchmark, model, max_new_tokens=6).equals(graded)
