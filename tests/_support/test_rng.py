import numpy as np
import pytest

from omo_agents import InputError
from omo_agents._support.rng import CounterBasedRng


@pytest.mark.parametrize(
    ("arguments", "uniform", "normal"),
    [
        ((0, ["nature"], "pool"), [0.4637166116995003, 0.703414649547356], [1.537158279055131]),
        (
            (7, ["a", "日本"], "noise"),
            [0.5959109161354906, 0.2041614291000936, 0.6175999973336285, 0.1791873120105577],
            [0.2596022349143598, -0.299817738825842],
        ),
        ((2**70, ["x"], "delay"), [0.6128400813040739, 0.1625459280668392], [-1.3529166945722493]),
    ],
)
def test_samples_equal_those_of_release_0_1(arguments, uniform, normal):
    """Stored runs resume to the same result only while these values hold."""
    rng = CounterBasedRng(*arguments)
    assert rng.uniform(1, 2).tolist() == uniform
    assert rng.normal(10**12) == pytest.approx(normal, rel=1e-14)


@pytest.mark.parametrize("sizes", [-1, 1.5, np.array([3]), np.array([5, -4]), np.ones(2)])
def test_invalid_sizes_are_rejected(sizes):
    with pytest.raises(InputError, match="sizes must be"):
        CounterBasedRng(0, ["a", "b"], "noise").uniform(1, sizes)
