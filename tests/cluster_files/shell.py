"""Runs a cluster file's commands in a scratch home folder, where programs that would change the machine are stubs."""

import json
import shlex
import subprocess
import sys

from ray.autoscaler._private.util import prepare_config
from ruamel.yaml import YAML

from tests.sweeps.harness import ROOT


def load(name):
    return YAML(typ="safe").load(ROOT / "cluster" / name)


def prepared(name, **provider):
    config = load(name)
    config["provider"] |= provider
    return prepare_config(config)


class Node:
    def __init__(self, home, **environment):
        self.home = home
        self.environment = {"HOME": str(home), "PATH": f"{home}/stubs:/usr/bin:/bin"} | environment
        (home / "vsx").symlink_to(ROOT)
        self.stub("venv/bin/python", f'exec {sys.executable} "$@"')
        self.stub("venv/bin/ray", "env > ~/ray.env")
        for name in ("venv/bin/pip", "stubs/curl", "stubs/sudo", "stubs/sleep", "stubs/gcc"):
            self.stub(name)
        self.stub("stubs/nvidia-smi", "exit 9")

    def stub(self, name, body=""):
        file = self.home / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f'#!/bin/bash\necho "$*" >> ~/{file.name}.calls\n{body}\n')
        file.chmod(0o755)

    def calls(self, name):
        file = self.home / f"{name}.calls"
        return file.read_text().splitlines() if file.exists() else []

    def run(self, *commands, status=0):
        for command in commands:
            # Ray puts each in parentheses.
            done = subprocess.run(
                ["bash", "-c", f"({command})"],
                env=self.environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
            assert done.returncode == status, (command, done.stdout, done.stderr)
        return done.stdout + done.stderr

    def start(self, kind, config):
        """The arguments and the environment of its `ray start`."""
        if kind == "head":
            (self.home / "ray_bootstrap_config.yaml").write_text(json.dumps(config))
        initialization = [
            one.replace("/mnt/FILL-IN", str(self.home)) for one in config["initialization_commands"]
        ]
        self.run(*initialization, *config[f"{kind}_setup_commands"], *config[f"{kind}_start_ray_commands"])
        lines = (self.home / "ray.env").read_text().splitlines()
        return shlex.split(self.calls("ray")[-1]), dict(line.split("=", 1) for line in lines)
