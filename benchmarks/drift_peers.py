"""Other drift tests, each on a stream of distances to the whole reference, alarming at 100.

Each gives the number of decisions at its first alarm from `after` on, or None.
"""

import numpy as np

LINE = 100
EPSILONS = np.linspace(0.05, 0.95, 19)


def published(check, history, distances, after, random):
    """The whitepaper's test: ranks in the frozen reference list, and a mixture of power bets."""
    logs = np.cumsum(np.log(check.p_values(distances)))[after:]
    steps = np.arange(after + 1, len(distances) + 1)
    capital = sum(np.exp(np.clip(steps * np.log(e) + (e - 1) * logs, -50, 50)) for e in EPSILONS)
    return _first(capital / len(EPSILONS))


def mapie_jumper(check, history, distances, after, random):
    from mapie.exchangeability_testing.martingales import OnlineMartingaleTest

    test = OnlineMartingaleTest(test_level=1 / LINE, warn=False)
    for step, p_value in enumerate(online_p_values(history, distances, random).tolist(), start=1):
        if test.update_simple_jumper_martingale(p_value) >= LINE and step > after:
            return step - after
    return None


def crepes_sleeper(check, history, distances, after, random):
    from crepes.martingales import SleeperStayer

    p_values = online_p_values(history, distances, random)
    with np.errstate(over="ignore", invalid="ignore"):
        capital = SleeperStayer().apply(p_values, c=None if after else LINE, return_index=False)
    return _first(capital[after:])


def online_p_values(history, values, random, block=200):
    """Each value's smoothed rank among all before it, as both libraries define it.

    Their own functions take time quadratic in the stream's length.
    """
    ties, seen, p_values = random.random(len(values)), np.sort(history), np.empty(len(values))
    for start in range(0, len(values), block):
        new, places = values[start : start + block], slice(start, start + block)
        earlier = np.tri(len(new), k=-1, dtype=bool)
        under, at_most = np.searchsorted(seen, new), np.searchsorted(seen, new, "right")
        greater = len(seen) - at_most + ((new > new[:, None]) & earlier).sum(axis=1)
        equal = at_most - under + ((new == new[:, None]) & earlier).sum(axis=1)
        p_values[places] = (greater + ties[places] * (equal + 1)) / (len(seen) + np.arange(len(new)) + 1)
        order = np.argsort(new)
        seen = np.insert(seen, under[order], new[order])
    return p_values


def _first(capital):
    crossed = np.flatnonzero(capital >= LINE)
    return int(crossed[0]) + 1 if len(crossed) else None
