# Machines of your own, reached over SSH. docs/cluster.md gives the steps, and what has been tested.
# Each needs Python 3.14 and, if it has GPUs, an NVIDIA driver for CUDA 13.
# Run `ray up cluster/on-prem.yaml` from the project folder.

# ---- Fill in the lines marked FILL IN. ----
cluster_name: vsx

provider:
  type: local
  head_ip: FILL-IN-HEAD # FILL IN
  worker_ips: [FILL-IN-1, FILL-IN-2] # FILL IN

auth:
  ssh_user: FILL-IN-USER # FILL IN
  # A key without a passphrase that every machine accepts. The head gets a copy, with which it starts the workers.
  ssh_private_key: ~/.ssh/vsx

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
  - bash ~/vsx/cluster/setup.sh

head_setup_commands:
  # Only a sweep's driver writes to MLflow, and drivers run on the head, so the server stays on loopback.
  - echo 'export MLFLOW_TRACKING_URI=http://127.0.0.1:5000' >> ~/vsx.env
  # A sweep reads from this file which workers to expect.
  - echo 'export VSX_CLUSTER_FILE=$HOME/ray_bootstrap_config.yaml' >> ~/vsx.env
worker_setup_commands: []

head_start_ray_commands:
  - >-
    . ~/vsx.env && (curl --silent --fail --noproxy '*' http://127.0.0.1:5000/health ||
    MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false setsid --fork mlflow server --host 127.0.0.1 --port 5000 --workers 1
    --backend-store-uri "sqlite:///$HOME/mlflow.db" --artifacts-destination "$VSX_OUTPUT/mlflow"
    > ~/mlflow.log 2>&1 < /dev/null)
  # A job that is submitted at once must find MLflow.
  - >-
    curl --silent --fail --noproxy '*' --retry 90 --retry-delay 2 --retry-connrefused http://127.0.0.1:5000/health ||
    { tail ~/mlflow.log; echo 'MLflow did not start on port 5000.'; exit 1; }
  - . ~/vsx.env && ray stop
  # Jobs start where the head was started, so they need no --working-dir.
  # Ray and Gloo may use the address of the machine's own name, which Debian and Ubuntu put on loopback.
  # Autoscaler v2 counts an on-prem head as a worker, and keeps losing it. v1 starts every machine.
  # A head that has workers and no GPU offers no CPU, so that no model runs on it while they install.
  - >-
    . ~/vsx.env && cd ~/vsx && ulimit -Sn hard &&
    address=$(python -c 'import json, socket, sys;
    print(socket.gethostbyname(json.load(sys.stdin)["provider"]["head_ip"]))' < "$VSX_CLUSTER_FILE") &&
    GLOO_SOCKET_IFNAME=$(ip -oneline address show to "$address" | cut -d ' ' -f 2) RAY_enable_autoscaler_v2=0
    ray start --head --node-ip-address="$address" --port=6379 --object-manager-port=8076
    --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config="$VSX_CLUSTER_FILE"
    $(nvidia-smi -L > /dev/null 2>&1 || grep -qF '"worker_ips": []' "$VSX_CLUSTER_FILE" || echo --num-cpus=0)

worker_start_ray_commands:
  - . ~/vsx.env && ray stop
  - >-
    . ~/vsx.env && cd ~/vsx && ulimit -Sn hard &&
    GLOO_SOCKET_IFNAME=$(ip route get "$RAY_HEAD_IP" | grep -oP ' dev \K\S+')
    ray start --address="$RAY_HEAD_IP:6379" --object-manager-port=8076
