# MindIE Service 2.x on two chips of an A2 server. Set the image and the model's directory.
#
# npud gives the container its device nodes, the driver's libraries, npu-smi and /etc/hccn.conf.
# Do not make it privileged: it would then see every chip, and its use of them would block resets.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mindie
spec:
  selector:
    matchLabels: {app: mindie}
  # A second pod would need two more chips.
  strategy: {type: Recreate}
  template:
    metadata:
      labels: {app: mindie}
    spec:
      containers:
        - name: mindie
          image: registry.example.com/ascend/mindie:2.0.RC1-800I-A2-py311-openeuler24.03-lts
          command: [bash, -c]
          args:
            - |
              for part in ascend-toolkit nnal/atb atb-models mindie; do
                source /usr/local/Ascend/$part/set_env.sh
              done
              set -e
              cd /usr/local/Ascend/mindie/latest/mindie-service
              python3 - <<'END'
              import json, os
              chips = len(os.environ["ASCEND_VISIBLE_DEVICES"].split(","))
              with open("conf/config.json") as file:
                  config = json.load(file)
              address = os.environ["MIES_CONTAINER_IP"]
              config["ServerConfig"].update(
                  ipAddress=address, managementIpAddress=address, port=1025, managementPort=1026, httpsEnabled=False
              )
              # Inside a container, the chips are numbered from 0, whichever they are on the host.
              config["BackendConfig"]["npuDeviceIds"] = [list(range(chips))]
              model = config["BackendConfig"]["ModelDeployConfig"]["ModelConfig"][0]
              model.update(modelName="model", modelWeightPath="/model", worldSize=chips)
              with open("conf/config.json", "w") as file:
                  json.dump(config, file, indent=2)
              END
              exec bin/mindieservice_daemon
          env:
            - {name: MIES_CONTAINER_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: http, containerPort: 1025}
            - {name: management, containerPort: 1026}
          resources:
            limits:
              huawei.com/Ascend910: 2
          startupProbe:
            httpGet: {path: /v2/health/ready, port: management}
            periodSeconds: 10
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: management}
            timeoutSeconds: 10
          # A server that hangs on a faulty chip must exit. npud then resets the chip, if no other pod
          # works in its domain, and this same pod starts again.
          livenessProbe:
            httpGet: {path: /v2/health/live, port: management}
            timeoutSeconds: 10
            failureThreshold: 6
          volumeMounts:
            - {name: model, mountPath: /model, readOnly: true}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        # MindIE refuses a model whose config.json others may read or write: chmod 640 it.
        - {name: model, hostPath: {path: /data/models/Qwen2.5-7B-Instruct, type: Directory}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}
---
apiVersion: v1
kind: Service
metadata:
  name: mindie
spec:
  selector: {app: mindie}
  ports:
    - {name: http, port: 1025, targetPort: http}
