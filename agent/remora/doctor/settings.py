"""The config's plugins, and the token."""

import os
from pathlib import Path

import remora
from remora.api import AgentSettings, ConfigError, redact_urls
from remora.doctor.finding import Finding, ok, problem, warning
from remora.doctor.running import RunningAgent
from remora.host.http.token import existing_token, own_token_file
from remora.host.plugins.registry import Registry
from remora.service.layout import Layout
from remora.tokens import default_token_path


def check_plugins(
    settings: AgentSettings, registry: Registry, running: RunningAgent | None
) -> Finding:
    loaded = [plugin.status() for plugin in registry.plugins.values()]
    live = running.status if running else None
    for plugin in [*loaded, *(live.plugins if live else ())]:
        if plugin.state == "failed":
            return problem(
                f"The plugin {plugin.name!r} failed: {plugin.last_error}",
                f"Mend it and restart the agent, or set enabled = false under [{plugin.name}].",
            )
    for plugin in loaded:
        if plugin.state == "disabled" and plugin.name in settings.required_plugins:
            return problem(
                f"The required plugin {plugin.name!r} is switched off.",
                "Switch it on, or take it out of required_plugins.",
            )
    if live and live.version != remora.__version__:
        return warning(
            f"This is Remora {remora.__version__}, and the running agent is {live.version}.",
            "Restart the agent; its jobs carry on.",
        )
    if live and live.store.address != (redact_urls(settings.gcs_address or "") or None):
        return warning(
            f"The running agent uses {live.store.address or 'the embedded store'}, "
            "so these are not the settings that it was started with.",
            "Give doctor the agent's flags, or restart the agent if its config has changed.",
        )
    return ok(f"It is valid, and {sum(p.state == 'running' for p in loaded)} plugins load.")


def check_token(settings: AgentSettings, running: RunningAgent | None) -> Finding:
    try:
        token = existing_token(settings)
    except ConfigError as error:
        return problem(error, "Put the token there, as one line that this user can read.")
    if not settings.auth:
        return warning(
            "Auth is off, so whoever reaches the port has a shell.",
            "Unless that is meant, remove auth = false, --no-auth or RAY_AUTH_MODE=disabled.",
        )
    if not token:
        return _without_token(settings)
    file = _token_file(settings)
    if running and running.refuses_token:
        return problem(
            f"The running agent refuses the token in {file or 'RAY_AUTH_TOKEN'}.",
            "If the token was changed, restart the agent; if not, use the one that it has.",
        )
    if file and _anyone_can_read(file):
        return warning(f"Every user can read the token in {file}.", f"Run: chmod o-r {file}")
    return ok(f"It is in {file or 'RAY_AUTH_TOKEN'}.")


def _without_token(settings: AgentSettings) -> Finding:
    path = default_token_path()
    if settings.gcs_address:
        return problem(
            "No token was found, and all nodes of a cluster need the same one.",
            f"Copy the cluster's to {path}; for a cluster with none, set auth = false.",
        )
    if not os.access(next(filter(os.path.exists, path.parents)), os.W_OK):
        return problem(
            f"No token was found, and {path} cannot be created.",
            "Set RAY_AUTH_TOKEN, or token_file.",
        )
    return ok(f"There is none yet; the agent will create {path}.")


def _token_file(settings: AgentSettings) -> Path | None:
    file = own_token_file(settings)
    if file and not settings.token_file:
        # The credential is a private copy that ends with this check, so its source is what counts.
        return Layout(per_user=False).token
    if not file and os.environ.get("RAY_AUTH_TOKEN", "").strip():
        return None
    chosen = file or os.environ.get("RAY_AUTH_TOKEN_PATH") or default_token_path()
    return Path(os.path.expanduser(chosen))


def _anyone_can_read(file: Path) -> bool:
    if not os.path.exists(file):
        return False
    reachable = all(parent.stat().st_mode & 0o001 for parent in file.resolve().parents)
    return reachable and bool(file.stat().st_mode & 0o004)
