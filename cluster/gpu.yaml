# An autoscaling GPU cluster on AWS. docs/cluster.md gives the steps, and what has been tested.
# Deploy cluster/aws-stack.yaml first. Then run `ray up cluster/gpu.yaml` from the project folder.

# ---- Fill in the lines marked FILL IN. ----
cluster_name: vsx # the stack's name, with which the two launch templates' names begin too

provider:
  type: aws
  region: us-east-1 # FILL IN: the region of the stack
  cache_stopped_nodes: false
  # Ray's default security group admits SSH, and traffic between the nodes, and nothing else.

initialization_commands:
  # FILL IN, outside a checkout: a git URL of the project, or a wheel in this folder.
  - echo 'export VSX_PACKAGE=.' > ~/vsx.env

# The stack's launch templates give each node its machine image and its role.
available_node_types:
  head:
    resources: {CPU: 0} # it schedules and tracks, and runs no model
    node_config:
      LaunchTemplate: {LaunchTemplateName: vsx-head, Version: $Latest}
      InstanceType: m7i.2xlarge
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 300, VolumeType: gp3}
  gpus:
    min_workers: 0
    max_workers: 4
    resources: {} # Ray asks AWS for the instance type's CPUs and GPUs
    node_config:
      LaunchTemplate: {LaunchTemplateName: vsx-worker, Version: $Latest}
      InstanceType: g6e.12xlarge # four L40S of 48 GB
      InstanceMarketOptions: {MarketType: spot} # delete this line for on-demand machines
      BlockDeviceMappings: *disk
max_workers: 4

# ---- Nothing below needs changing. ----
head_node_type: head
idle_timeout_minutes: 5
auth:
  ssh_user: ubuntu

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
  # The stack's bucket becomes every sweep's `output`.
  - |
    . ~/vsx.env && python - >> ~/vsx.env <<'END'
    import json, os, boto3
    cluster = json.load(open(os.environ["VSX_CLUSTER_FILE"]))
    stacks = boto3.client("cloudformation", cluster["provider"]["region"])
    (output,) = stacks.describe_stacks(StackName=cluster["cluster_name"])["Stacks"][0]["Outputs"]
    print(f"export VSX_OUTPUT={output['OutputValue']}")
    END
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
  - >-
    . ~/vsx.env && cd ~/vsx && ulimit -Sn hard && ray start --head --port=6379 --object-manager-port=8076
    --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config="$VSX_CLUSTER_FILE"

worker_start_ray_commands:
  - . ~/vsx.env && ray stop
  - . ~/vsx.env && cd ~/vsx && ulimit -Sn hard && ray start --address="$RAY_HEAD_IP:6379" --object-manager-port=8076
