"""Every hook, name of the API, setting and route is in the docs, and no stale one is."""

import inspect
import re

import pytest

import remora.api
import remora.testing
from remora.api import AgentSettings, hookspecs
from remora.discovery import call_hook, find_plugins, is_built_in
from remora.host.http.routes import own_routes
from support.wheels import PROJECT

PLUGINS, CONFIGURATION, HTTP_API = (
    (PROJECT / "docs" / f"{name}.md").read_text()
    for name in ("plugins", "configuration", "http-api")
)
BUILT_IN = [entry for entry in find_plugins() if is_built_in(entry)]
SETTINGS = {"The agent": AgentSettings} | {
    f"`[{entry.name}]`": settings
    for entry in BUILT_IN
    for settings in call_hook(entry, "settings_type")
}


def section(page, heading):
    """Return the text below a heading, up to the next of the same level or a higher one."""
    found = re.search(rf"^(#+) {re.escape(heading)}\n", page, re.M)
    return re.split(rf"\n#{{1,{len(found[1])}}} ", page[found.end() :])[0] if found else ""


def names_in(text):
    """Return the word that each span of code begins with."""
    spans = re.findall(r"`([^`]+)`", re.sub(r"^```.*?^```", "", text, flags=re.M | re.S))
    return {word[1] for span in spans if (word := re.match(r"@?(\w+)", span))}


def first_cells(text):
    return " ".join(re.findall(r"^\| (`.*?) \|", text, re.M))


def is_provisional(member):
    return hasattr(getattr(member, "fget", member), "remora_provisional")


def test_every_hook_is_documented_with_its_arguments():
    signatures = {
        f"{name}({', '.join(inspect.signature(hook).parameters)})"
        for name, hook in vars(hookspecs).items()
        if hasattr(hook, "remora_spec")
    }

    assert "lifespan(agent)" in signatures
    assert set(re.findall("`(.+?)`", first_cells(section(PLUGINS, "Hooks")))) == signatures


@pytest.mark.parametrize("module", [remora.api, remora.testing], ids=lambda m: m.__name__)
def test_every_public_name_is_documented(module):
    assert sorted(set(module.__all__) - names_in(PLUGINS)) == []


def test_every_member_of_the_agent_and_of_each_service_is_documented():
    exported = (getattr(remora.api, name) for name in remora.api.__all__)
    protocols = [each for each in exported if getattr(each, "_is_protocol", False)]
    missing = []
    for protocol in [*protocols, remora.testing.AgentProcess]:
        name = protocol.__name__
        rows = re.findall(rf"^\| `{name}` \|.*", PLUGINS, re.M)
        documented = names_in(section(PLUGINS, f"`{name}`") + " ".join(rows))
        lasting = (name for name, member in vars(protocol).items() if not is_provisional(member))
        members = {*lasting, *inspect.get_annotations(protocol)}
        missing += [f"{name}.{m}" for m in sorted(members - documented) if not m.startswith("_")]

    assert remora.api.Agent in protocols
    assert missing == []


@pytest.mark.parametrize("heading", SETTINGS)
def test_a_section_of_the_configuration_lists_exactly_its_settings(heading):
    documented = names_in(first_cells(section(CONFIGURATION, heading))) - {"enabled"}

    assert documented == set(SETTINGS[heading].__struct_fields__)


def test_the_http_api_lists_exactly_the_routes_that_are_served():
    tables = [own_routes, *(table for entry in BUILT_IN for table in call_hook(entry, "routes"))]
    served = {f"{route.method} {route.path}" for table in tables for route in table}
    documented = re.findall(r"`((?:GET|HEAD|POST|PUT|PATCH|DELETE) /[^`?\s]*)", HTTP_API)

    def without_patterns(routes):
        return {re.sub(r"\{(\w+):[^}]*\}", r"{\1}", route) for route in routes}

    assert "POST /api/jobs/" in served
    assert without_patterns(documented) == without_patterns(served)
