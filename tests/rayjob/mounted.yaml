# A job whose code, settings and resources all come from the manifest. Its first try fails.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: mounted
spec:
  entrypoint: test -e "$SECOND_TRY" || exit 1; python /home/nobody-here/code/main.py
  backoffLimit: 1
  activeDeadlineSeconds: 600
  runtimeEnvYAML: |
    env_vars:
      STAGE: ${REGION}-job
      NOTES: /home/nobody-here/code/notes.txt
  rayClusterSpec:
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
        object-store-memory: "80000000"
      labels:
        ray.io/region: north
      template:
        spec:
          containers:
            - name: head
              envFrom:
                - configMapRef: {name: settings}
              env:
                - name: PASSWORD
                  valueFrom:
                    secretKeyRef: {name: login, key: password}
                - {name: PATH, value: /usr/local/cuda/bin}
                - {name: PYTHONPATH, value: /app}
              resources:
                limits: {memory: 1Gi}
              volumeMounts:
                - {name: code, mountPath: /home/nobody-here/code}
                - {name: login, mountPath: /etc/nobody-here.key, subPath: password}
          volumes:
            - name: code
              configMap: {name: code}
            - name: login
              secret: {secretName: login}
    workerGroupSpecs:
      - groupName: scorers
        replicas: 25
        resources: {ssd: "2"}
        labels: {disk: fast}
        template:
          spec:
            containers:
              - name: worker
                resources:
                  limits: {cpu: "8", memory: 1Gi, nvidia.com/gpu: 1}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
data:
  REGION: north
  STAGE: pod
---
apiVersion: v1
kind: Secret
metadata:
  name: login
stringData:
  password: open-$HOME-sesame
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: code
data:
  notes.txt: from the ConfigMap
  helper.py: |
    import os

    def look():
        with open("/etc/nobody-here.key") as key, open(os.environ["NOTES"]) as notes:
            return {
                "password": [key.read()[::-1], os.environ["PASSWORD"][::-1]],
                "notes": notes.read(),
                "stage": os.environ["STAGE"],
            }
  main.py: |
    import json
    import ray
    import helper
    import of_the_machine

    ray.init()
    task = ray.remote(resources={"ssd": 1})(lambda: helper.look())
    print("REPORT", json.dumps({
        "driver": helper.look(),
        "task": ray.get(task.remote()),
        "total": ray.cluster_resources(),
        "labels": ray.nodes()[0]["Labels"],
    }))
