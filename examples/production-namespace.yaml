# A namespace labelled environment=production goes only after two approvals and a day's wait.
# Each claim in one is snapshotted before it goes, however it is deleted.
apiVersion: deletionguard.io/v1alpha1
kind: ClusterDeletionGuard
metadata:
  name: production
spec:
  namespaceSelector:
    matchLabels: {environment: production}
  targets:
    - {apiVersion: v1, kind: Namespace, selector: {}}
    - {apiVersion: v1, kind: PersistentVolumeClaim, selector: {}}
  gates:
    - name: two-people
      when: target.kind == 'Namespace'
      approval: {count: 2, groups: [platform]}
    - name: cooling-off
      when: target.kind == 'Namespace'
      delay: {duration: 24h}
    - name: final-snapshot
      snapshot: {}
