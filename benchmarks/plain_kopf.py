"""The obvious operator, as a baseline: a delete handler makes Kopf put its finalizer on each object."""

import kopf


@kopf.on.login()
def login(**arguments):
    return kopf.login_with_kubeconfig(**arguments)


@kopf.on.startup()
def configure(settings, **_):
    settings.posting.enabled = False


@kopf.on.delete("v1", "configmaps", labels={"bench": kopf.PRESENT})
async def deleted(**_):
    pass
