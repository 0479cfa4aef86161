"""The exponent p of a curve like T^p, fitted without the library."""

import numpy as np


def fit_exponent(rounds, values):
    return np.polyfit(np.log(rounds), np.log(values), 1)[0]
