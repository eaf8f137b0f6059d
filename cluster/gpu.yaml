# An autoscaling GPU cluster on AWS. docs/cluster.md gives the steps, and what has not been tried.
# Run `ray up cluster/gpu.yaml` from the project folder.

# ---- Fill in the four lines marked FILL IN. ----
cluster_name: vsx

provider:
  type: aws
  region: us-east-1 # FILL IN
  cache_stopped_nodes: false
  # Ray's default security group admits SSH, and traffic between the nodes, and nothing else.

initialization_commands:
  # FILL IN: a bucket of yours in that region. It becomes every sweep's `output`.
  - echo 'export VSX_OUTPUT=s3://FILL-IN/vsx-runs' > ~/vsx.env
  # FILL IN, outside a checkout: a git URL of the project, or a wheel in this folder.
  - echo 'export VSX_PACKAGE=.' >> ~/vsx.env
  - "! grep FILL-IN ~/vsx.env || { echo 'Name your bucket in cluster/gpu.yaml.'; exit 1; }"

available_node_types:
  head:
    resources: {CPU: 0} # it schedules and tracks, and runs no model
    node_config:
      # FILL IN: an Ubuntu 24.04 image with an NVIDIA driver for CUDA 13, such as the Deep Learning Base AMI.
      ImageId: &image ami-FILL-IN
      InstanceType: m7i.2xlarge
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 300, VolumeType: gp3}
  gpus:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 48, GPU: 4}
    node_config:
      ImageId: *image
      InstanceType: g6e.12xlarge # four L40S of 48 GB
      InstanceMarketOptions: {MarketType: spot} # delete this line for on-demand machines
      BlockDeviceMappings: *disk
      # `ray up` makes this profile for the head. Workers need its access to S3 too.
      IamInstanceProfile: {Name: ray-autoscaler-v1}

# ---- Nothing below needs changing. ----
head_node_type: head
max_workers: 4
idle_timeout_minutes: 5
auth:
  ssh_user: ubuntu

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
