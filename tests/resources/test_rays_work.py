"""What is set aside on each node for a placement group that waits."""

import pytest

from remora_plugins.resources.amounts import in_units
from remora_plugins.resources.demands import Demand

NODES = [in_units({"CPU": 4}), in_units({"CPU": 2, "GPU": 1})]
CPU, BOTH = {"CPU": 1}, {"CPU": 2, "GPU": 1}


@pytest.mark.parametrize(
    ("bundles", "strategy", "shares"),
    [
        ([CPU] * 3, "PACK", [{"CPU": 3}, {"CPU": 2}]),
        ([CPU] * 3, "STRICT_PACK", [{"CPU": 3}, {}]),
        ([CPU] * 2, "STRICT_SPREAD", [CPU, CPU]),
        ([*[CPU] * 4, BOTH], "SPREAD", [{"CPU": 4}, BOTH]),
    ],
)
def test_each_node_keeps_the_most_that_it_could_take(bundles, strategy, shares):
    demand = Demand.of(bundles, strategy)

    assert demand.fits(NODES)
    assert [demand.share_of(node) for node in NODES] == list(map(in_units, shares))


@pytest.mark.parametrize(
    ("bundles", "strategy"),
    [
        ([CPU] * 7, "PACK"),
        ([CPU] * 5, "STRICT_PACK"),
        ([CPU] * 3, "STRICT_SPREAD"),
        ([CPU, {"TPU": 1}], "PACK"),
    ],
)
def test_a_group_fits_only_as_a_whole(bundles, strategy):
    assert not Demand.of(bundles, strategy).fits(NODES)
