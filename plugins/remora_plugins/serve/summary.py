"""Serve in the snapshot: the same shape for every Ray version, and no configuration."""

from collections.abc import Mapping
from typing import Any

import msgspec

from remora.api import redact_urls


class Deployment(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    status: str
    message: str
    running_replicas: int


class Application(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    route_prefix: str | None
    status: str
    message: str
    deployments: list[Deployment]


class Summary(msgspec.Struct, frozen=True, kw_only=True):
    running: bool
    applications: list[Application]


def summarize(details: Mapping[str, Any] | None) -> Summary:
    applications = details["applications"] if details else {}
    return Summary(
        running=details is not None,
        applications=[_application(*item) for item in sorted(applications.items())],
    )


def _application(name: str, details: Mapping[str, Any]) -> Application:
    return Application(
        name=name,
        route_prefix=details.get("route_prefix"),
        status=details["status"],
        message=redact_urls(details.get("message") or ""),
        deployments=[_deployment(*item) for item in sorted(details["deployments"].items())],
    )


def _deployment(name: str, details: Mapping[str, Any]) -> Deployment:
    return Deployment(
        name=name,
        status=details["status"],
        message=redact_urls(details.get("message") or ""),
        running_replicas=sum(replica["state"] == "RUNNING" for replica in details["replicas"]),
    )
