"""Three small public-domain data sets, as statsmodels distributes them. Each is a dict of NumPy columns."""

from importlib import resources

import numpy as np

Table = dict[str, np.ndarray]


def _read(name: str) -> Table:
    with resources.files(__name__).joinpath(f"{name}.csv").open() as file:
        rows = np.genfromtxt(file, delimiter=",", names=True)
    return {column: np.array(rows[column]) for column in rows.dtype.names or ()}


def nile() -> Table:
    """`year` and `volume`: the Nile's flow at Aswan, 1871–1970, in 10⁸ m³. From G. W. Cobb, Biometrika, 1978."""
    return _read("nile")


def sunspots() -> Table:
    """`year` and `sunspots`: yearly activity, 1700–2008. From the US National Geophysical Data Center."""
    return _read("sunspots")


def us_economy() -> Table:
    """Quarterly figures, 1959–2009, from the Federal Reserve Bank of St. Louis and the Bureau of Labor Statistics.

    `year`; real `gdp`, `consumption` and `investment` in billions of 2005 dollars; and `unemployment`,
    `inflation` and `interest` (on 3-month Treasury bills) in per cent.
    """
    return _read("us_economy")
