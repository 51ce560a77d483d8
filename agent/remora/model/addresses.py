"""HOST:PORT, with IPv6 hosts in brackets."""

import ipaddress
import re

_ADDRESS = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([A-Za-z0-9_.-]+)):([0-9]{1,5})")


def split_address(address: str) -> tuple[str, int]:
    """Return the host and the port, or raise ValueError."""
    match = _ADDRESS.fullmatch(address)
    if not match or int(match[3]) > 65535 or (match[1] and not _is_ipv6(match[1])):
        raise ValueError(f"{address!r} is not HOST:PORT, such as 127.0.0.1:8265 or [::1]:8265")
    return match[1] or match[2], int(match[3])


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _is_ipv6(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).version == 6
    except ValueError:
        return False
