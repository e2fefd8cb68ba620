# `helm uninstall` of an operator cannot take its CRDs, and with them every instance, while any exists.
# To count instances, the operator needs their kinds, in the chart's values:
#   extraKinds: [{apiGroups: [cert-manager.io], resources: [certificates, issuers]}]
apiVersion: deletionguard.io/v1alpha1
kind: ClusterDeletionGuard
metadata:
  name: cert-manager-crds
spec:
  targets:
    - apiVersion: apiextensions.k8s.io/v1
      kind: CustomResourceDefinition
      selector:
        matchLabels: {app.kubernetes.io/name: cert-manager}
  gates:
    - name: no-instances
      unused: {}
