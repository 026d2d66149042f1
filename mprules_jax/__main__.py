"""`python -m mprules_jax`: all four nodes at work on real data."""

import argparse
import importlib.util

from .demo.studies import STUDIES


def main() -> None:
    """Run the studies and print what they found."""
    parser = argparse.ArgumentParser("python -m mprules_jax", description="Run one model for each node on real data.")
    parser.add_argument("--figure", metavar="FILE", help="also save the results as a picture, such as demo.png")
    path = parser.parse_args().figure
    if path and not importlib.util.find_spec("matplotlib"):
        parser.error('--figure needs matplotlib: pip install ".[plot]"')
    studies = []
    for run in STUDIES:
        studies.append(run())
        print(studies[-1].title, *studies[-1].findings, sep="\n  ", end="\n\n", flush=True)
    print("Data, all public domain: Cobb (1978); the St. Louis Fed and the US Bureau of Labor Statistics; NOAA.")
    if path:
        from .demo.figure import save

        save(studies, path)
        print(f"Saved {path}.")


if __name__ == "__main__":
    main()
