"""All of our use of Serve's private API. It runs in the bridge, perhaps under Python 3.8.

Tested with Ray 2.9.3 and 2.61. Differences are found by looking at what this Ray offers.
"""

from __future__ import annotations

import inspect
from typing import Any

import ray
from ray import serve
from ray.serve import context, schema
from ray.serve._private.api import serve_start
from ray.serve._private.constants import SERVE_CONTROLLER_NAME, SERVE_NAMESPACE
from ray.serve.config import ProxyLocation

_ANSWER_SECONDS = 20


def details(api_type: str | None) -> dict[str, Any] | None:
    """Return None if Serve is not running."""
    try:
        controller = ray.get_actor(SERVE_CONTROLLER_NAME, namespace=SERVE_NAMESPACE)
    except ValueError:
        return None
    # An older Ray has no such filter, and its own dashboard ignores the parameter too.
    options = {"source": schema.APIType(api_type)} if api_type and _filters_by_api() else {}
    answer = controller.get_serve_instance_details.remote(**options)
    try:
        return dict(ray.get(answer, timeout=_ANSWER_SECONDS))
    except ray.exceptions.RayError as error:
        raise ConnectionError(f"The Serve controller did not answer: {error}") from None


def deploy(config: dict[str, Any]) -> None:
    parsed = _parse(config)
    _forget_controller()
    client = serve_start(**_start_options(parsed))
    try:
        if parsed.logging_config:
            client.update_global_logging_config(parsed.logging_config)
        client.deploy_apps(parsed)
    except ray.exceptions.RayTaskError as error:
        raise ValueError(f"Serve refused the config: {error.cause}") from None


def shut_down() -> None:
    _forget_controller()
    serve.shutdown()


def _forget_controller() -> None:
    """Serve remembers its controller, which someone else may have replaced since."""
    context._set_global_client(None)


def _filters_by_api() -> bool:
    from ray.serve._private.controller import ServeController

    # In an older Ray the class comes wrapped as an actor.
    method = getattr(ServeController, "get_serve_instance_details", None)
    return method is not None and "source" in inspect.signature(method).parameters


def _parse(config: dict[str, Any]) -> Any:
    try:
        return schema.ServeDeploySchema(**config)
    except (ValueError, TypeError) as error:
        raise ValueError(f"The Serve config is wrong: {_first_fault(error)}.") from None


def _first_fault(error: Any) -> str:
    """Pydantic's own text quotes the input, which may hold secrets."""
    if not hasattr(error, "errors"):
        return str(error).rstrip(".")
    fault = error.errors()[0]
    field = ".".join(str(part) for part in fault["loc"] if part != "__root__")
    return ": ".join(filter(None, [field, fault["msg"].rstrip(".")]))


def _start_options(config: Any) -> dict[str, Any]:
    http = _as_dict(config.http_options)
    options = {
        "http_options": http,
        "grpc_options": _as_dict(config.grpc_options),
        "global_logging_config": config.logging_config,
    }
    accepted = inspect.signature(serve_start).parameters
    if "proxy_location" in accepted:
        options["proxy_location"] = config.proxy_location
    else:
        http["location"] = ProxyLocation._to_deployment_mode(config.proxy_location)
    newer = {"global_tracing_config": "tracing_config", "controller_options": "controller_options"}
    for parameter, field in newer.items():
        if parameter in accepted:
            options[parameter] = getattr(config, field, None)
    return options


def _as_dict(model: Any) -> dict[str, Any]:
    return dict(model.model_dump() if hasattr(model, "model_dump") else model.dict())
