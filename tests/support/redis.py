"""A real redis-server on loopback, which a test can freeze, kill and replace."""

import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import redis

from remora.api.provisional import join_address
from support.processes import free_port
from support.ray import TOKEN


class Redis:
    """Started by `with`. Its methods block, so fixtures can share it.

    `flags` are redis-server's. With `tls`, a `support.tls.Authority`, it speaks only TLS.
    """

    def __init__(self, *flags, password=None, host="127.0.0.1", tls=None):
        self.host = host
        self.port = free_port()
        self.password = password
        self.address = f"{'rediss' if tls else 'redis'}://{join_address(host, self.port)}/0"
        self.directory = Path(tempfile.mkdtemp(prefix="redis"))
        self.process = None
        self._flags = ["--port", 0 if tls else self.port, "--bind", host, "--save", "", *flags]
        if password:
            self._flags += ["--requirepass", password]
        if tls:
            self._flags += ["--tls-port", self.port, "--tls-ca-cert-file", tls.ca]
            self._flags += ["--tls-cert-file", tls.cert, "--tls-key-file", tls.key]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.directory, ignore_errors=True)

    def start(self):
        """After `kill`, this gives an empty server at the same address, unless it had saved."""
        output = self.directory / "redis.log"
        with output.open("w") as file:
            self.process = subprocess.Popen(
                ["redis-server", *map(str, self._flags)], cwd=self.directory, stdout=file
            )
        give_up = time.monotonic() + 60
        while "Ready to accept connections" not in output.read_text():
            assert self.process.poll() is None, output.read_text()
            assert time.monotonic() < give_up, output.read_text()
            time.sleep(0.01)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def replace(self):
        self.kill()
        self.start()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def client(self):
        return redis.Redis(self.host, self.port, password=self.password)

    def call(self, *command):
        with self.client() as client:
            return client.execute_command(*command)

    async def start_agent(self, start_agent, *flags, node="head", **options):
        """Start an agent on this store, through the `start_agent` fixture."""
        own = ["--gcs-address", self.address, "--node-name", node]
        return await start_agent(*own, *flags, **{"token": TOKEN, **options})
