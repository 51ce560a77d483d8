"""A certificate authority of a test's own, and one certificate from it."""

import ssl
import subprocess


class Authority:
    def __init__(self, directory, names="IP:127.0.0.1,IP:::1,DNS:localhost"):
        directory.mkdir(parents=True, exist_ok=True)
        self.ca, self.cert, self.key = (directory / f"{n}.pem" for n in ("ca", "cert", "key"))
        ca_key = directory / "ca-key.pem"
        _issue(self.ca, ca_key, "authority", "-addext", "keyUsage=keyCertSign")
        _issue(
            *(self.cert, self.key, "node", "-CA", self.ca, "-CAkey", ca_key),
            *("-addext", f"subjectAltName={names}", "-addext", "basicConstraints=CA:FALSE"),
        )

    @property
    def settings(self):
        """The three keys, as TOML."""
        return f'tls_ca = "{self.ca}"\ntls_cert = "{self.cert}"\ntls_key = "{self.key}"\n'

    def client_context(self):
        return ssl.create_default_context(cafile=self.ca)


def _issue(cert, key, name, *flags):
    new_key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", key]
    command = ["openssl", "req", "-x509", *new_key, "-out", cert, "-subj", f"/CN={name}", *flags]
    subprocess.run(command, check=True, capture_output=True)
