# Stops the uninstall while a guard other than the recycle bin exists, or a deletion is held.
# Otherwise it removes what the operator made,
# apart from saved data.
apiVersion: batch/v1
kind: Job
metadata:
  name: deletionguard-uninstall
  namespace: {{ quote .Release.Namespace }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    {{- /* Flux's helm-controller panics at this annotation, and then never finishes the uninstall. */}}
    {{- if not (.Capabilities.APIVersions.Has "helm.toolkit.fluxcd.io/v2") }}
    helm.sh/hook-output-log-policy: hook-failed,hook-succeeded
    {{- end }}
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 900
  template:
    metadata:
      labels:
        app.kubernetes.io/name: deletionguard
        app.kubernetes.io/component: uninstall
      {{- include "deletionguard.podMetadata" . | nindent 6 }}
    spec:
      {{- include "deletionguard.pod" . | nindent 6 }}
      {{- /* Anti-affinity to the operator's pods could leave this one no node. */}}
      {{- with (.Values.affinity).nodeAffinity }}
      affinity: {nodeAffinity: {{ toJson . }} }
      {{- end }}
      restartPolicy: Never
      containers:
        - name: uninstall
          {{- include "deletionguard.container" . | nindent 10 }}
          command: [deletionguard, uninstall]
          args: [{{ printf "--namespace=%s" .Release.Namespace | quote }}]
