"""Which times an expression names."""

import itertools
from datetime import datetime

import pytest

from remora.api import BadRequest
from remora_plugins.schedules.cron import Cron


def ms(text):
    return int(datetime.fromisoformat(text).timestamp() * 1000)


def times(expression, after, count, zone="Europe/Berlin"):
    cron = Cron(expression, zone)
    return [cron.format(time)[5:22] for time in itertools.islice(cron.after(ms(after)), count)]


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        (" @Daily\n", "0 0 * * *"),
        ("@weekly", "0 0 * * 7"),
        ("0\t9  * * Mon-FRI", "0 9 * * 1-5"),
        ("0 9 ? January saturday-Sunday", "0 9 * 1 0,6"),
        ("0 9 * * sun-tue", "0 9 * * 0-2"),
        ("0 0 9 * * *", "0 9 * * *"),
    ],
)
def test_ways_to_write_the_same(written, plain):
    assert times(written, "2027-01-01T00:00Z", 20) == times(plain, "2027-01-01T00:00Z", 20)


@pytest.mark.parametrize("expression", ["30 2 * * *", "0 30 2 * * *"])
def test_a_time_of_day_comes_once_when_the_clocks_change(expression):
    spring, autumn = (times(expression, f"2027-{day}T12:00Z", 2) for day in ("03-27", "10-30"))

    assert spring == ["03-28T03:00:00+02", "03-29T02:30:00+02"]
    assert autumn == ["10-31T02:30:00+02", "11-01T02:30:00+01"]
    # Asked within the hour that repeats, as after a restart.
    assert times(expression, "2027-10-31T02:10+01:00", 1) == ["11-01T02:30:00+01"]


def test_an_hourly_one_keeps_its_pace_and_two_times_that_meet_are_one():
    hourly = times("@hourly", "2027-10-31T01:30+02:00", 3)

    assert hourly == ["10-31T02:00:00+02", "10-31T02:00:00+01", "10-31T03:00:00+01"]
    assert times("0 2,3 * * *", "2027-03-28T00:00Z", 2) == [
        "03-28T03:00:00+02",
        "03-29T02:00:00+02",
    ]


@pytest.mark.parametrize(
    "zone", ["UTC", "Europe/Berlin", "Australia/Lord_Howe", "America/Santiago"]
)
@pytest.mark.parametrize(
    "expression", ["30 2 * * *", "0 0 * * *", "15 */6 * * *", "0,30 1-3 * * *"]
)
def test_a_year_has_the_same_times_however_it_is_asked_for(expression, zone):
    cron, start = Cron(expression, zone), ms("2027-01-01T00:00Z")
    year = list(itertools.takewhile(lambda t: t < ms("2028-01-01T00:00Z"), cron.after(start)))

    assert [cron.next_after(time) for time in year[:-1]] == year[1:]
    assert [cron.next_after(time - 1) for time in year] == year
    assert [cron.latest(year[0], time - 1) for time in year[1::97]] == year[:-1:97]


def test_the_latest_of_very_many_is_found_without_counting_them():
    cron, first, now = (
        Cron("*/2 * * * * *", "UTC"),
        ms("2000-01-01T00:00Z"),
        ms("2027-01-01T00:00Z"),
    )

    assert cron.latest(first, now + 1999) == now
    assert (cron.count(first, now, 1000), cron.count(first, first + 4000, 1000)) == (1000, 3)


@pytest.mark.parametrize(
    ("expression", "zone", "cause"),
    [
        ("60 * * * *", "UTC", "its minute must be within 0 to 59"),
        ("0 0 30 feb *", "UTC", "its day-of-month"),
        ("0 0 * * funday", "UTC", "sun to sat"),
        ("*/90 * * * *", "UTC", "a step of its minute cannot be above 60"),
        ("*/0 * * * *", "UTC", "a step of its minute cannot be 0"),
        ("0 22-2 * * *", "UTC", "0 to 23, with each range going upwards"),
        ("0 0 * * fri-mon", "UTC", "each range going upwards"),
        ("0 2 * *", "UTC", "five fields"),
        ("", "UTC", "five fields"),
        ("@reboot", "UTC", "@hourly, @daily"),
        ("CRON_TZ=UTC 0 2 * * *", "UTC", "--timezone"),
        ("1," * 600 + "1 * * * *", "UTC", "longer than 1,000"),
        ("0 0 * * 1#1-2/3", "UTC", "its day-of-week"),
        ("0 0 * * 1#1/2", "UTC", "its day-of-week"),
        ("0 0 * * 5L/2", "UTC", "its day-of-week"),
        ("@daily", "europe/berlin", "did you mean 'Europe/Berlin'?"),
        ("@daily", "Tokyo", "did you mean 'Asia/Tokyo'?"),
        ("@daily", "../../etc/passwd", "is unknown"),
        ("@daily", "Europe", "is unknown"),
        ("@daily", "", "is unknown"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(expression, zone, cause):
    with pytest.raises(BadRequest) as refusal:
        Cron(expression, zone)

    assert cause in str(refusal.value)
