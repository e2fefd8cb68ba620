apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: deletionguard-crds
  namespace: argocd
  annotations:
    argocd.argoproj.io/sync-wave: "-20"
spec:
  project: default
  source:
    repoURL: https://git.example.com/you/deletionguard.git # Your copy of this repository.
    targetRevision: main
    path: charts/deletionguard-crds
  destination:
    server: https://kubernetes.default.svc
  syncPolicy:
    automated: {prune: true, selfHeal: true}
