"""Lockstep's speed beside another's, as bars."""

from pathlib import Path

from matplotlib.figure import Figure


def draw(ratios: dict[str, float], other: str, title: str, path: Path) -> None:
    figure = Figure(figsize=(8, 1.2 + 0.27 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(list(ratios), list(ratios.values()), color="#2b6cb0")
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_xlabel(f"Lockstep's speed, with {other} at 1")
    axes.set_title(title)
    figure.savefig(path, dpi=100)
