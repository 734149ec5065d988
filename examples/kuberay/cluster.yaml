# For KubeRay 1.5 or later.
# First: kubectl create secret generic farm-token --from-literal=token="$(openssl rand -hex 32)"
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: farm
spec:
  headGroupSpec:
    rayStartParams:
      num-cpus: "0" # the driver runs here
    template:
      spec:
        containers:
          - name: head
            image: &image REGISTRY/farm:0.1.0
            env: &environment
              - {name: RAY_AUTH_MODE, value: token}
              - {name: RAY_AUTH_TOKEN, valueFrom: {secretKeyRef: {name: farm-token, key: token}}}
              - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
            resources:
              limits: {cpu: 2, memory: 4Gi}
  workerGroupSpecs:
    - groupName: x86
      replicas: 4
      minReplicas: 1
      maxReplicas: 4
      labels: {farm/arch: x86-64}
      rayStartParams: {}
      template:
        spec:
          nodeSelector: {kubernetes.io/arch: amd64}
          containers: &workers
            - name: worker
              image: *image
              env: *environment
              resources:
                limits: {cpu: 8, memory: 16Gi}
    - groupName: arm
      replicas: 1
      minReplicas: 1
      maxReplicas: 1
      labels: {farm/arch: arm-64}
      rayStartParams: {}
      template:
        spec:
          nodeSelector: {kubernetes.io/arch: arm64}
          containers: *workers
