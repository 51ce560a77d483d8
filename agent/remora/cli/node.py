"""`remora status`, `nodes` and `drain`: the agents themselves."""

import contextlib

import click

from remora import Client
from remora.api import (
    AgentStatus,
    Conflict,
    Node,
    NotFound,
    Unavailable,
    format_duration,
    format_time,
    json_option,
    now_ms,
    pass_client,
    print_fields,
    print_json,
    print_notice,
    print_table,
)
from remora.api.provisional import DrainState
from remora.cli import command_problems

_DRAIN = "/remora/v1/drain"
_NODES = "/remora/v1/nodes"


@click.command()
@json_option
@pass_client
def status(client: Client, as_json: bool) -> None:
    """Show an agent, its store and each of its plugins."""
    agent = client.status()
    if as_json:
        print_json(agent)
        return
    jobs = None
    # The jobs plugin may be off or have failed, and the table below says so.
    with contextlib.suppress(NotFound, Unavailable):
        jobs = _describe(client.get(_DRAIN, DrainState))
    print_fields(_agent_fields(agent) | {"Jobs": jobs})
    click.echo()
    rows = [
        [
            plugin.name,
            plugin.state,
            " ".join(filter(None, (plugin.distribution, plugin.version))),
            ": ".join(filter(None, (format_time(plugin.last_error_time), plugin.last_error))),
        ]
        for plugin in agent.plugins
    ]
    print_table(["PLUGIN", "STATE", "FROM", "LAST ERROR"], rows, cut=False)
    _warn_about_commands(agent)


def _warn_about_commands(agent: AgentStatus) -> None:
    """Commands load here and not in the agent. That is slow, and ours need no checking."""
    running = (plugin for plugin in agent.plugins if plugin.state == "running")
    if others := {plugin.name for plugin in running if plugin.distribution != "remora-agent"}:
        for name, problem in command_problems().items():
            if name in others:
                print_notice(f"In this CLI, the plugin {name!r} {problem}")


def _agent_fields(agent: AgentStatus) -> dict[str, object]:
    store = agent.store
    return {
        "Agent": f"{agent.node_name} at {agent.url}",
        "Version": agent.version,
        "Process": f"{agent.pid}, up {format_duration((now_ms() - agent.start_time) / 1000)}",
        "Auth": "token" if agent.auth else "off",
        "State": agent.state_dir,
        "Python": agent.ray_python,
        "Store": f"{store.kind} at {store.address}" if store.address else store.kind,
        "Store problem": store.problem,
        "Journal problem": agent.journal_problem,
    }


@click.command()
@click.argument("action", type=click.Choice(["forget"]), required=False, metavar="[forget NAME]")
@click.argument("name", required=False, metavar="")
@json_option
@pass_client
def nodes(client: Client, action: str | None, name: str | None, as_json: bool) -> None:
    """List the agents that share a store.

    `remora nodes forget NAME` gives up on a silent one: its unfinished jobs are reported FAILED.
    If its last heartbeat is recent, this first waits to see whether another comes.
    """
    if action:
        if not name:
            raise click.UsageError("Name the node to forget.")
        client.request("DELETE", f"{_NODES}/{client.quote(name)}")
        print_notice(f"Node {name!r} is forgotten.")
    elif as_json:
        print_json(client.get(_NODES))
    else:
        rows = map(_node_row, sorted(client.get(_NODES, list[Node]), key=lambda node: node.name))
        print_table(["NAME", "STATE", "URL", "VERSION", "HEARTBEAT", "NOTE"], rows, cut=False)


def _node_row(node: Node) -> list[object]:
    failed = [f"{plugin.name} failed" for plugin in node.plugins if plugin.state == "failed"]
    notes = filter(None, ("draining" if node.draining else None, *failed, node.state_message))
    age = format_duration((now_ms() - node.heartbeat_time) / 1000)
    return [node.name, node.state, node.url, node.version, f"{age} ago", "; ".join(notes)]


@click.command()
@click.option("--stop", is_flag=True, help="End the running jobs, and do not wait them out.")
@click.option("--undo", is_flag=True, help="Take and start jobs again.")
@click.option("--no-wait", is_flag=True, help="Return while jobs still run.")
@json_option
@pass_client
def drain(client: Client, stop: bool, undo: bool, no_wait: bool, as_json: bool) -> None:
    """Have an agent take no more jobs, and wait until none runs."""
    if undo and stop:
        raise click.UsageError("Give either --stop or --undo, not both.")
    if undo:
        state = client.request("DELETE", _DRAIN, DrainState)
    else:
        state = client.request("PUT", _DRAIN, DrainState, query={"stop": stop})
    if state.draining and state.running and not no_wait:
        print_notice(f"Waiting for the jobs to end: {state.running} running.")
        state = client.poll(_DRAIN, DrainState, lambda now: not (now.draining and now.running))
        if not state.draining:
            raise Conflict("The drain was undone before the jobs had ended.")
    print_json(state) if as_json else click.echo(_describe(state))


def _describe(state: DrainState) -> str:
    mode = ("draining" if state.running else "drained") if state.draining else "taking jobs"
    return f"{mode}: {state.running} running, {state.queued} queued"
