"""Asking every plugin for its metrics. Prometheus drops a whole scrape for one bad line."""

import asyncio
import re
from collections.abc import Iterable
from dataclasses import dataclass

import prometheus_client
from prometheus_client import Metric as Family

from remora.api import Agent, Metric, RemoraError
from remora.api.provisional import Exposition, Implementation

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_TIMEOUT_SECONDS = 2
_COLLECTED = "remora_plugin_metrics_up"
_NAME = re.compile(r"[a-zA-Z_:][a-zA-Z0-9_:]*")
_LABEL = re.compile(r"(?!__)[a-zA-Z_][a-zA-Z0-9_]*")


@dataclass(frozen=True)
class _Families:
    """A collector, which is what prometheus-client's `generate_latest` takes."""

    families: list[Family]

    def collect(self) -> list[Family]:
        return self.families


async def scrape_plugins(agent: Agent) -> bytes:
    hooks = agent.implementations("metrics")
    answers = await asyncio.gather(*(_collect(hook) for hook in hooks))
    taken = {_COLLECTED}
    texts, outcomes, expositions = [], [], []
    for hook, answer in zip(hooks, answers, strict=True):
        text = None
        try:
            if answer is not None:
                items = [item for item in answer if not _is_replaced(item, taken)]
                text = _text((item for item in items if not isinstance(item, Exposition)), taken)
                expositions += [item for item in items if isinstance(item, Exposition)]
        except Exception as error:  # The answer may be anything, a generator that fails too.
            hook.report(f"its metrics are left out: {error}")
        texts.append(text or b"")
        help = "Whether a plugin's metrics are in this scrape."
        outcomes.append(Metric(_COLLECTED, text is not None, help, labels={"plugin": hook.plugin}))
    for exposition in expositions:
        if taken.isdisjoint(exposition.names):
            taken.update(exposition.names)
            texts.append(exposition.text)
    return b"".join([*texts, _text(outcomes, set())])


def _is_replaced(item: object, taken: set[str]) -> bool:
    return isinstance(item, Metric) and item.replaceable and item.name in taken


async def _collect(hook: Implementation) -> Iterable[Metric | Family | Exposition] | None:
    try:
        return await asyncio.wait_for(hook(), _TIMEOUT_SECONDS) or ()
    except TimeoutError:
        hook.report(f"it gave no metrics within {_TIMEOUT_SECONDS} s")
    except RemoraError:
        pass  # The host has noted it as that plugin's last error.
    return None


def _text(answer: Iterable[Metric | Family], taken: set[str]) -> bytes:
    families = _grouped(answer)
    names: set[str] = set()
    for family in families:
        own = {family.name, *(sample.name for sample in family.samples)}
        for name in own & (taken | names):
            raise ValueError(f"the name {name!r} is taken")
        _check(family)
        names |= own
    text = prometheus_client.generate_latest(_Families(families))
    taken |= names
    return text


def _grouped(answer: Iterable[Metric | Family]) -> list[Family]:
    ready: list[Family] = []
    by_name: dict[tuple[str, str], Family] = {}
    for item in answer:
        if isinstance(item, Family):
            ready.append(item)
            continue
        if not isinstance(item, Metric):
            raise TypeError(f"a {type(item).__name__} is not a remora.api.Metric")
        if (item.kind == "counter") != item.name.endswith("_total"):
            raise ValueError(f"{item.name!r} must end in _total if it is a counter, and only then")
        if (key := (item.name, item.kind)) not in by_name:
            by_name[key] = Family(item.name.removesuffix("_total"), item.help, item.kind)
        labels = {label: str(value) for label, value in item.labels.items()}
        by_name[key].add_sample(item.name, labels, float(item.value))
    return [*by_name.values(), *ready]


def _check(family: Family) -> None:
    seen = set()
    for sample in family.samples:
        if not _NAME.fullmatch(sample.name) or not all(map(_LABEL.fullmatch, sample.labels)):
            raise ValueError(f"{sample.name!r} has a name or a label that Prometheus refuses")
        if (series := (sample.name, frozenset(sample.labels.items()))) in seen:
            raise ValueError(f"{sample.name!r} is given twice with the same labels")
        seen.add(series)
