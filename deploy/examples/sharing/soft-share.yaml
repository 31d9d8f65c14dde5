# 25% of one chip's AI cores and 8 GB of its memory. The image must have the vendor's vCANN-RT.
# npud runs with -volcanoType=true -shareDevCount=100 -softShareDevConfigDir=/var/lib/npud-soft-share.
# Volcano chooses the chip, and adds the annotations huawei.com/Ascend910 and predicate-time.
apiVersion: v1
kind: Pod
metadata:
  name: soft-share
  # Volcano places the pod by the labels, and npud takes the quota from the annotations.
  labels:
    huawei.com/scheduler.softShareDev.aicoreQuota: "25"
    huawei.com/scheduler.softShareDev.hbmQuota: "8192"
    huawei.com/scheduler.softShareDev.policy: fixed-share
  annotations:
    huawei.com/schedule_policy: chip1-softShareDev
    huawei.com/scheduler.softShareDev.aicoreQuota: "25"
    huawei.com/scheduler.softShareDev.hbmQuota: "8192"
    huawei.com/scheduler.softShareDev.policy: fixed-share
spec:
  schedulerName: volcano
  containers:
    - name: main
      image: registry.example.com/ascend/cann:latest
      command: [sh, -c, 'echo "$ASCEND_VISIBLE_DEVICES"; ls /dev/davinci*; exec sleep 86400']
      resources:
        limits:
          huawei.com/Ascend910: 25
  terminationGracePeriodSeconds: 1
