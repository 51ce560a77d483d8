"""What the built-in plugins need of each other. Any release may change it."""

from remora.api.addresses import is_loopback, join_address, split_address
from remora.api.agent import Contribution, Implementation
from remora.api.directories import TreeEntry, mount_id, remove_tree, walk_tree
from remora.api.errors import suggestion
from remora.api.job_views import DrainState
from remora.api.jobs import JOB_UID_KEY
from remora.api.ray import home_cluster
from remora.api.runtime_env import Packages, StoredPackage
from remora.api.services import Placement, Reservations

__all__ = [
    "JOB_UID_KEY",
    "Contribution",
    "DrainState",
    "Implementation",
    "Packages",
    "Placement",
    "Reservations",
    "StoredPackage",
    "TreeEntry",
    "home_cluster",
    "is_loopback",
    "join_address",
    "mount_id",
    "remove_tree",
    "split_address",
    "suggestion",
    "walk_tree",
]
