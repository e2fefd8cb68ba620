apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: deletionguard
  namespace: flux-system
spec:
  interval: 1h
  releaseName: deletionguard
  targetNamespace: deletionguard-system
  storageNamespace: deletionguard-system
  chart:
    spec:
      chart: charts/deletionguard
      sourceRef: {kind: GitRepository, name: deletionguard} # Your copy of this repository.
  install: {createNamespace: true}
  upgrade: {crds: CreateReplace} # Otherwise an upgrade leaves the old CRDs.
  values:
    image:
      repository: registry.example.com/you/deletionguard # Where you pushed the image.
    recycleBin: {enabled: true}
