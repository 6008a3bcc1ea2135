"""The hospital's other systems, each on a free loopback port: Orthanc, an OpenID provider and plain HTTP servers."""

import json
import os
import subprocess
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import httpx
import jwt
import psutil
import standardwebhooks
from cryptography.hazmat.primitives.asymmetric import rsa
from filelock import FileLock

from tests.support.servers import free_port, listens, wait_until


class _Process:
    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self._process.kill()
        self._process.wait()

    def _launch(self, command, **options):
        self._process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
        wait_until(lambda: listens(self.port) or self._process.poll() is not None, what=command[0])
        assert self._process.poll() is None
        sockets = psutil.Process(self._process.pid).net_connections()
        if (addresses := {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}) != {"127.0.0.1"}:
            self.stop()
            raise AssertionError(f"{command[0]} listens on {addresses}")


class Orthanc(_Process):
    AUTH = ("parfocal", "the PACS password")

    def __init__(self, folder):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/dicom-web"
        self.connection = {
            "url": self.url,
            "credentials": {"kind": "basic", "username": self.AUTH[0], "password": self.AUTH[1]},
        }
        self._configuration = folder / "orthanc.json"
        configuration = {
            "StorageDirectory": str(folder),
            "HttpPort": self.port,
            "HttpThreadsCount": 4,
            "RemoteAccessAllowed": False,
            "DicomServerEnabled": False,
            "AuthenticationEnabled": True,
            "RegisteredUsers": dict([self.AUTH]),
            "SyncStorageArea": False,
            "Plugins": ["/usr/share/orthanc/plugins/libOrthancDicomWeb.so"],
        }
        self._configuration.write_text(json.dumps(configuration))
        self._loopback = folder / "loopback.so"
        source = Path(__file__).with_name("loopback.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", self._loopback, source], check=True)

    def start(self):
        self._launch(["/usr/sbin/Orthanc", self._configuration], env={"LD_PRELOAD": str(self._loopback)})

    def store(self, datasets):
        """By STOW-RS, as a scanner would."""
        from dicomweb_client import DICOMwebClient
        from dicomweb_client.session_utils import create_session_from_user_pass

        with create_session_from_user_pass(*self.AUTH) as session:
            DICOMwebClient(self.url, session).store_instances(datasets)

    def rest(self):
        return httpx.Client(base_url=f"http://127.0.0.1:{self.port}", auth=self.AUTH, timeout=600)

    def empty(self):
        with self.rest() as client:
            for patient in client.get("/patients").json():
                client.delete(f"/patients/{patient}").raise_for_status()


class IdentityProvider(_Process):
    """The npm package oidc-provider. Tests hold its key too, to sign the tokens that it would never issue."""

    GROUPS = {
        "pathologist": ["staff", "pathology"],
        "chief": ["pathology", "it"],
        "cook": ["staff"],
        "lis": ["systems"],
    }
    _FOLDER = Path(__file__).with_name("provider")

    def __init__(self, *origins):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._redirect_uris = [f"{origin}/sign-in/callback" for origin in origins]
        self.settings = {
            "oidc_issuer": self.url,
            "oidc_client_id": "parfocal",
            "oidc_client_secret": "browser secret",
            "oidc_audience": "urn:parfocal",
            "oidc_roles": json.dumps({"pathology": "viewer", "systems": "integration", "it": "admin"}),
        }

    def start(self):
        """With a new key each time."""
        with FileLock(self._FOLDER / "node_modules.lock"):
            if not (self._FOLDER / "node_modules/oidc-provider").exists():
                subprocess.run(["npm", "ci"], cwd=self._FOLDER, check=True, capture_output=True)
        self.key, self.key_id = rsa.generate_private_key(65537, 2048), os.urandom(4).hex()
        jwk = jwt.algorithms.RSAAlgorithm.to_jwk(self.key, as_dict=True) | {"kid": self.key_id}
        del jwk["key_ops"]
        given = {"jwks": {"keys": [jwk]}, "redirect_uris": self._redirect_uris, "groups": self.GROUPS}
        environment = {**os.environ, "PROVIDER": json.dumps(given)}
        self._launch(["node", "provider.js", str(self.port)], cwd=self._FOLDER, env=environment)

    def issue(self, client_id="lis", **form):
        form = {"grant_type": "client_credentials", **form}
        reply = httpx.post(f"{self.url}/token", data=form, auth=(client_id, "service secret"))
        return reply.raise_for_status().json()["access_token"]

    def sign(self, key=None, algorithm="RS256", **changes):
        claims = {"iss": self.url, "aud": "urn:parfocal", "sub": "lis", "exp": time.time() + 60, "groups": ["systems"]}
        claims = {name: value for name, value in (claims | changes).items() if value is not None}
        return jwt.encode(claims, None if algorithm == "none" else key or self.key, algorithm, {"kid": self.key_id})


@contextmanager
def http_server(answer, port=0, protocol="HTTP/1.0"):
    """Yields its address. `answer(request, body)` returns a status, headers and a body."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = protocol

        def respond(self):
            status, headers, body = answer(self, self.rfile.read(int(self.headers.get("Content-Length", 0))))
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = respond

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Receiver:
    """Keeps the webhook events that the standardwebhooks library verifies."""

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/events"
        self.secret, self.events, self.attempts = None, [], []
        self.status_for = lambda event: 204

    def listening(self):
        return http_server(self._answer, self.port)

    def of_type(self, type):
        return [event for event in self.events if event["type"] == type]

    def _answer(self, request, body):
        event = standardwebhooks.Webhook(self.secret).verify(body, dict(request.headers))
        event["id"] = request.headers["webhook-id"]
        self.attempts.append(event["id"])
        if (status := self.status_for(event)) < 300:
            self.events.append(event)
        return status, {"Location": self.url}, b""
