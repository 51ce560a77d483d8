import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from remora.api import redact_urls
from remora.api.provisional import join_address, split_address

seeded = settings(derandomize=True, database=None, deadline=None)
hosts = st.ip_addresses().map(str) | st.from_regex(r"[a-z][a-z0-9.-]{0,20}", fullmatch=True)


@seeded
@given(hosts, st.integers(0, 65535))
def test_an_address_makes_the_round_trip(host, port):
    assert split_address(join_address(host, port)) == (host, port)


@seeded
@given(st.text("a1:[]./ -٣\n", max_size=12))
def test_any_text_is_either_refused_or_a_plain_host_and_a_port(text):
    try:
        host, port = split_address(text)
    except ValueError:
        return
    assert 0 <= port <= 65535
    assert host
    assert not set(host) & set("[]/ \n")


@pytest.mark.parametrize("text", ["", "8265", ":1", "a:", "a:65536", "::1:80", "[a]:1", "a:1\n"])
def test_what_is_not_an_address_is_refused(text):
    with pytest.raises(ValueError, match="HOST:PORT"):
        split_address(text)


@pytest.mark.parametrize(
    "url",
    [
        "redis://:secret@host:1/0",
        "redis://user:se@secret@host",
        "https://host/a.zip?signature=secret&b=1",
        "git+https://secret@host/repo.git@main",
        "git+https://host:8443/repo.git@main",
        "https://user:a/secret@host/a.zip",
        "https://host/t/secret-0123/channel",
    ],
)
def test_credentials_are_taken_out_of_urls(url):
    shown = redact_urls(f"cannot reach '{url}' now")
    assert ("secret" in shown, "host" in shown, shown.endswith("' now")) == (False, True, True)
