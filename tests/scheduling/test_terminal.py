import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from vsx_ray import progress
from vsx_ray.experiment.terminal import Terminal, interrupted_by_signals
from vsx_ray.storage import Location

TALKER = """
import sys
from vsx_ray import progress
from vsx_ray.experiment.terminal import Terminal
with Terminal():
    sys.stdin.read()
    for _ in range(3):
        progress.say("news")
open(sys.argv[1], "w").close()
"""


def test_a_closed_pipe_ends_nothing(tmp_path):
    command = [sys.executable, "-c", TALKER, tmp_path / "finished"]
    talker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    talker.stdout.close()
    talker.stdin.close()
    assert talker.wait() == 0 and (tmp_path / "finished").exists()


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_a_hangup_or_a_stopped_job_interrupts_once(number):
    before = signal.signal(number, lambda *_: pytest.fail("not handled"))
    try:
        with interrupted_by_signals():
            with pytest.raises(KeyboardInterrupt):
                signal.raise_signal(number)
            signal.raise_signal(number)
    finally:
        signal.signal(number, before)


def test_nohup_is_respected():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with interrupted_by_signals():
            assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    finally:
        signal.signal(signal.SIGHUP, before)


def test_the_log_of_a_sweep_on_a_bucket_can_be_read_while_it_runs(monkeypatch, capfd):
    uploaded = {}
    monkeypatch.setattr(Location, "write", lambda self, content: uploaded.update({self.uri: content}))
    with Terminal() as terminal:
        shown = terminal.send_libraries_to(Location("s3://runs/s/sweep.log"))
        os.write(2, b"noise")
        progress.say("news")
        assert Path(shown.split()[0]).read_text() == "noise"
    assert uploaded == {"s3://runs/s/sweep.log": b"noise"} and capfd.readouterr() == ("news\n", "")
