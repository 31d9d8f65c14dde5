{{- if and .Values.nodeInfo (not .Values.rehearsal.enabled) }}
{{- /*
MindCluster's own components live in mindx-dl, so no uninstall may ever take it along. It is rendered
only when a live cluster is seen to lack it, and `helm template` sees no cluster.
*/}}
{{- if and (lookup "v1" "Namespace" "" "kube-system") (not (lookup "v1" "Namespace" "" "mindx-dl")) (ne .Release.Namespace "mindx-dl") }}
apiVersion: v1
kind: Namespace
metadata:
  name: mindx-dl
  annotations:
    helm.sh/resource-policy: keep
---
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "npud.fullname" . }}
  namespace: mindx-dl
rules:
  # mindx-dl-nodeinfo-<node> exists only while the node has an alarm.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update, delete]
---
{{ include "npud.binding" (list . "Role" "mindx-dl") }}
{{- end }}
