# Crossplane destroys the cloud database as soon as its claim is Terminating, so no finalizer can
# save it. These gates run before the claim turns Terminating, and the DELETE is refused until they pass.
# The operator needs the kind, in the chart's values:
#   extraKinds: [{apiGroups: [database.example.org], resources: [postgresqlinstances]}]
apiVersion: deletionguard.io/v1alpha1
kind: DeletionGuard
metadata:
  name: cloud-databases
spec:
  targets:
    - {apiVersion: database.example.org/v1alpha1, kind: PostgreSQLInstance, selector: {}}
  gates:
    - name: sign-off
      approval: {groups: [dba]}
    - name: final-dump
      timeout: 1h
      job:
        template:
          spec:
            containers:
              - name: dump
                image: postgres:17
                command: [sh, -c, 'pg_dump --dbname "$DELETIONGUARD_TARGET_NAME" --file "/dumps/$DELETIONGUARD_TARGET_UID.sql"']
                envFrom:
                  - secretRef: {name: database-admin} # PGHOST, PGUSER and PGPASSWORD.
                volumeMounts:
                  - {name: dumps, mountPath: /dumps}
            volumes:
              - name: dumps
                persistentVolumeClaim: {claimName: dumps}
