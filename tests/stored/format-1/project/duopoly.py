import omo_agents as omo

game = omo.AffineGame([[2, 1], [1, 2]], [-9, -12], {k: omo.Orthant(1) for k in "ab"})
