import runpy
from pathlib import Path

import pytest

import omo_agents as omo

CORPUS = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "verdict_corpus.py"))


@pytest.mark.parametrize("family", CORPUS["FAMILIES"], ids=lambda family: family.description[:20])
def test_first_run_of_each_family_matches_theory(family):
    run = omo.play(family.builders[0](3), family.learners[0], rounds=2000, seed=3)
    assert run.verdict == family.expected
