# For KubeRay 1.5 or later. Workers start when jobs wait for their processor, and stop after five idle minutes.
# First: kubectl create secret generic farm-token --from-literal=token="$(openssl rand -hex 32)"
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: farm
spec:
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2 # the first does not know labels
    idleTimeoutSeconds: 300
    env: &environment
      - {name: RAY_AUTH_MODE, value: token}
      - {name: RAY_AUTH_TOKEN, valueFrom: {secretKeyRef: {name: farm-token, key: token}}}
      - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
      - {name: RAY_USAGE_STATS_REPORT_URL, value: ""}
  headGroupSpec:
    rayStartParams:
      num-cpus: "0" # the driver runs here
    template:
      spec:
        restartPolicy: Never
        nodeSelector: {kubernetes.io/arch: amd64} # the target `host` means the driver's processor
        containers:
          - name: head
            image: &image REGISTRY/farm:0.1.0
            env: *environment
            resources:
              limits: {cpu: "4", memory: 8Gi}
  workerGroupSpecs:
    - groupName: x86
      replicas: 0
      minReplicas: 0
      maxReplicas: 16
      labels: {farm/arch: x86-64}
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          nodeSelector: {kubernetes.io/arch: amd64}
          containers: &workers
            - name: worker
              image: *image
              env: *environment
              resources:
                limits: {cpu: "8", memory: 16Gi}
    - groupName: arm
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      labels: {farm/arch: arm-64}
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          nodeSelector: {kubernetes.io/arch: arm64}
          tolerations: # GKE taints its ARM machines
            - {key: kubernetes.io/arch, operator: Equal, value: arm64, effect: NoSchedule}
          containers: *workers
