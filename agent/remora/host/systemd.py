"""systemd's notify protocol: readiness, and a watchdog that proves the event loop turns."""

import asyncio
import logging
import os
import socket

log = logging.getLogger("remora")


def notify(message: str, *, quietly: bool = False) -> None:
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as sender:
            sender.sendto(message.encode(), f"\0{address[1:]}" if address[0] == "@" else address)
    except OSError as error:
        if not quietly:
            log.warning("systemd could not be notified: %s.", error.strerror or error)


async def feed_watchdog() -> None:
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
    while ours and microseconds.isdigit() and int(microseconds):
        # systemd reports a starved watchdog itself, and each try would add a line to the log.
        notify("WATCHDOG=1", quietly=True)
        await asyncio.sleep(int(microseconds) / 1e6 / 3)
