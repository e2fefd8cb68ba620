"""Times `deletionguard plan` from start to exit: python benchmarks/plan.py [repository] [MANIFESTS ...]

`repository` compares `plan --base` on 200 applications with rendering them once by the same tools.
A number gives each side that many manifests, as a chart renders them. Either way some applications are
removed, and a run counts only if it reports exactly those losses.

python benchmarks/plan.py history CLONE [LAST [COUNT]] plans each of the COUNT commits up to LAST against its
parent, and prints each failure and the counts. It checks the commits out, so give it a clone of its own.
python benchmarks/plan.py bump CLONE COMMIT gives the CPU time for that commit, and for a full render.
"""

import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from typer.testing import CliRunner

from deletionguard.cli.main import app
from deletionguard.sandbox import binaries

PER_APPLICATION = 5
ROUNDS = 3
APPLICATIONS = 200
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


ARGO_APPLICATION = """\
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {{name: shop-{number}, namespace: argocd, finalizers: [resources-finalizer.argocd.argoproj.io]}}
spec:
  source: {{repoURL: "https://git.example.com/ops.git", path: apps/shop-{number}}}
  destination: {{name: in-cluster, namespace: shop-{number}}}
"""


def write_repository(folder: Path) -> list[list[str]]:
    """Half are charts and half kustomizations. Returns the commands that render them."""
    files = {
        "root.yaml": ARGO_APPLICATION.format(number="root").replace("apps/shop-root", "argocd"),
    }
    commands = []
    for number in range(APPLICATIONS):
        home = f"apps/shop-{number}"
        files[f"argocd/shop-{number}.yaml"] = ARGO_APPLICATION.format(number=number)
        if number % 2:
            files[f"{home}/kustomization.yaml"] = "resources: [all.yaml]\ncommonAnnotations: {team: shop}\n"
            files[f"{home}/all.yaml"] = application(number)
            commands.append(["kubectl", "kustomize", home])
        else:
            files[f"{home}/Chart.yaml"] = "apiVersion: v2\nname: shop\nversion: 1.0.0\n"
            files[f"{home}/values.yaml"] = "tag: 1.2.3\n"
            files[f"{home}/templates/all.yaml"] = application(number).replace("1.2.3", "{{ .Values.tag }}")
            commands.append(["helm", "template", f"shop-{number}", home])
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(contents)
    author = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com"]
    for command in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message=all"]):
        git(str(folder), *author, *command)
    return commands


def timed(work) -> tuple[float, float]:
    """Seconds on the clock, and on the CPU in every process that it started."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    work()
    seconds, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    return seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def measure_repository(folder: Path) -> None:
    commands = write_repository(folder)
    (folder / "argocd/shop-0.yaml").unlink()  # Its guard only warns.
    for number in (2, 4, 6, 8, 10):
        (folder / f"apps/shop-{number}/values.yaml").write_text("tag: 1.2.4\n")
    (tools := folder / ".git/tools").mkdir()
    for name, program in {**binaries.programs(), "git": shutil.which("git")}.items():
        (tools / name).symlink_to(program)
    options = {"cwd": folder, "env": os.environ | {"PATH": str(tools)}, "stdout": subprocess.PIPE}

    def render() -> None:
        with ThreadPoolExecutor(os.cpu_count()) as pool:  # As many at once as `plan` runs.
            list(pool.map(lambda command: subprocess.run(command, check=True, **options), commands))

    def plan() -> None:
        command = [sys.executable, "-m", "deletionguard", "plan", "--base", "HEAD", "-o", "json"]
        with tempfile.TemporaryDirectory() as options["env"]["XDG_CACHE_HOME"]:  # Nothing is cached.
            result = json.loads(subprocess.run(command, check=False, **options).stdout)
        if result["unguarded"] != 1 or result["unchecked"] or "unseen" in result:
            sys.exit(f"expected one loss and nothing unseen, got {result}")

    rounds = [(timed(render), timed(plan)) for _ in range(ROUNDS)]
    for index, clock in enumerate(("clock", "CPU")):
        rendering, planning = ([pair[side][index] for pair in rounds] for side in (0, 1))
        ratios = [ours / theirs for ours, theirs in zip(planning, rendering, strict=True)]
        print(f"{APPLICATIONS} applications, seconds ({clock}): rendering {spread(rendering)},", end=" ")
        print(f"plan {spread(planning)}, ratio {spread(ratios)}")


def git(clone: str, *arguments: str) -> str:
    return subprocess.run(["git", *arguments], cwd=clone, check=True, capture_output=True, text=True).stdout


def ours(clone: str, *arguments: str, **environment: str) -> subprocess.CompletedProcess[str]:
    command, env = [sys.executable, "-P", "-m", "deletionguard", *arguments], os.environ | environment
    return subprocess.run(command, cwd=clone, env=env, check=False, capture_output=True, text=True)


def replay_history(clone: str, last: str = "origin/HEAD", count: str = "50") -> None:
    exits: Counter[int] = Counter()
    log = git(clone, "log", "--first-parent", "--reverse", f"-{count}", "--format=%h %s", last)
    for line in log.splitlines():
        git(clone, "checkout", "--quiet", "--force", line.split()[0])
        done = CliRunner().invoke(app, ["plan", "--base", "HEAD~1", "--path", clone], catch_exceptions=False)
        exits[int(done.exit_code)] += 1
        print(f"== exit {done.exit_code:d}: {line}", flush=True)
        if done.exit_code or "deletes nothing" not in done.output:
            print(done.output, flush=True)
    print("Commits by exit code:", dict(sorted(exits.items())))


def measure_bump(clone: str, commit: str) -> None:
    git(clone, "checkout", "--quiet", "--force", commit)
    plan, audit = ("plan", "--base", "HEAD~1"), ("audit", "-f", ".")
    seconds: dict[str, list[float]] = {"plan, empty cache": [], "plan again": [], "full render by audit": []}

    def cpu(arguments: tuple[str, ...], cache: str) -> float:
        return timed(lambda: ours(clone, *arguments, XDG_CACHE_HOME=cache).check_returncode())[1]

    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as another:
            runs = cpu(plan, cache), cpu(plan, cache), cpu(audit, another)
        for values, value in zip(seconds.values(), runs, strict=True):
            values.append(value)
    print("Seconds of CPU:", "; ".join(f"{name} {spread(values)}" for name, values in seconds.items()))


if __name__ == "__main__":
    if on_clone := {"history": replay_history, "bump": measure_bump}.get("".join(sys.argv[1:2])):
        sys.exit(on_clone(*sys.argv[2:]))
    for wanted in sys.argv[1:] or ["repository", "5000", "50000"]:
        with tempfile.TemporaryDirectory() as scratch:
            if wanted == "repository":
                measure_repository(Path(scratch))
            else:
                measure(int(wanted), Path(scratch))
