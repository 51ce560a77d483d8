import pytest

from support.reservations import remove_all_groups


@pytest.fixture(autouse=True)
async def no_groups_after_a_failure(request):
    """Groups outlive a test's agents, and would fail each later test on the same cluster."""
    shared = {"ray", "minimal_ray"}.intersection(request.fixturenames)
    clusters = [request.getfixturevalue(name) for name in shared]
    failures = request.session.testsfailed
    yield
    if request.session.testsfailed > failures:
        for ray in clusters:
            await remove_all_groups(ray)
