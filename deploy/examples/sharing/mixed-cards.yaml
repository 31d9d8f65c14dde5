# A whole Atlas 300I Pro, on a node that also has 300V or 300V Pro cards.
# npud runs with -use310PMixedInsert. The other two are Ascend310P-V and Ascend310P-VPro.
apiVersion: v1
kind: Pod
metadata:
  name: mixed-cards
spec:
  containers:
    - name: main
      image: registry.example.com/ascend/cann:latest
      command: [sh, -c, 'echo "$ASCEND_VISIBLE_DEVICES"; ls /dev/davinci*; exec sleep 86400']
      resources:
        limits:
          huawei.com/Ascend310P-IPro: 1
  terminationGracePeriodSeconds: 1
