# A vNPU of 4 AI cores on a 310P, made for this pod and destroyed when it ends.
# npud runs with -presetVirtualDevice=false. On A2 and A3, ask for 5 or 10 cores, or 6 or 12.
apiVersion: v1
kind: Pod
metadata:
  name: dynamic-vnpu
  labels:
    # Optional: 4 AI CPUs (vir04) in place of 3 (vir04_3c).
    vnpu-level: high
spec:
  containers:
    - name: main
      image: registry.example.com/ascend/cann:latest
      command: [sh, -c, 'echo "$ASCEND_VISIBLE_DEVICES"; ls /dev/davinci*; exec sleep 86400']
      resources:
        limits:
          huawei.com/npu-core: 4
  terminationGracePeriodSeconds: 1
