"""A measurement, its target, and their line in the table."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

HEADER = (
    "| Measure | Ray, or as named | Remora | Ratio | Target | Result |\n|---|--:|--:|--:|---|---|"
)


@dataclass(frozen=True)
class Target:
    """`text` may hold {amount}, which is shown in the row's unit."""

    text: str
    met: Callable[["Row"], bool]
    amount: float = 0


@dataclass(frozen=True)
class Peer:
    """What a row compares with in place of Ray, such as the last release."""

    name: str
    figure: float


def times_less(factor):
    return Target(f"{factor:g} times less", lambda row: row.remora * factor <= row.theirs)


def times_more(factor):
    text = "at least as many" if factor == 1 else f"{factor:g} times more"
    return Target(text, lambda row: row.remora >= row.theirs * factor)


def at_most(amount):
    return Target("at most {amount}", lambda row: row.remora <= amount, amount)


def at_least(amount):
    return Target("at least {amount}", lambda row: row.remora >= amount, amount)


def within(factor, of):
    """For a figure that must not grow: at most `factor` times another of Remora's own."""
    return Target(f"at most {factor:g} x {{amount}}", lambda row: row.remora <= factor * of, of)


@dataclass(frozen=True)
class Row:
    """The units "s" and "B" are scaled for reading. More is better only in one like "jobs/s"."""

    measure: str
    unit: str
    _: KW_ONLY
    remora: float
    ray: float | None = None
    peer: Peer | None = None
    target: Target | None = None

    @property
    def theirs(self):
        return self.peer.figure if self.peer else self.ray

    def __str__(self):
        target = result = "-"
        if self.target:
            target = self.target.text.format(amount=self._shown(self.target.amount))
            result = "met" if self.target.met(self) else "**missed**"
        name = f"{self.peer.name}: " if self.peer else ""
        figures = name + self._shown(self.theirs), self._shown(self.remora), self._ratio()
        return f"| {' | '.join([self.measure, *figures, target, result])} |"

    def _ratio(self):
        """How many times better Remora does."""
        if self.theirs is None or min(self.theirs, self.remora) <= 0:
            return "-"
        rate = self.unit.endswith("/s")
        return f"{_rounded(self.remora / self.theirs if rate else self.theirs / self.remora)}x"

    def _shown(self, value):
        if value is None:
            return "-"
        if self.unit == "s" and value < 1:
            return f"{_rounded(value * 1000)} ms"
        if self.unit == "B":
            return f"{_rounded(value / 2**20)} MiB"
        return f"{_rounded(value)} {self.unit}".strip()


def _rounded(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 3):.3g}"
