# The environment of every node that gpu.yaml or on-prem.yaml starts. ~/vsx.env reads this file.
export PATH=$HOME/venv/bin:$PATH
export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI=
# `ray start` reports even an opt-out. This is the discard port.
export RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/

# torch's own CUDA libraries come first. The Deep Learning AMI puts another cuDNN on this path,
# and torch would load parts of both.
for vsx_libraries in "$HOME"/venv/lib/python*/site-packages/nvidia/*/lib; do
  export LD_LIBRARY_PATH=$vsx_libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
done
unset vsx_libraries
