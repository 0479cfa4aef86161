"""The seeds of an environment's successive episodes."""

import secrets
from collections.abc import Sequence

from omo_agents._support.arrays import as_count
from omo_agents._support.errors import InputError

type SeedLike = int | Sequence[int] | None


class EpisodeSeeds:
    """Gives each of `replica_count` replicas the seed of its next episode."""

    def __init__(self, replica_count: int) -> None:
        self._replica_count = replica_count
        self._last_seeds: list[int] | None = None

    def generate_seeds(self, seed: SeedLike) -> list[int]:
        """Return the seeds of the next episode.

        An integer `seed` gives replica i the seed `seed + i`. With None, each replica's seed is
        derived from its last one, or is new entropy if no reset has had a seed.
        """
        if isinstance(seed, list | tuple | range):
            if len(seed) != self._replica_count:
                raise InputError(f"seed must list {self._replica_count} seeds, got {len(seed)}")
            self._last_seeds = [as_count("seed", value, minimum=0) for value in seed]
        elif seed is not None:
            first = as_count("seed", seed, minimum=0)
            self._last_seeds = list(range(first, first + self._replica_count))
        elif self._last_seeds is not None:
            # Knuth's linear congruential step suffices, because the random streams hash a seed.
            multiplier, increment = 6364136223846793005, 1442695040888963407
            self._last_seeds = [
                (multiplier * last + increment) % 2**63 for last in self._last_seeds
            ]
        else:
            # The entropy is not stored, so copies of an unseeded environment draw different seeds.
            first = secrets.randbits(62)
            return list(range(first, first + self._replica_count))
        return self._last_seeds
