# A search on a cluster that lasts as long as the job: kubectl apply --filename kuberay.yaml
# It needs:
#   the KubeRay operator, 1.6 or later, which makes the cluster's token and gives it to every pod
#   the image of the Dockerfile beside this file, pushed to a registry and named below
#   a PersistentVolumeClaim named taskpick-runs, which keeps the run folder for a retry to resume
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: taskpick
spec:
  # With autoscale, the search waits for GPU pods that are still starting.
  entrypoint: >-
    taskpick run /opt/taskpick/experiments/ehr_rel.yaml
    resources.gpus=0.25 resources.autoscale=true resources.parallel=8
    --out /runs/ehr_rel
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    # The version in the image. The operator refuses token authentication without it.
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    headGroupSpec:
      # The head runs the driver and no trials.
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          securityContext: {fsGroup: 1000}
          containers:
            - name: head
              image: &image registry.example.org/taskpick:0.1.0
              resources:
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts:
                - {name: runs, mountPath: /runs}
          volumes:
            - name: runs
              persistentVolumeClaim: {claimName: taskpick-runs}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                resources:
                  limits: {cpu: "4", memory: 32Gi, nvidia.com/gpu: "1"}
