"""Results whose names need escaping, and a parser for their pages."""

from html.parser import HTMLParser
from types import SimpleNamespace

import numpy as np

import omo_agents as omo
from omo_agents.experiments.sweep_tables import build_sweep_tables

SPECIAL_NAMES = [
    "007",
    "NA",
    "=1+1",
    "<script>alert(1)</script>",
    '"><img src=//x>',
    r"$\nope$ & $5",
    "_hidden",
    "{{ 7*7 }}",
]


class Page(HTMLParser):
    """A page's elements as (tag, attributes), and its text fragments by enclosing tag."""

    def __init__(self, html):
        super().__init__()
        self.elements, self.texts = [], {}
        self.feed(html)
        self.text = " ".join(text for texts in self.texts.values() for text in texts)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        if data.strip() and self.lasttag != "style":
            self.texts.setdefault(self.lasttag, []).append(data.strip())

    def find_all(self, tag):
        return [attributes for element_tag, attributes in self.elements if element_tag == tag]


def read_page(directory):
    return Page((directory / "report.html").read_text(encoding="utf-8"))


def make_named_game():
    size = len(SPECIAL_NAMES)
    players = {name: omo.Box(0, 10) for name in SPECIAL_NAMES}
    return omo.AffineGame(
        np.eye(size) + 1, -np.arange(10.0, 10 + size), players, name=SPECIAL_NAMES[3]
    )


def make_named_road(coordinates=None):
    """A path through `SPECIAL_NAMES` whose link i costs 1 + i / 5 times its free-flow cost."""
    links = np.arange(len(SPECIAL_NAMES) - 1)
    costs = omo.LinkCosts.bpr(np.full(len(links), 1 / 3), capacity=1, b=links / 5, power=1)
    parabola = np.c_[np.arange(len(SPECIAL_NAMES)), np.arange(len(SPECIAL_NAMES)) ** 2] * 1000.0
    return omo.Network(
        np.array(SPECIAL_NAMES, dtype=object),
        links,
        links + 1,
        costs,
        [0],
        [len(links)],
        [1.0],
        coordinates=parabola if coordinates is None else coordinates,
        name=SPECIAL_NAMES[5],
        notes=(SPECIAL_NAMES[4],),
    )


def make_trial_result(errors, rounds=(1, 10, 100)):
    curve = {"round": list(rounds), "error": errors, "joint_regret": [-e for e in errors]}
    metrics = {"error": errors[-1], "joint_regret": -errors[-1], "rounds": rounds[-1], "seconds": 1}
    return {"status": "done", "message": "", "verdict": "holds", "curve": curve, **metrics}


def make_sweep(axes, cells):
    """The summary and tables of a sweep, from its cells as (settings, seed, result)."""
    failed = sum(result["status"] == "failed" for _, _, result in cells)
    counts = {"cells": len(cells), "skipped": 0, "failed": failed, "seconds": 1.0}
    summary = {"kind": "sweep", "scenario": "grid.toml", "axes": axes, **counts}
    results = [
        (SimpleNamespace(axis_values=settings, experiment=SimpleNamespace(seed=seed)), result)
        for settings, seed, result in cells
    ]
    return summary, build_sweep_tables(axes, results)


def make_named_sweep():
    cells = [
        ({"learner": name}, seed, make_trial_result([9.0 + seed, 5.0 + seed, 3.0 + seed]))
        for name in SPECIAL_NAMES[:-1]
        for seed in range(3)
    ]
    failure = {"status": "failed", "message": SPECIAL_NAMES[3]}
    return make_sweep(["learner"], [({"learner": SPECIAL_NAMES[-1]}, 0, failure), *cells])
