apiVersion: deletionguard.io/v1alpha1
kind: DeletionGuard
metadata:
  name: db
  annotations:
    # Below its targets' wave. In the same wave, a refused prune would keep a mended guard from being applied.
    argocd.argoproj.io/sync-wave: "-1"
spec:
  targets:
    - {apiVersion: apps/v1, kind: StatefulSet, name: db}
    - {apiVersion: v1, kind: PersistentVolumeClaim, name: data}
  gates:
    - name: final-snapshot
      snapshot: {volumeSnapshotClassName: csi-snapclass}
  restoreOnRecreate: true # `git revert` brings the data back with the manifests.
