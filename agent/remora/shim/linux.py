"""The system calls that the standard library lacks."""

import ctypes

_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_PUNCH_HOLE_AND_KEEP_SIZE = 3

_libc = ctypes.CDLL(None, use_errno=True)
_prctl = _libc.prctl
_fallocate = getattr(_libc, "fallocate64", None) or _libc.fallocate
_fallocate.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64]


def set_process_name(name: bytes) -> None:
    _prctl(_PR_SET_NAME, name, 0, 0, 0)


def become_subreaper() -> None:
    """Have orphans below this process become its children, so that none can slip away."""
    if _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot become a child subreaper")


def free_start_of_file(file: int, length: int) -> None:
    """Give the first bytes' disk space back, where the file system can. Offsets stay."""
    _fallocate(file, _PUNCH_HOLE_AND_KEEP_SIZE, 0, length)
