"""Reads from the manifests how Argo CD and DeletionGuard themselves are installed."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from deletionguard.audit import objects
from deletionguard.audit.objects import Item, dig, leaves, text
from deletionguard.cache.settings import ExemptNamespaces

_ARGO_VERSION = re.compile(r"(?:/argocd:|argoproj/argo-cd\b\S*?[/=])v([0-9]{1,4})\.([0-9]{1,4})\.[0-9]")
_READS_APPLICATION_OPTIONS = (3, 4)
_SET_POLICY = re.compile(
    r"applicationsetcontroller\.policy[=:] ?(sync|create-delete)|^--policy\b", re.MULTILINE
)
_EXEMPT_FLAG = "--exempt-namespaces="


def mark_obeyed(items: list[Item]) -> None:
    """Marks the Applications and ApplicationSets whose own settings are known to stop a deletion."""
    if not (apps := [item for item in items if item.kind in (objects.APPLICATION, objects.APPLICATION_SET)]):
        return
    settings = "\n".join(setting for item in items for setting in _argo_settings(item))
    versions = [(int(major), int(minor)) for major, minor in _ARGO_VERSION.findall(settings)]
    for app in apps if versions else ():
        is_set = app.kind == objects.APPLICATION_SET
        app.is_obeyed = (
            not _SET_POLICY.search(settings) if is_set else min(versions) >= _READS_APPLICATION_OPTIONS
        )


def _argo_settings(item: Item) -> Iterator[str]:
    for unseen in item.unseen:
        if unseen.release and unseen.release.name == "argo-cd":
            yield "/argocd:" + text(unseen.release.values, "global", "image", "tag")
            yield from objects.significant_lines(unseen.release.values)
        yield unseen.address
    if item.key.name == "argocd-cmd-params-cm":
        yield from objects.significant_lines(item.body)
    elif item.kind in objects.WORKLOADS and re.search("application(set)?-controller", item.key.name):
        yield from (text(value) for _, value in leaves(item.spec))


def exemptions(items: list[Item]) -> list[ExemptNamespaces]:
    """Reads `exemptNamespaces` from the operator's Deployment, or from the values of its release."""
    given = [dig(release.values, "exemptNamespaces") for item in items for release in item.unseen_releases]
    for item in (item for item in items if item.kind == ("apps", "Deployment")):
        flags = (
            word
            for main in objects.entries(item.spec, "template", "spec", "containers")
            for word in objects.words(main, "args")
        )
        with suppress(ValueError):
            given += [
                json.loads(flag.removeprefix(_EXEMPT_FLAG)) for flag in flags if flag.startswith(_EXEMPT_FLAG)
            ]
    found = []
    for settings in filter(None, given):
        with suppress(ValueError):  # The operator would not start with them.
            found.append(ExemptNamespaces.model_validate(settings))
    return found
