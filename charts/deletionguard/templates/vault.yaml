{{- if eq .Release.Namespace "deletionguard-vault" }}
{{- fail "deletionguard-vault is for saved data: install into another namespace, such as deletionguard-system" }}
{{- end }}
apiVersion: v1
kind: Namespace
metadata:
  name: deletionguard-vault
  labels:
    pod-security.kubernetes.io/enforce: restricted
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
