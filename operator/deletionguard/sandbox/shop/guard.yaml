apiVersion: deletionguard.io/v1alpha1
kind: DeletionGuard
metadata: {name: databases}
spec:
  targets:
    - {apiVersion: apps/v1, kind: StatefulSet, selector: {}}   # and with them, their claims
  gates:
    - name: final-snapshot
      snapshot: {volumeSnapshotClassName: csi-snapclass, keepVolumeFor: 0s}
  restoreOnRecreate: true
