"""What the plugin's tests share."""

import contextlib
import json
import signal
import subprocess
import tempfile

from deletionguard.api import names
from tests.support import build, wait_for

RETAIN = {"name": "keep", "retainVolume": {}}
SNAPSHOT_ONLY = {"name": "final-snapshot", "snapshot": {"keepVolumeFor": "0s"}}
APPROVAL = {"name": "second-person", "approval": {}}
EVERY_TENANT_ROLE = ("admin", "deletionguard-approver", "deletionguard-overrider")


def as_json(user, *arguments):
    return json.loads(user.cli(*arguments, "-o", "json").stdout)


def fails(user, code, *arguments):
    """Returns stderr."""
    done = user.cli(*arguments, check=False)
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done.stderr


def delete_all(kube, *claims):
    for claim in claims:
        kube.delete(claim)
    for claim in claims:
        kube.gone(claim)
        kube.record(claim, "Deleted")


def only_a_snapshot_remains(kube, ns, name="data", **options):
    """A deleted claim whose volume is really gone, and the bytes that it had."""
    claim, data = kube.filled_claim(ns, name, **options)
    handle = kube.handle(claim)
    kube.protect(ns, claim, name=f"guard-{name}", gates=[SNAPSHOT_ONLY])
    delete_all(kube, claim)
    wait_for(lambda: handle not in kube.sandbox.stored_volumes())
    return claim, data


def let_the_operator_guard(kube, crd):
    spec = crd["spec"]
    rule = {"apiGroups": [spec["group"]], "resources": [spec["names"]["plural"]]}
    role = build.manifest("rbac.authorization.k8s.io/v1", "ClusterRole", None, build.unique("extra"))
    role["metadata"]["labels"] = {names.AGGREGATE_LABEL: "true"}
    kube.create({**role, "rules": [{**rule, "verbs": ["get", "list", "watch", "patch"]}]})
    operator = kube.sandbox.operator_account
    wait_for(lambda: operator.run(operator.client.can("patch", kube.resource(build.instance(crd, None)))))


class Running:
    def __init__(self, process, output):
        self.process, self._output = process, output

    @property
    def output(self):
        with open(self._output.name) as file:
            return file.read()

    def says(self, text):
        def said():
            assert text in self.output, self.output
            return True

        wait_for(said)

    def ends(self):
        return self.process.wait(60)

    def interrupt(self, number=signal.SIGINT):
        self.process.send_signal(number)
        return self.ends()


@contextlib.contextmanager
def running(user, *arguments):
    """A command in the background."""
    with tempfile.NamedTemporaryFile() as output:
        process = subprocess.Popen(
            ["deletionguard", *arguments],
            env=user.sandbox.environment(user.kubeconfig),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        try:
            yield Running(process, output)
        finally:
            process.kill()
            process.wait()
