# A search on a cluster that lasts as long as the job: kubectl apply --filename kuberay.yaml
# It needs the KubeRay operator, the image of the Dockerfile beside this file, and:
#   kubectl create secret generic ray-token --from-literal=token="$(openssl rand -hex 32)"
#   a PersistentVolumeClaim named taskpick-runs, which keeps the run folder for a retry to resume
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: taskpick
spec:
  entrypoint: >-
    taskpick run /opt/taskpick/experiments/ehr_rel.yaml
    resources.gpus=0.25 resources.autoscale=true resources.parallel=8
    --out /runs/ehr_rel
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      containers:
        - name: submitter
          image: &image taskpick:latest
          env: &token
            - {name: RAY_AUTH_MODE, value: token}
            - name: RAY_AUTH_TOKEN
              valueFrom: {secretKeyRef: {name: ray-token, key: token}}
  rayClusterSpec:
    headGroupSpec:
      # The head runs the driver and no trials.
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          securityContext: {fsGroup: 1000}
          containers:
            - name: head
              image: *image
              env: *token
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
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                env: *token
                resources:
                  limits: {cpu: "4", memory: 32Gi, nvidia.com/gpu: "1"}
