# One sweep on Kubernetes, with KubeRay 1.6 or later: `kubectl apply -f cluster/rayjob.yaml`.
# docs/cluster.md gives the steps, and what has been tested. Fill in the lines marked FILL IN.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: vsx-table6
spec:
  entrypoint: python -m vsx_ray.sweep sweeps/table6.yaml
  shutdownAfterJobFinishes: true
  backoffLimit: 3 # a second run continues where the first stopped
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2}
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: ray
              # FILL IN: your build of cluster/Dockerfile.
              image: &image registry.example.com/vsx-ray:0.3.0
              env:
                # FILL IN: a bucket that the pods can write to.
                - {name: VSX_OUTPUT, value: "s3://FILL-IN/vsx-runs"}
                # FILL IN: an MLflow server that outlives the job.
                - {name: MLFLOW_TRACKING_URI, value: "http://mlflow.mlflow.svc:5000"}
                # maxReplicas times a worker's GPUs, below. A sweep cannot read that from the autoscaler.
                - {name: VSX_MAX_GPUS, value: "16"}
              resources:
                requests: {cpu: "4", memory: 24Gi}
                limits: {memory: 24Gi}
    workerGroupSpecs:
      - groupName: gpus
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            # Most clusters keep other pods off their GPU nodes with this taint.
            tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
            containers:
              - name: ray
                image: *image
                resources:
                  limits: {cpu: "16", memory: 128Gi, nvidia.com/gpu: "4"}
