"""Times `deletionguard plan` from start to exit: python benchmarks/plan.py [MANIFESTS ...]

Each side has that many manifests, as a chart renders them. One application in ten is removed, and half of
those are guarded, so the run counts only if it reports exactly those losses.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PER_APPLICATION = 5
ROUNDS = 3
APPLICATION = """\
---
# Source: shop/templates/claim.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
{metadata}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi
---
# Source: shop/templates/statefulset.yaml
apiVersion: apps/v1
kind: StatefulSet
metadata:
{metadata}
spec:
  replicas: 2
  serviceName: {name}
  selector:
    matchLabels:
      app.kubernetes.io/instance: {name}
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: {name}
    spec:
      containers:
        - name: main
          image: example.com/shop:1.2.3
          args: ["--listen", ":8080", "--data", "/data"]
          env:
            - {{name: LOG_LEVEL, value: info}}
            - {{name: NAME, value: {name}}}
          ports:
            - containerPort: 8080
          resources:
            requests: {{cpu: 100m, memory: 128Mi}}
          volumeMounts:
            - {{name: data, mountPath: /data}}
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: {name}
  volumeClaimTemplates:
    - metadata:
        name: cache
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 1Gi
---
# Source: shop/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
{metadata}
spec:
  selector:
    app.kubernetes.io/instance: {name}
  ports:
    - port: 80
      targetPort: 8080
---
# Source: shop/templates/settings.yaml
apiVersion: v1
kind: ConfigMap
metadata:
{metadata}
data:
  settings.ini: |
    [server]
    workers = 4
    name = {name}
---
# Source: shop/templates/guard.yaml
apiVersion: deletionguard.io/v1alpha1
kind: DeletionGuard
metadata:
{metadata}
spec:
  mode: {mode}
  targets:
    - apiVersion: apps/v1
      kind: StatefulSet
      selector:
        matchLabels:
          app.kubernetes.io/name: shop
          app.kubernetes.io/instance: {name}
  gates:
    - name: final-snapshot
      snapshot: {{}}
"""
METADATA = """\
  name: {name}
  namespace: team-{team}
  labels:
    app.kubernetes.io/name: shop
    app.kubernetes.io/instance: {name}
    app.kubernetes.io/managed-by: Helm"""


def application(number: int) -> str:
    name = f"shop-{number}"
    metadata = METADATA.format(name=name, team=number % 7)
    return APPLICATION.format(name=name, metadata=metadata, mode="Warn" if number % 20 == 0 else "Enforce")


def run(old: Path, new: Path, losses: int) -> tuple[float, float, int]:
    """Seconds on the clock and on the CPU, and peak memory in MiB."""
    command = [sys.executable, "-m", "deletionguard", "plan", str(old), str(new), "-o", "json"]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        printed = process.stdout.read()
        _, _, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    result = json.loads(printed)
    if result["unguarded"] != losses or result["unchecked"]:
        sys.exit(f"expected {losses} losses, got {result['unguarded']}; unchecked: {result['unchecked']}")
    return (
        seconds,
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss // (2**20 if sys.platform == "darwin" else 2**10),
    )


def measure(manifests: int, folder: Path) -> None:
    count = manifests // PER_APPLICATION
    old, new = folder / "old.yaml", folder / "new.yaml"
    old.write_text("".join(map(application, range(count))))
    new.write_text("".join(application(number if number % 10 else count + number) for number in range(count)))
    runs = sorted(run(old, new, len(range(0, count, 20))) for _ in range(ROUNDS))
    seconds, cpu, memory = runs[ROUNDS // 2]
    spread = f"{runs[0][0]:.2f} to {runs[-1][0]:.2f}; CPU {cpu:.2f}"
    size = old.stat().st_size / 2**20
    print(
        f"{manifests:>7} manifests a side ({size:.1f} MiB): median {seconds:.2f} s ({spread}), {memory} MiB"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for each in map(int, sys.argv[1:] or ["5000", "50000"]):
            measure(each, Path(scratch))
