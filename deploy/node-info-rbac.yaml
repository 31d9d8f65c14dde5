# Lets npud publish BMC alarms in the namespace mindx-dl. If there is none yet:
#
#   kubectl create namespace mindx-dl
#
# The namespace is not in this file, or `kubectl delete -f` would take MindCluster along with it.
# deploy/render.sh writes this file from the chart.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: npud
  namespace: mindx-dl
rules:
  # mindx-dl-nodeinfo-<node> exists only while the node has an alarm.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: npud
  namespace: mindx-dl
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: npud
subjects:
  - kind: ServiceAccount
    name: npud
    namespace: kube-system
