"""Machines made of namespaces, on a bridge with no route out. Nothing of the real machine is changed.

Each has its own network, mounts, processes and host name. Its user's home is /run/home, and all mount /run/shared.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import psutil
from huggingface_hub.constants import HF_HUB_CACHE

from tests.sweeps.harness import BIN, wait_for

USER, HOME, SHARED = "researcher", "/run/home", "/run/shared"
# When the first process of a PID namespace ends, the kernel ends all others in it.
ISOLATED = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
PACKAGES = Path(sysconfig.get_path("purelib"))
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
BOOT = """
hostname "$NAME"
for hidden in /run /dev/shm /var/log /etc/profile.d; do mount -t tmpfs -o mode=755 tmpfs $hidden; done
mkdir /run/{home,shared,packages,hub,wheels,sshd}
mount --bind "$DISK/home" /run/home
mount --bind "$DISK/../shared" /run/shared
mount --bind -o ro "$DISK/../wheels" /run/wheels
mount --bind -o ro "$PACKAGES" /run/packages
mount --bind -o ro "$HUB" /run/hub
for file in passwd hosts nsswitch.conf resolv.conf; do mount --bind "$DISK/etc/$file" /etc/$file; done
cp "$DISK"/etc/ssh* /run
mount --bind "$DISK/tmp" /tmp
/usr/sbin/sshd -f /run/sshd_config -E /tmp/sshd.log
sleep infinity & wait
"""
OFFLINE = {
    "PIP_NO_INDEX": "1",
    "PIP_FIND_LINKS": "/run/wheels",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_CACHE": "/run/hub",
    "AWS_EC2_METADATA_DISABLED": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
}


def ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True)


def make_key(file):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", file], check=True)


def make_network(folder):
    """Call under ISOLATED."""
    assert os.getpid() == 1 and not any(link.isup for link in psutil.net_if_stats().values())
    ip("link add name switch up type bridge")
    (folder / "shared").mkdir()
    make_key(folder / "key")


def seed_venv(folder):
    """A ~/venv that has the dependencies of this one, and not vsx_ray, since pip can download nothing."""
    venv.create(folder, symlinks=True)
    for package in PACKAGES.iterdir():
        if "vsx_ray" not in package.name and package.name != "__pycache__":
            (folder / PACKAGES.relative_to(sys.prefix) / package.name).symlink_to(
                f"/run/packages/{package.name}"
            )
    for name in ("pip", "ray", "mlflow"):
        body = (BIN / name).read_text().partition("\n")[2]
        (folder / "bin" / name).write_text(f"#!{HOME}/venv/bin/python\n{body}")
        (folder / "bin" / name).chmod(0o755)


class Machine:
    def __init__(self, folder, name, address, **environment):
        self.name, self.address, self.disk = name, address, folder / name
        self.home = self.disk / "home"
        self.environment = OFFLINE | environment
        self._write_disk(folder / "key.pub")
        places = {"NAME": name, "DISK": str(self.disk), "PACKAGES": str(PACKAGES), "HUB": HF_HUB_CACHE}
        boot = subprocess.Popen([*ISOLATED, "bash", "-ec", BOOT], env=places | {"PATH": PATH}, cwd="/")
        wait_for(lambda: (self.disk / "tmp" / "sshd.log").exists() or boot.poll() is not None)
        (self._init,) = psutil.Process(boot.pid).children()
        ip(f"link add name {name} up master switch type veth peer name eth0 netns {self._init.pid}")
        self.run(f"ip link set lo up && ip address add {address}/24 dev eth0 && ip link set eth0 up")

    def _write_disk(self, public_key):
        settings = " ".join(f"'{name}={value}'" for name, value in self.environment.items())
        files = {
            "etc/passwd": f"{USER}:*:0:0::{HOME}:/bin/bash\nsshd:*:102:65534::/run/sshd:/bin/false\n",
            # As Debian and Ubuntu write it: a machine's own name is a loopback address.
            "etc/hosts": f"127.0.0.1 localhost\n127.0.1.1 {self.name}\n",
            "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
            "etc/resolv.conf": "nameserver 127.0.0.1\n",
            "etc/sshd_config": f"HostKey /run/ssh_host_key\nPasswordAuthentication no\nSetEnv {settings}\n",
            "home/.ssh/authorized_keys": public_key.read_text(),
            "home/.bashrc": "",
        }
        for name, text in files.items():
            (self.disk / name).parent.mkdir(parents=True, exist_ok=True)
            (self.disk / name).write_text(text)
        (self.disk / "tmp").mkdir()
        make_key(self.disk / "etc" / "ssh_host_key")
        seed_venv(self.home / "venv")

    def give_key(self, name):
        shutil.copy(self.disk.parent / "key", self.home / ".ssh" / name)

    def start(self, command, **options):
        enter = ["nsenter", f"--target={self._init.pid}", "--net", "--mount", "--uts", "--pid"]
        environment = self.environment | {"HOME": HOME, "USER": USER, "PATH": f"{HOME}/venv/bin:{PATH}"}
        options = {"stdin": subprocess.DEVNULL, "text": True} | options
        return subprocess.Popen([*enter, "bash", "-c", f"cd && {command}"], env=environment, **options)

    def run(self, command):
        """Its output goes to ours."""
        assert self.start(command).wait() == 0, f"on {self.name}: {command}"

    def read(self, command):
        return self.start(command, stdout=subprocess.PIPE).communicate()[0]

    def programs(self):
        return self.read("ps -e -o comm=").split()
