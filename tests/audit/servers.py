"""A web server on loopback, which can be a chart repository and an OCI registry."""

import contextlib
import functools
import hashlib
import http.server
import json
import ssl
import threading

from deletionguard.sandbox import credentials
from tests.audit.helpers import write

MANIFEST = "application/vnd.oci.image.manifest.v1+json"


class Handler(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        self.server.requests.append(self.path)
        if not self.server.refuses(self.path):
            return super().send_head()
        self.send_response(401)
        self.send_header("WWW-Authenticate", 'Basic realm="charts"')
        self.send_header("Content-Length", "0")
        self.end_headers()
        return None

    def guess_type(self, path):
        return MANIFEST if "/manifests/" in path else super().guess_type(path)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def served(folder, *, tls=False):
    """Serves the folder, and lists what was asked of it. With TLS, its authority is the folder's ca.crt."""
    folder.mkdir()
    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            credentials.create_keys(folder)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(folder / "server.crt", folder / "server.key")
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.folder, server.requests, server.refuses = folder, [], lambda _: False
        server.url = f"{'oci' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def push(folder, name, version, archive):
    """Lays out a chart's archive as the registry's API serves it."""

    def stored(kind, media_type, data):
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        write(folder, {f"v2/{name}/{kind}/{digest}": data})
        return {"mediaType": media_type, "digest": digest, "size": len(data)}

    described = json.dumps({"apiVersion": "v2", "name": name, "version": version}).encode()
    config = stored("blobs", "application/vnd.cncf.helm.config.v1+json", described)
    layer = stored("blobs", "application/vnd.cncf.helm.chart.content.v1.tar+gzip", archive)
    manifest = json.dumps({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": [layer]})
    stored("manifests", MANIFEST, manifest.encode())
    write(folder, {f"v2/{name}/manifests/{version}": manifest})
