"""The demo: a bad merge, a broken snapshot class, and the revert.

Every command shown is really run, and every claim that the text makes is checked first.
"""

import base64
import hashlib
import secrets
import shutil
import textwrap
from collections.abc import Callable
from pathlib import Path

import yaml

from deletionguard.api import names
from deletionguard.api.resources import Obj
from deletionguard.sandbox import SandboxError
from deletionguard.sandbox.cluster import Sandbox, wait
from deletionguard.sandbox.layout import SNAPSHOT_CLASS, SNAPSHOT_SUFFIX

_MANIFESTS = Path(__file__).parent / "shop"
_CLASSES = Path(__file__).parent / "storage" / "classes.yaml"
_FILE = "table.txt"
_PATIENCE = 60


class Demo:
    def __init__(self, sandbox: Sandbox, say: Callable[..., None]) -> None:
        """`say` prints one line, in the style that may follow it."""
        self._sandbox, self._say = sandbox, say
        self._repository = sandbox.directory / "repository"

    def run(self) -> None:
        self._deploy()
        password = self._password()
        saved = self._prune()
        self._break_snapshots()
        self._revert(saved, password)

    def _deploy(self) -> None:
        self._heading("1. Two databases, each in its namespace, and a guard")
        self._say("A directory plays the Git repository, and `kubectl apply --prune` the sync. The guard:")
        shutil.copytree(_MANIFESTS, self._repository)
        self._add_orders()
        self._output((self._repository / "guard.yaml").read_text())
        self._sync()
        for name in ("orders", "invoices"):
            self._await_database(name)
        wait(lambda: self._guard().get("protected") == 4, "the guard to hold four objects", _PATIENCE)
        self._show("kubectl", "get", "clusterdeletionguards")
        self._say("The orders database has taken a made-up password, and written to its volume:")
        self._show("kubectl", "logs", "orders-0", "-n", "orders")

    def _add_orders(self) -> str:
        """Returns the password that it has made up."""
        password = f"pw-{secrets.token_hex(8)}"
        manifests = (_MANIFESTS / "orders.yaml").read_text().replace("MADE_UP", password)
        (self._repository / "orders.yaml").write_text(manifests)
        return password

    def _prune(self) -> bytes:
        self._heading("2. A bad merge drops orders.yaml, namespace and all")
        table = self._table("orders")
        before = table.read_bytes()
        (self._repository / "orders.yaml").unlink()
        self._sync()
        wait(lambda: not self._sandbox.read("namespace", "orders"), "the namespace to go", _PATIENCE)
        wait(lambda: not table.exists(), "the volume to be erased", _PATIENCE)
        self._say("The claim was held until its pod had stopped and its snapshot was ready:")
        self._show("kubectl", "deletionguard", "history", "-n", "orders")
        saved = (self._sandbox.volumes / f"{self._final_snapshot()}{SNAPSHOT_SUFFIX}" / _FILE).read_bytes()
        self._say("The volume has been erased. This is what the snapshot holds:")
        self._output(saved.decode())
        _require(saved == before + b"clean shutdown\n", "the snapshot lacks some of the data")
        self._say(f"Saved, down to the line written at shutdown ({_digest(saved)}).", "good")
        return saved

    def _break_snapshots(self) -> None:
        self._heading("3. Someone breaks snapshots")
        before = self._table("invoices").read_bytes()
        self._show("kubectl", "delete", "volumesnapshotclass", SNAPSHOT_CLASS)
        self._await_degraded("True")
        self._show("kubectl", "get", "clusterdeletionguards")
        delete = ("kubectl", "delete", "pvc", "invoices", "-n", "invoices", "--wait=false")
        refused = not self._show(*delete, check=False)
        _require(refused, "the deletion was not refused")
        _require(self._table("invoices").read_bytes() == before, "the invoices have changed")
        self._say(f"Refused, and the invoices are intact ({_digest(before)}).", "good")
        classes = [each for each in yaml.safe_load_all(_CLASSES.read_text()) if "deletionPolicy" in each]
        self._sandbox.execute("kubectl", "apply", "-f", "-", stdin=yaml.safe_dump_all(classes))
        self._await_degraded("False")
        self._say("With the class put back, the guard recovers by itself.")

    def _revert(self, saved: bytes, password: str) -> None:
        self._heading("4. The merge is reverted")
        self._say("The manifest now has a new made-up password, which the data would not accept.")
        _require(self._add_orders() != password, "the new password is the old one")
        self._sync()
        self._await_database("orders")
        self._show("kubectl", "logs", "orders-0", "-n", "orders")
        _require(self._table("orders").read_bytes() == saved, "the orders did not come back")
        _require(self._password() == password, "the password did not come back")
        self._say(f"The orders are back, byte for byte ({_digest(saved)}), with their password.", "good")

    def _heading(self, text: str) -> None:
        self._say("")
        self._say(text, "bold")

    def _command(self, text: str) -> None:
        self._say(f"  $ {text}", "bold")

    def _output(self, text: str) -> None:
        for line in textwrap.indent(text.rstrip(), "    ").splitlines():
            self._say(line)

    def _sync(self) -> None:
        prune = ("--prune", "--selector=team=shop", "--prune-allowlist=core/v1/Namespace")
        apply = ("kubectl", "apply", "-f", str(self._repository), *prune)
        self._command("kubectl apply -f repository --prune ...")
        lines = self._sandbox.execute(*apply).stdout.splitlines()
        self._output("\n".join(line for line in lines if not line.endswith(("unchanged", "configured"))))

    def _show(self, *command: str, check: bool = True) -> bool:
        self._command(" ".join(command))
        done = self._sandbox.execute(*command, check=check)
        self._output(done.stdout + done.stderr)
        return done.returncode == 0

    def _guard(self) -> Obj:
        status: Obj = self._sandbox.read("clusterdeletionguard", "databases").get("status", {})
        return status

    def _await_degraded(self, status: str) -> None:
        condition = f"--for=condition=Degraded={status}"
        self._sandbox.execute(
            "kubectl", "wait", "clusterdeletionguard/databases", condition, f"--timeout={_PATIENCE}s"
        )

    def _await_database(self, name: str) -> None:
        logs = ("kubectl", "logs", f"{name}-0", "-n", name)
        wait(lambda: self._sandbox.execute(*logs, check=False).stdout, f"{name}-0 to start", _PATIENCE)

    def _password(self) -> str:
        secret = self._sandbox.read("secret", "login", "-n", "orders")
        return base64.b64decode(secret["data"]["PASSWORD"]).decode()

    def _table(self, claim: str) -> Path:
        volume = self._sandbox.read("pv", self._sandbox.read("pvc", claim, "-n", claim)["spec"]["volumeName"])
        return self._sandbox.volumes / str(volume["spec"]["csi"]["volumeHandle"]) / _FILE

    def _final_snapshot(self) -> str:
        records = self._sandbox.read("deletionrecords", "-n", names.VAULT).get("items", ())
        snapshots = [each for record in records for each in record["status"].get("snapshots", ())]
        handles = [each["handle"] for each in snapshots if each["final"] and each["state"] == "Ready"]
        _require(len(handles) == 1, f"the records name {len(handles)} final snapshots")
        return str(handles[0])


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise SandboxError(f"the demo went wrong: {otherwise}")


def _digest(data: bytes) -> str:
    return f"sha256 {hashlib.sha256(data).hexdigest()[:12]}"
