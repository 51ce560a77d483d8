"""Mounts without a mount namespace: the files lie elsewhere, and their paths are replaced."""

import re
from pathlib import Path

from msgspec.structs import replace

from remora.api import JobRequest
from remora_plugins.rayjob.spec import Pod

# Not the tail of another path or of a URL, nor what follows a variable or a wildcard.
_PATH_START = r"(?:(?<![\w./~*})\]])|(?<=file://))"
_NAME_END = r"(?![\w.-])"


class Mounts:
    """Each file lies at its path in the pod, but below the private cluster's directory."""

    def __init__(self, pod: Pod, cluster_directory: Path) -> None:
        self._pod = pod
        self._root = cluster_directory / "mounts"

    def write(self) -> None:
        """Safe to repeat. This blocks."""
        for path in (*self._pod.mount_paths, *self._pod.files):
            target = self._root / path.lstrip("/")
            file = self._pod.files.get(path)
            (target.parent if file else target).mkdir(parents=True, exist_ok=True)
            if file:
                target.touch(0o700 if file.executable else 0o600)
                target.write_bytes(
                    file.content if file.verbatim else self.redirect(file.content.decode()).encode()
                )

    def redirect(self, text: str) -> str:
        """Return the text with each mount path leading to the files."""
        if not self._pod.mount_paths:
            return text
        paths = "|".join(map(re.escape, self._pod.mount_paths))
        pattern = f"{_PATH_START}(?:{paths}){_NAME_END}"
        return re.sub(pattern, lambda match: f"{self._root}{match[0]}", text)

    def redirect_request(self, request: JobRequest) -> JobRequest:
        runtime_env = request.runtime_env
        if runtime_env and (given := runtime_env.get("env_vars")):
            variables = {name: self.redirect(value) for name, value in given.items()}
            runtime_env = runtime_env | {"env_vars": variables}
        entrypoint = self.redirect(request.entrypoint)
        return replace(request, entrypoint=entrypoint, runtime_env=runtime_env)
