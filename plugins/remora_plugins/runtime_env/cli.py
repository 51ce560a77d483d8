"""`remora cache`."""

import click

from remora import Client
from remora.api import (
    format_size,
    format_time,
    json_option,
    pass_client,
    print_json,
    print_notice,
    print_table,
)
from remora_plugins.runtime_env.records import CacheEntry, CacheListing, Pruned


@click.group()
def cache() -> None:
    """Look after an agent's cache of packages and environments."""


@cache.command("list")
@json_option
@pass_client
def list_entries(client: Client, as_json: bool) -> None:
    """List the entries, least recently used first."""
    listing = client.get("/remora/v1/cache", CacheListing)
    if as_json:
        print_json(listing)
        return
    print_table(["KEY", "SIZE", "LAST USED", "IN USE", "FOR"], map(_row, listing.entries))
    print_notice(f"{format_size(listing.size_bytes)} of {format_size(listing.limit_bytes)} used.")


@cache.command()
@click.option("--keep", metavar="SIZE", help="Stop once the cache is down to this, such as 2GiB.")
@json_option
@pass_client
def prune(client: Client, keep: str | None, as_json: bool) -> None:
    """Remove the entries that no job or worker uses."""
    query = {"keep": keep}
    pruned = client.request("POST", "/remora/v1/cache/prune", Pruned, query=query, endless=True)
    if as_json:
        print_json(pruned)
        return
    count = f"{len(pruned.removed)} {'entry' if len(pruned.removed) == 1 else 'entries'}"
    click.echo(f"Removed {count}, {format_size(pruned.freed_bytes)}.")


def _row(entry: CacheEntry) -> list[object]:
    key, in_use = entry.key[: len(entry.kind) + 13], "yes" if entry.in_use else "no"
    return [key, format_size(entry.size_bytes), format_time(entry.last_used), in_use, entry.label]
