# vLLM-Ascend on two chips of an A2 server. Set the image and the model's directory.
#
# npud gives the container its device nodes, the driver's libraries, npu-smi and /etc/hccn.conf.
# Do not make it privileged: it would then see every chip, and its use of them would block resets.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm
spec:
  selector:
    matchLabels: {app: vllm}
  # A second pod would need two more chips.
  strategy: {type: Recreate}
  template:
    metadata:
      labels: {app: vllm}
    spec:
      containers:
        - name: vllm
          image: registry.example.com/ascend/vllm-ascend:latest
          # As args, so that the image's entry point still sets up CANN's environment.
          args: [vllm, serve, /model, --served-model-name=model, --tensor-parallel-size=2, --port=8000]
          ports:
            - {name: http, containerPort: 8000}
          resources:
            limits:
              huawei.com/Ascend910: 2
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: /health, port: http}
          # A server that hangs on a faulty chip must exit. npud then resets the chip, if no other pod
          # works in its domain, and this same pod starts again.
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          volumeMounts:
            - {name: model, mountPath: /model, readOnly: true}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: model, hostPath: {path: /data/models/Qwen2.5-7B-Instruct, type: Directory}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}
---
apiVersion: v1
kind: Service
metadata:
  name: vllm
spec:
  selector: {app: vllm}
  ports:
    - {name: http, port: 8000, targetPort: http}
