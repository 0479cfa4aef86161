"""Counter-based random streams: a sample depends only on the seed, a name and a counter.

They have no state, so stacking players, restarting an actor or resuming a run changes no sample.
"""

from collections.abc import Sequence
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from omo_agents._support.arrays import Floats, Ints, compute_offsets
from omo_agents._support.errors import InputError
from omo_agents.jit import kernel

GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


class CounterBasedRng:
    """Independent, stateless random streams.

    Args:
        seed: The seed of all streams, or a sequence with one seed for each name.
        names: The name of each stream.
        purpose: A label. Streams with different labels are independent.
    """

    def __init__(self, seed: int | Sequence[int], names: Sequence[str], purpose: str) -> None:
        seeds = seed if isinstance(seed, Sequence) else [seed] * len(names)
        keys = (f"{value}/{purpose}/{name}" for value, name in zip(seeds, names, strict=True))
        digests = [blake2b(key.encode(), digest_size=8).digest() for key in keys]
        self._keys = np.frombuffer(b"".join(digests), "<u8").copy()
        self._unit_offsets = np.arange(len(self._keys) + 1)

    def uniform(self, counter: int, sizes: Ints | int = 1) -> Floats:
        """Return `sizes` samples from (0, 1) for each name, concatenated in order.

        Args:
            counter: Selects the samples, such as the round number. Equal counters give equal ones.
            sizes: The number of samples for every name, or an array with one for each.

        Raises:
            InputError: `sizes` has another form.
        """
        return _sample_blocks(self._keys, counter, self._compute_block_offsets(sizes), False)

    def normal(self, counter: int, sizes: Ints | int = 1) -> Floats:
        """Return standard normal samples, with `counter` and `sizes` as in `uniform`."""
        return _sample_blocks(self._keys, counter, self._compute_block_offsets(sizes), True)

    def _compute_block_offsets(self, sizes: Ints | int) -> Ints:
        stream_count = len(self._keys)
        if type(sizes) is int and sizes == 1:
            return self._unit_offsets
        if isinstance(sizes, int | np.integer) and sizes > 0:
            return np.arange(0, (stream_count + 1) * sizes, sizes)
        counts = np.asarray(sizes)
        if counts.shape != (stream_count,) or counts.dtype.kind not in "iu" or counts.min() < 0:
            raise InputError(
                f"sizes must be a positive integer or {stream_count} counts, got {sizes!r:.60}"
            )
        return compute_offsets(counts)


@kernel()
def mix_splitmix64(z: np.uint64) -> np.uint64:
    """The output function of SplitMix64."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@kernel()
def sample_uniform(stream: np.uint64, index: int) -> float:
    """Return sample number `index` of `stream`, from the open interval (0, 1)."""
    bits = mix_splitmix64(stream + np.uint64(index + 1) * GOLDEN_GAMMA) >> np.uint64(12)
    return (float(bits) + 0.5) * 2.0**-52


@kernel()
def _sample_blocks(
    keys: NDArray[np.uint64], counter: int, offsets: Ints, is_normal: bool
) -> Floats:
    samples = np.empty(offsets[-1])
    for block in range(len(keys)):
        stream = mix_splitmix64(keys[block] + np.uint64(counter) * GOLDEN_GAMMA)
        for index in range(offsets[block + 1] - offsets[block]):
            value = sample_uniform(stream, 2 * index)
            if is_normal:  # Box–Muller transform
                angle = 2 * np.pi * sample_uniform(stream, 2 * index + 1)
                value = np.sqrt(-2 * np.log(value)) * np.cos(angle)
            samples[offsets[block] + index] = value
    return samples
