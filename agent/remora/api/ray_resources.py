"""The names of Ray's resources."""

import re
from collections.abc import Mapping

# A placement group turns `CPU` into `CPU_group_ID` for all its bundles, and `CPU_group_N_ID`.
GROUP_RESOURCE = re.compile(r"(?P<name>.+?)_group_(?P<bundle>[0-9]+_)?[0-9a-f]{36}")


def plain_amounts(resources: Mapping[str, float]) -> dict[str, float]:
    """Return resources under the names that the user asked for them by."""
    plain = {GROUP_RESOURCE.sub(r"\g<name>", k): v for k, v in resources.items() if v}
    return {name: amount for name, amount in plain.items() if name != "bundle"}
