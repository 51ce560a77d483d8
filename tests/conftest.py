import os

import pytest

from support.ray import Ray

pytest_plugins = ["remora.testing"]

# Jobs would inherit a developer's own, and tests look at what a job gets.
os.environ.pop("PYTHONPATH", None)

_QUICK_DIRECTORIES = ("snapshot", "cli", "jobs", "host", "logs")


def pytest_collection_modifyitems(items):
    """Leave the quick files for last, so that all workers finish together."""
    items.sort(key=lambda item: item.path.parent.name in _QUICK_DIRECTORIES)


@pytest.fixture(scope="module")
def minimal_ray():
    """One node of plain `pip install ray`, shared by a module's tests."""
    with Ray("minimal") as ray:
        ray.start_head()
        yield ray


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"In CI, a skipped test is a failure: {report.longrepr}"
    return report
