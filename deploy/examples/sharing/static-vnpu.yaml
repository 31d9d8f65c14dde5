# One vNPU of 2 AI cores, which an administrator has cut from a 310P with the template vir02.
# npud needs no flag for it. A container can take one vNPU.
apiVersion: v1
kind: Pod
metadata:
  name: static-vnpu
spec:
  containers:
    - name: main
      image: registry.example.com/ascend/cann:latest
      command: [sh, -c, 'echo "$ASCEND_VISIBLE_DEVICES"; ls /dev/davinci*; exec sleep 86400']
      resources:
        limits:
          huawei.com/Ascend310P-2c: 1
  terminationGracePeriodSeconds: 1
