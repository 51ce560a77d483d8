"""The interpreter that jobs get, and whether it suits the cluster."""

import os
import subprocess

from remora.api import AgentSettings, ConfigError
from remora.doctor.finding import Finding, ok, problem, warning
from remora.doctor.store import ClusterFacts
from remora.host.processes.environment import find_ray_python

# From its metadata, because importing Ray takes seconds.
_PRINT_FACTS = (
    "import importlib.metadata as m, importlib.util as u;"
    "print('lacks', *[name for name in ('virtualenv', 'pip') if not u.find_spec(name)]);"
    "print('ray', *[d.version for d in m.distributions(name='ray')][:1])"
)
_ANSWER_SECONDS = 30
_CHOOSE = "Set ray_python to the `python` of the environment that Ray runs from."


def check_ray_python(settings: AgentSettings, cluster: ClusterFacts | None) -> Finding:
    try:
        python = find_ray_python(settings)
    except ConfigError as error:
        return problem(error, _CHOOSE)
    try:
        printed = subprocess.check_output(
            [python, "-B", "-c", _PRINT_FACTS],
            cwd="/",
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            errors="replace",
            timeout=_ANSWER_SECONDS,
        )
        version = printed.splitlines()[-1].split("ray")[1].strip()
        lacking = printed.splitlines()[-2].split("lacks")[1].split()
    except (OSError, subprocess.SubprocessError, IndexError):
        return problem(f"{python} does not run as Python 3.", _CHOOSE)

    if not version:
        if settings.gcs_address and "://" not in settings.gcs_address:
            return problem(f"{python} has no Ray, so jobs cannot join the cluster.", _CHOOSE)
        return ok(f"{python} has no Ray, which only jobs that import it need.")
    if cluster and cluster.ray_version != version:
        return problem(f"{python} has Ray {version}, the cluster {cluster.ray_version}.", _CHOOSE)
    found = f"{python} has Ray {version}. {_pip_note(lacking)}"
    return (cluster and _node_fault(cluster)) or ok(found)


def _pip_note(lacking: list[str]) -> str:
    """Only a note: the agent installs a job's `pip` itself, and many clusters need no more."""
    subject = "A driver's or a task's own `pip`"
    if lacking:
        return f"{subject} needs {' and '.join(lacking)} installed beside it; a job's does not."
    return f"{subject} works too, with the virtualenv and pip beside it."


def _node_fault(cluster: ClusterFacts) -> Finding | None:
    node = cluster.local_node
    if not (node and node.alive):
        return warning(
            "No live Ray node of this cluster runs on this machine, and ray.init() needs one.",
            "Run `ray start --address` here, with the cluster's address.",
        )
    if os.path.exists(node.log_dir) and not os.access(node.log_dir, os.W_OK):
        return problem(
            f"Ray runs as another user, so jobs cannot write to {node.log_dir}.",
            "Run the agent as that user: remora service install --run-as USER",
        )
    return None
