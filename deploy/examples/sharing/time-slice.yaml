# One share of a 310P chip. The pods on a chip compete for its cores and memory.
# npud runs with -shareDevCount=2, or up to 100.
apiVersion: v1
kind: Pod
metadata:
  name: time-slice
spec:
  containers:
    - name: main
      image: registry.example.com/ascend/cann:latest
      command: [sh, -c, 'echo "$ASCEND_VISIBLE_DEVICES"; ls /dev/davinci*; exec sleep 86400']
      resources:
        limits:
          huawei.com/Ascend310P: 1
  terminationGracePeriodSeconds: 1
