apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: uploads
  namespace: prod
  labels:
    app: shop
  annotations:
    argocd.argoproj.io/sync-options: Prune=false
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 50Gi
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: postgres
  namespace: prod
  labels:
    app: shop
spec:
  replicas: 2
  serviceName: postgres
  selector:
    matchLabels:
      app: postgres
  persistentVolumeClaimRetentionPolicy:
    whenDeleted: Delete
  template:
    metadata:
      labels:
        app: postgres
    spec:
      containers:
        - name: postgres
          image: postgres:17
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 100Gi
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: invoices
  namespace: prod
  labels:
    app: shop
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 5Gi
---
apiVersion: deletionguard.io/v1alpha1
kind: DeletionGuard
metadata:
  name: invoices
  namespace: prod
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
spec:
  targets:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      name: invoices
  gates:
    - name: final-snapshot
      snapshot: {}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: alerts
  namespace: prod
data:
  summary: "{{ $labels.instance }} ist überlastet"
