"""The demo's results as one picture."""

import numpy as np
from matplotlib.figure import Figure

from .. import plot
from ..models import regression
from .studies import Study


def save(studies: list[Study], path: str) -> None:
    """Draw the four studies, in their order, to the file `path`."""
    figure = Figure(figsize=(10, 6), layout="constrained")
    panels = figure.subplots(2, 2).ravel()
    (river, economy, jobs, sun), (nile, swings, okun, spots) = panels, (study.results for study in studies)
    dots = {"marker": ".", "linestyle": "", "color": "grey"}

    river.plot(nile["year"], nile["volume"] / 10, **dots)
    river.plot(nile["year"], nile["level"] / 10)
    river.set(ylabel="yearly flow, km³")

    plot.series(swings["log_variance"], swings["year"], ax=economy).set(ylabel="log-variance of GDP growth")

    grid = np.linspace(okun["growth"].min(), okun["growth"].max(), 50)
    jobs.plot(okun["growth"], okun["change"], **dots)
    plot.series(regression.predict(okun["fit"], np.column_stack([np.ones(50), grid])), grid, ax=jobs)
    jobs.set(xlabel="yearly growth, %", ylabel="change in unemployment, points")

    sun.plot(spots["year"], spots["count"], **dots)
    sun.plot(spots["year"], spots["ahead"], label="predicted a year ahead")
    sun.set(ylabel="sunspot number")
    sun.legend(loc="upper right")

    for panel, study in zip(panels, studies, strict=True):
        panel.set_title(study.title.replace(" (", "\n("), fontsize=10)
    figure.savefig(path, dpi=100)
