"""Loopback servers that record who calls them, to compare two clients' requests."""

import datetime
import ipaddress
import json
import select
import socket
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

# Go exempts 127.0.0.1 from the environment's proxy, but not this, which leads to loopback too.
ANY_ADDRESS = "0.0.0.0"


class Certificate:
    """Like those of older EKS clusters, it has no key identifiers and no key usage."""

    def __init__(self, folder, name, issuer=None, *, authority=False, hosts=()):
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        issuer, now, day = (
            issuer or self,
            datetime.datetime.now(datetime.UTC),
            datetime.timedelta(1),
        )
        builder = x509.CertificateBuilder(
            issuer.subject,
            self.subject,
            self.key.public_key(),
            x509.random_serial_number(),
            now - day,
            now + day,
        ).add_extension(x509.BasicConstraints(ca=authority, path_length=None), critical=True)
        if hosts:
            names = [
                x509.IPAddress(ipaddress.ip_address(h)) if h[0].isdigit() else x509.DNSName(h)
                for h in hosts
            ]
            builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
        pem = serialization.Encoding.PEM
        self.file, self.key_file = folder / f"{name}.crt", folder / f"{name}.key"
        self.file.write_bytes(builder.sign(issuer.key, hashes.SHA256()).public_bytes(pem))
        self.key_file.write_bytes(
            self.key.private_bytes(
                pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
            )
        )


class Endpoint(ThreadingHTTPServer):
    """Answers any GET, and as a proxy joins any CONNECT to that port on loopback."""

    def __init__(self, name, calls, certificate=None, clients=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.name, self.calls, self.port = name, calls, self.server_address[1]
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate.file, certificate.key_file)
            if clients:
                context.load_verify_locations(clients.file)
                context.verify_mode = ssl.CERT_OPTIONAL
            self.socket = context.wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients that distrust our certificate hang up."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._record(path=self.path)
        refused = self.headers["Authorization"] == "Bearer revoked"
        body = json.dumps({"message": "Unauthorized"} if refused else {}).encode()
        self.send_response(401 if refused else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_CONNECT(self):
        host, _, port = self.path.rpartition(":")
        self._record(tunnel=host)
        if host.startswith("forbidden."):
            self.send_error(403)
            return
        with socket.create_connection(("127.0.0.1", int(port))) as far, suppress(OSError):
            self.send_response(200)
            self.end_headers()
            other = {far: self.connection, self.connection: far}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)

    def _record(self, **call):
        for name in {name.lower() for name in self.headers}:
            if name.endswith("authorization") or name.startswith("impersonate-"):
                call[name] = ", ".join(self.headers.get_all(name))
        if isinstance(self.connection, ssl.SSLSocket) and (peer := self.connection.getpeercert()):
            call["certificate"] = peer["subject"][0][0][1]
        self.server.calls.append({"at": self.server.name, **call})

    def log_message(self, *_):
        pass
