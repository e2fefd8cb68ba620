# Guards the StatefulSet "postgres" and every claim that it makes or mounts.
# A prune takes a little longer, and `git revert` brings the data back.
apiVersion: deletionguard.io/v1alpha1
kind: DeletionGuard
metadata:
  name: postgres
  annotations:
    argocd.argoproj.io/sync-wave: "-1" # Applied before its targets, and removed after them.
spec:
  targets:
    - {apiVersion: apps/v1, kind: StatefulSet, name: postgres}
  gates:
    - name: final-snapshot
      snapshot: {} # The default VolumeSnapshotClass of the volume's driver.
  restoreOnRecreate: true
