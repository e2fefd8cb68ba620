"""A webhook that admits everything, as a floor: empty_webhook.py PORT PEM_FILE"""

import asyncio.sslproto
import gc
import ssl
import sys

import orjson
from aiohttp import web

from deletionguard.manager.main import TLS_BUFFER_BYTES


async def admit(request):
    response = {"uid": orjson.loads(await request.read())["request"]["uid"], "allowed": True}
    body = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    return web.Response(body=orjson.dumps(body), content_type="application/json")


gc.freeze()  # Both as in the operator.
asyncio.sslproto.SSLProtocol.max_size = TLS_BUFFER_BYTES
tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
tls.load_cert_chain(sys.argv[2])
app = web.Application()
app.router.add_post("/", admit)
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), ssl_context=tls, access_log=None)
