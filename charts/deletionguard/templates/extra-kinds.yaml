{{- with .Values.extraKinds }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: deletionguard-extra-kinds
  labels:
    deletionguard.io/aggregate-to-operator: "true"
rules:
  {{- range . }}
  - apiGroups: {{ toJson .apiGroups }}
    resources: {{ toJson .resources }}
    verbs: [get, list, watch{{ if not .readOnly }}, patch{{ end }}]
  {{- end }}
{{- end }}
