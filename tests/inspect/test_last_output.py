"""Ray's lines for every driver are not a job's output."""

import os

import pytest

from remora_plugins.inspect.last_output import last_output


def autoscaler(clock):
    return f"\x1b[33m(autoscaler +{clock})\x1b[0m Error: No available node types can fulfill"


def raylet(clock, where=""):
    return f"\x1b[33m(raylet{where})\x1b[0m [2026-01-02 {clock},123 E 7 8] /tmp is over 95% full"


@pytest.mark.parametrize(
    ("lines", "silence"),
    [
        (["own", autoscaler("35s"), "(raylet) A worker died", autoscaler("1h1m10s")], 3635),
        (["own", raylet("10:00:00"), raylet("10:00:40"), raylet("15:00:45", ", ip=10.0.0.2")], 40),
        ([autoscaler("35s"), "(load pid=7) own", autoscaler("1m10s"), autoscaler("1m45s")], 35),
        ([autoscaler("35s"), autoscaler("1m10s"), "own"], 0),
        # The job may have written just before this line.
        (["own", autoscaler("35s")], 0),
    ],
)
def test_the_last_output_is_no_later_than_the_first_of_rays_lines(tmp_path, lines, silence):
    log = tmp_path / "log"
    log.write_text("\n".join(lines) + "\n")
    os.utime(log, (10_000, 10_000))

    assert last_output(log) == (10_000 - silence) * 1000
