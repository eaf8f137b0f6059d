# Machines of your own, reached over SSH. docs/cluster.md gives the steps, and what has not been tried.
# Each needs Python 3.11 or later and, if it has GPUs, an NVIDIA driver for CUDA 13.

# ---- Fill in the five lines marked FILL IN. ----
cluster_name: vsx

provider:
  type: local
  head_ip: FILL-IN # FILL IN
  worker_ips: [FILL-IN-1, FILL-IN-2] # FILL IN

auth:
  ssh_user: FILL-IN # FILL IN

initialization_commands:
  # FILL IN: a folder that every machine mounts, or an s3:// URI. It becomes every sweep's `output`.
  - echo 'export VSX_OUTPUT=/mnt/FILL-IN/vsx-runs' > ~/vsx.env
  # FILL IN, outside a checkout: a git URL of the project, or a wheel in this folder.
  - echo 'export VSX_PACKAGE=.' >> ~/vsx.env
  - "! grep FILL-IN ~/vsx.env || { echo 'Name your shared storage in cluster/on-prem.yaml.'; exit 1; }"

# ---- Nothing below needs changing. ----
file_mounts:
  ~/vsx: .
  ~/.ray/auth_token: ~/.ray/auth_token # made by `ray get-auth-token --generate`
rsync_exclude: ["**/.git", "**/.git/**", "**/.venv", "**/.venv/**"]
rsync_filter: []

setup_commands:
  - echo 'export PATH=$HOME/venv/bin:$PATH RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 MLFLOW_DISABLE_TELEMETRY=true' >> ~/vsx.env
  - grep -q vsx.env ~/.bashrc || echo '. ~/vsx.env' >> ~/.bashrc
  - python3 -c 'import ensurepip' || (sudo apt-get update -q && sudo apt-get install -qy python3-venv)
  - test -x ~/venv/bin/pip || python3 -m venv ~/venv
  - . ~/vsx.env && cd ~/vsx && pip install --quiet --constraint pins.txt "$VSX_PACKAGE" boto3

head_setup_commands:
  # Only a sweep's driver writes to MLflow, and drivers run on the head, so the server stays on loopback.
  - echo 'export MLFLOW_TRACKING_URI=http://127.0.0.1:5000' >> ~/vsx.env
worker_setup_commands: []

head_start_ray_commands:
  - >-
    . ~/vsx.env && (curl --silent --fail http://127.0.0.1:5000/health ||
    MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false setsid --fork mlflow server --host 127.0.0.1 --port 5000 --workers 1
    --backend-store-uri "sqlite:///$HOME/mlflow.db" --artifacts-destination "$VSX_OUTPUT/mlflow"
    > ~/mlflow.log 2>&1 < /dev/null)
  - . ~/vsx.env && ray stop
  # Jobs start where the head was started, so they need no --working-dir.
  - >-
    . ~/vsx.env && cd ~/vsx && ulimit -Sn hard && ray start --head --port=6379 --object-manager-port=8076
    --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config="$HOME/ray_bootstrap_config.yaml"

worker_start_ray_commands:
  - . ~/vsx.env && ray stop
  - . ~/vsx.env && cd ~/vsx && ulimit -Sn hard && ray start --address="$RAY_HEAD_IP:6379" --object-manager-port=8076
