# A manifest as it is written for Kubernetes.
apiVersion: v1
kind: ConfigMap
metadata:
  name: nightly-code
data:
  score.py: print("scored")
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: nightly
  namespace: research
  labels:
    team: ranking
spec:
  submissionMode: K8sJobMode
  entrypoint: python score.py --title "Café night"
  jobId: nightly-1
  metadata:
    day: 2024-03-01
  entrypointNumCpus: 0.5
  entrypointResources: "{\"ssd\": 1}"
  runtimeEnvYAML: |
    env_vars:
      SINCE: 2024-01-01
      ON: gpu
  backoffLimit: 2
  activeDeadlineSeconds: 600
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 30
  rayClusterSpec:
    rayVersion: "2.61.0"
    headGroupSpec:
      rayStartParams:
        block: "true"
        dashboard-host: 0.0.0.0
        metrics-export-port: "8080"
        node-ip-address: $POD_IP
        num-cpus: "0"
        num-gpus: 1
        no-monitor: "true"
        resources: '"{\"ssd\": 2}"'
      template: &pod
        spec:
          containers:
            - name: ray
              image: example/ray
    workerGroupSpecs:
      - groupName: scorers
        replicas: 3
        template: *pod
---
