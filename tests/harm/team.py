"""A team's namespace with ordinary applications in it, and what is healthy there."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from deletionguard.api.resources import CLAIM, DEPLOYMENT, POD, SECRET, STATEFUL_SET
from deletionguard.kube.client import ApiError
from tests.support import Kube, build, unique
from tests.support.custody import patience

_RELEASE = "{{ .Release.Name }}"
_HOOK = "helm.sh/hook"


class CommandFailed(Exception):
    """The team has seen an error, so it knows that the step was not carried out."""


@dataclass
class Team:
    kube: Kube
    ns: str
    directory: Path
    claim_spec: dict = field(default_factory=dict)  # For `build.claim`.
    container: dict = field(default_factory=dict)  # The stand-in node needs no image and no command.
    good_revision: dict = field(default_factory=dict)  # To roll back to, by Helm's major version.

    # Manifests

    def _claim(self, name, **meta):
        return build.claim(None, name, **self.claim_spec, **meta)

    def _deployment(self, name, claim):
        made = build.deployment(None, name, claims=[claim], container=self.container)
        made["spec"]["strategy"] = {"type": "Recreate"}
        made["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 1
        return made

    def database(self, when_scaled="Delete", when_deleted="Delete"):
        policy = {"whenScaled": when_scaled, "whenDeleted": when_deleted}
        made = build.statefulset(
            self.ns,
            replicas=2,
            volumeClaimTemplates=[self._claim("data")],
            persistentVolumeClaimRetentionPolicy=policy,
        )
        made["spec"]["template"]["spec"]["containers"][0] |= self.container
        made["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 1
        return made

    def web(self):
        return self._claim("files"), self._deployment("web", "files")

    def worker(self):
        """A pod with a generic ephemeral volume."""
        volume = {"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": self._claim("tmp")["spec"]}}}
        container = self.container | {"volumeMounts": [{"name": "tmp", "mountPath": build.MOUNT}]}
        return build.pod(
            self.ns, "worker", container=container, volumes=[volume], terminationGracePeriodSeconds=1
        )

    def chart(self):
        """With `stateless` it has no claim. With `hook` it has one more, which each upgrade replaces.

        With `keep`, an uninstall leaves the claim. With `debug`, the Deployment has one more field.
        """
        chart = self.directory / self.ns
        hook = {"annotations": {_HOOK: "pre-install,pre-upgrade"}}
        stateful = self._deployment(_RELEASE, f"{_RELEASE}-data")
        stateless = json.loads(json.dumps(stateful))
        stateless["spec"]["template"]["spec"]["volumes"] = [{"name": f"{_RELEASE}-data", "emptyDir": {}}]
        claim = self._claim(f"{_RELEASE}-data", labels={"version": "v{{ .Release.Revision }}"})
        kept = claim | {"metadata": claim["metadata"] | {"annotations": {"helm.sh/resource-policy": "keep"}}}
        debug = stateful | {"metadata": stateful["metadata"] | {"labels": {"debug": "on"}}}
        templates = {
            "true": [build.config_map(None, f"{_RELEASE}-migration", **hook)],
            "not (or .Values.stateless .Values.keep)": [claim],
            ".Values.keep": [kept],
            "not (or .Values.stateless .Values.debug)": [stateful],
            ".Values.debug": [debug],
            ".Values.stateless": [stateless],
            ".Values.hook": [self._claim(f"{_RELEASE}-hook", **hook)],
        }
        (chart / "templates").mkdir(parents=True, exist_ok=True)
        (chart / "Chart.yaml").write_text(json.dumps({"apiVersion": "v2", "name": "app", "version": "1.0.0"}))
        for index, (condition, manifests) in enumerate(templates.items()):
            text = "{{ if " + condition + " }}\n" + yaml.safe_dump_all(manifests) + "{{ end }}\n"
            (chart / "templates" / f"{index}.yaml").write_text(text)
        return chart

    # Commands

    def _run(self, program, *arguments, **options):
        ended = self.kube.execute(program, *arguments, "-n", self.ns, check=False, **options)
        if ended.returncode:
            raise CommandFailed(ended.stderr)

    def apply(self, *manifests):
        self._run("kubectl", "apply", "-f", "-", stdin=yaml.safe_dump_all(manifests))

    def helm(self, major, verb, *arguments):
        chart = [self.chart(), "--reset-values", "--install"] if verb == "upgrade" else []
        self._run(
            {3: "helm3", 4: "helm"}[major],
            verb,
            f"helm{major}",
            *chart,
            *arguments,
            f"--timeout={patience()}",
        )

    def delete(self, kind, name):
        try:
            self.kube.delete(kind, self.ns, name)
        except ApiError as error:
            raise CommandFailed(error.message) from error

    def scale(self, replicas):
        self.kube.patch(STATEFUL_SET, self.ns, "db", {"spec": {"replicas": replicas}})

    def restart(self, kind, name):
        template = {"metadata": {"annotations": {"restarted": unique("at")}}}
        self.kube.patch(kind, self.ns, name, {"spec": {"template": template}})

    def evict(self, pod):
        eviction = build.manifest("policy/v1", "Eviction", self.ns, pod)
        self.kube.run(self.kube.client.request("POST", POD.path(self.ns, pod, "eviction"), eviction))

    # What it sees

    def release(self, major):
        """Returns the revision and the status of the release's last entry in Helm's history."""
        stored = self.kube.list(SECRET, self.ns, labels=f"owner=helm,name=helm{major}")
        entries = (each["metadata"]["labels"] for each in stored)
        return max(((int(each["version"]), each["status"]) for each in entries), default=(0, None))

    def health(self):
        """Says of each thing that the team asked for whether it works."""
        found = {}
        for kind in (STATEFUL_SET, DEPLOYMENT):
            for workload in self.kube.list(kind, self.ns):
                found[f"{kind.kind}/{workload['metadata']['name']}"] = _is_rolled_out(workload)
        if pod := self.kube.get(POD, self.ns, "worker"):
            found["Pod/worker"] = pod["status"].get("phase") == "Running" and not _is_terminating(pod)
        for claim in self.kube.list(CLAIM, self.ns):
            if _HOOK in claim["metadata"].get("annotations", ()):
                is_usable = claim["status"]["phase"] == "Bound" and not _is_terminating(claim)
                found[f"Claim/{claim['metadata']['name']}"] = is_usable
        for major in (3, 4):
            if status := self.release(major)[1]:
                found[f"Release/helm{major}"] = status == "deployed"
        return found

    def leftovers(self, *kinds):
        """Names the objects that are Terminating, or that the garbage collector has yet to delete."""
        every = {
            kind: self.kube.list(kind, self.ns)
            for kind in (POD, CLAIM, STATEFUL_SET, DEPLOYMENT, "replicaset")
        }
        live = {each["metadata"]["uid"] for found in every.values() for each in found}
        return [
            f"{each['kind']}/{each['metadata']['name']}"
            for kind in kinds or every
            for each in every[kind]
            if _is_terminating(each)
            or any(it["uid"] not in live for it in each["metadata"].get("ownerReferences", ()))
        ]

    def pods(self):
        return len([pod for pod in self.kube.list(POD, self.ns) if pod["spec"].get("nodeName")])


def _is_terminating(obj):
    return "deletionTimestamp" in obj["metadata"]


def _is_rolled_out(workload):
    status, wanted = workload.get("status", {}), workload["spec"]["replicas"]
    counts = {status.get(key, 0) for key in ("replicas", "readyReplicas", "updatedReplicas")}
    is_current = status.get("observedGeneration") == workload["metadata"]["generation"]
    return is_current and counts == {wanted} and not _is_terminating(workload)
