"""Compares speeds on one card."""

import statistics

TURNS = 5


def medians_in_turns(*measures):
    """The median of each function's results, after a first turn that does not count.

    A card that has rested runs faster for about a second, until it reaches its limit of power.
    """
    turns = [[measure() for measure in measures] for _ in range(1 + TURNS)]
    return [statistics.median(results) for results in zip(*turns[1:], strict=True)]
