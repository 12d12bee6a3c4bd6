"""A registry on loopback with two small images, for the tests of containers. Prints its address.

Any name below pull/ is the usual image, and pull/other is the other. A request below hang/ is never answered.
"""

import gzip
import hashlib
import io
import json
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KIND = "application/vnd.docker"


def root_files():
    """Links into /usr, which the tests mount from the host, and two files that only the image has."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name in ["bin", "sbin", "lib", "lib64"]:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, f"usr/{name}"
            tar.addfile(link)
        for name, mode in [("etc", 0o755), ("tmp", 0o1777), ("usr", 0o755), ("root", 0o550)]:
            folder = tarfile.TarInfo(name)
            folder.type, folder.mode = tarfile.DIRTYPE, mode
            tar.addfile(folder)
        device = tarfile.TarInfo("image-device")
        device.type, device.mode, device.devmajor, device.devminor = tarfile.CHRTYPE, 0o666, 1, 5
        tar.addfile(device)
        text = b"in the image\n"
        marker = tarfile.TarInfo("image-marker")
        marker.size = len(text)
        tar.addfile(marker, io.BytesIO(text))
    return archive.getvalue()


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def describe(kind, data):
    return {"mediaType": f"{KIND}.{kind}", "size": len(data), "digest": digest(data)}


FILES = root_files()
LAYER = gzip.compress(FILES)
MANIFEST_KIND = f"{KIND}.distribution.manifest.v2+json"
BLOBS = {digest(LAYER): LAYER}


def add_image(settings):
    """Returns its manifest."""
    rootfs = {"type": "layers", "diff_ids": [digest(FILES)]}
    config = json.dumps(
        {"architecture": "amd64", "os": "linux", "config": settings, "rootfs": rootfs}
    ).encode()
    BLOBS[digest(config)] = config
    manifest = {
        "schemaVersion": 2,
        "mediaType": MANIFEST_KIND,
        "config": describe("container.image.v1+json", config),
        "layers": [describe("image.rootfs.diff.tar.gzip", LAYER)],
    }
    return json.dumps(manifest).encode()


USUAL = add_image({"Env": ["PATH=/image/bin:/usr/bin", "FROM_IMAGE=yes"], "Entrypoint": ["false"]})
OTHER = add_image({"Env": ["FROM_IMAGE=other", "NVIDIA_DRIVER_CAPABILITIES=compute"]})
UNKNOWN = b'{"errors": [{"code": "MANIFEST_UNKNOWN", "message": "manifest unknown"}]}'


class Registry(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path.startswith("/v2/hang/"):
            threading.Event().wait()
        elif self.path == "/v2/":
            self.answer(200, "application/json", b"{}")
        elif not self.path.startswith("/v2/pull/"):
            self.answer(404, "application/json", UNKNOWN)
        elif "/manifests/" in self.path:
            self.answer(
                200, MANIFEST_KIND, OTHER if self.path.startswith("/v2/pull/other/") else USUAL
            )
        else:
            self.answer(200, "application/octet-stream", BLOBS[self.path.rsplit("/", 1)[1]])

    do_HEAD = do_GET

    def handle(self):
        # Clients try TLS first, and must be told at once that this is none.
        if self.rfile.peek(1).startswith(b"\x16"):
            self.wfile.write(b"HTTP/1.0 400 Bad Request\r\n\r\n")
        else:
            super().handle()

    def answer(self, status, kind, body):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Docker-Content-Digest", digest(body))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), Registry)
print(f"127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
