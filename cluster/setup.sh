#!/usr/bin/env bash
# Installs vsx_ray into ~/venv on one node. gpu.yaml and on-prem.yaml both run it, after writing ~/vsx.env.
set -eo pipefail

fail() {
  echo "vsx: on $(hostname), $*" >&2
  exit 1
}

has_tools() {
  # Triton compiles a launcher for its kernels on first use, against Python's headers.
  command -v gcc >/dev/null && "$python" -c '
import ensurepip, os, sys, sysconfig
sys.exit(not os.path.exists(sysconfig.get_path("include") + "/Python.h"))' 2>/dev/null
}

install_tools() {
  local packages=(build-essential python3.14-dev python3.14-venv)
  # Nobody can answer a password prompt on a worker.
  sudo -n apt-get --version >/dev/null || fail "install these packages first: ${packages[*]}"
  # A new cloud machine updates itself for some minutes, holding locks that `apt-get update` never waits for.
  for _ in {1..60}; do
    sudo -n apt-get update -q &&
      sudo -n env DEBIAN_FRONTEND=noninteractive apt-get install -qy "${packages[@]}" && return
    echo "vsx: apt-get failed, and will be tried again in 10 seconds."
    sleep 10
  done
  fail "apt-get could not install ${packages[*]}."
}

# Machines that share a home folder take turns.
exec 9>~/.vsx-setup.lock
flock 9

echo '. ~/vsx/cluster/env.sh' >>~/vsx.env
# Ray's own commands, such as `ray down`, find `ray` through ~/.bashrc.
grep -qs vsx.env ~/.bashrc || echo '. ~/vsx.env' >>~/.bashrc

python=$(command -v ~/venv/bin/python || command -v python3.14) ||
  fail "there is no python3.14. Install it, or make ~/venv with it."
"$python" -c 'import sys; sys.exit(sys.version_info[:2] != (3, 14))' ||
  fail "$python is not Python 3.14. Make ~/venv again, with the same release of 3.14 on every machine."
has_tools || install_tools
test -x ~/venv/bin/pip || "$python" -m venv ~/venv

. ~/vsx.env
cd ~/vsx
pip install --progress-bar=off --constraint pins.txt "$VSX_PACKAGE" boto3 | sed '/^Requirement already/d'
