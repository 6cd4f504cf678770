"""The figures of the Reliax whitepaper and its public result files, to the digits that they give."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

TAIWAN, GERMAN = "Main protocol, Taiwan", "Main protocol, German"
REFERRAL, DAMAGE = "Referring the least reliable 10%", "Damaged training labels"
DRIFT, SHIFT, CUT_OFF = "Drift", "Shift protocol", "At the lender's cut-off"


def _grid(columns: Sequence[str], rows: Mapping[str, str]) -> dict[str, str]:
    return {
        f"{row}: {column}": value
        for row, values in rows.items()
        for column, value in zip(columns, values.split(), strict=True)
    }


# On Taiwan, then on German. ± is the spread over seeds.
_MAIN = {
    "AUC": (".777±.006", ".769±.027"),
    "Coverage at 95%": (".9515±.0040", ".9532±.0167"),
    "Coverage at 90%": (".8997±.0012", ".8964±.0307"),
    "Mean set size at 95%": ("1.489±.014", "1.596±.064"),
    "ECE, raw": (".013±.005", ".186±.02"),
    "ECE, temperature": (".013±.005", ".083±.02"),
    "ECE, bracket": (".016±.005", ".065±.02"),
    "Error rate, widest tenth of brackets": (".229", ".276"),
    "Error rate, the other brackets": (".174", ".248"),
    "Coverage of women, one threshold": (".953", ".943"),
    "Coverage of women, per group": (".951", ".974"),
    "Coverage of 46+, one threshold": (".945", ""),
    "Coverage of 46+, per group": (".946", ""),
}
_SET_RULE = ("coverage", "review share", "bad approvals, all", "bad approvals, automatic")

FIGURES = {
    TAIWAN: {name: taiwan for name, (taiwan, _) in _MAIN.items()},
    GERMAN: {name: german for name, (_, german) in _MAIN.items() if german},
    REFERRAL: _grid(
        ("errors caught", "wrong approvals caught", "AURC"),
        {
            "Confidence": ".232±.010 .172±.010 .096",
            "Conformal p-value": ".232±.010 .172±.010 .096",
            "Bracket width": ".127 .078 .147",
            "Auditor": ".231 .183 .098",
            "Criticality": ".217 .159 .103",
        },
    ),
    DAMAGE: _grid(
        (*_SET_RULE, "ECE, raw", "ECE, bracket", "caught by confidence", "caught by the auditor"),
        {
            "None": ".9515 .49 142 48 .013 .021 .172 .183",
            "20% flipped": ".9490 .51 147 51 .127 .016 .137 .188",
            "30% hidden": ".9505 .49 186 50 .066 .018 .196 .294",
            "50% hidden": ".9496 .50 219 50 .111 .017 .298 .312",
        },
    ),
    DRIFT: {"Stable: share of streams that alarm": ".0"}
    | _grid(
        (
            "share of streams that alarm",
            "decisions to ALARM",
            "PSI of PAY_0",
            "PSI of the score",
            "PSI of PAY_2",
        ),
        {"Late payers": ".8 192 7.4 3.4 1.1"},
    ),
    SHIFT: _grid(
        (*_SET_RULE, "wrong rejections, all", "wrong rejections, automatic"),
        {
            "Stable, 95%": ".952 .54 138 41 49 7",
            "Stable, 90%": ".901 .26 138 83 49 16",
            "Late payers, 95%": ".911 .78 389 87 73 1",
            "Late payers, 90%": ".774 .48 389 216 73 11",
        },
    )
    | _grid(("caught by distance", "caught by confidence"), {"Money × 100": "1.00 .01"}),
    CUT_OFF: _grid(
        ("approved", "reviewed", "declined", "defaults among approvals", "margin per 1,000"),
        {
            "Lender alone": ".33 .00 .67 .070 67080",
            "set": ".53 .47 .00 .094 37500",
            "bracket": ".30 .02 .68 .066 66310",
            "zones, 20 slices": ".13 .39 .48 .056 36790",
            "zones, 10 slices": ".20 .28 .52 .058 55960",
        },
    )
    | _grid(
        ("the loosest cut-off misses", "the proven cut-off misses"),
        {"Half of the base rate": ".57 .10", "Three quarters of the base rate": ".54 .01"},
    ),
}


@dataclass(frozen=True)
class Comparison:
    section: str
    figure: str
    published: str
    ours: str
    agrees: bool


def compare(measured: Mapping[tuple[str, str], Sequence[float]]) -> Iterator[Comparison]:
    """A figure agrees within two spreads, plus rounding: the published spread, or else that of our seeds."""
    for section, figures in FIGURES.items():
        for name, text in figures.items():
            if (section, name) not in measured:
                continue
            value, _, spread = text.partition("±")
            digits, seeds = len(value.partition(".")[2]), measured[section, name]
            mean, our_spread = float(np.nanmean(seeds)), float(np.nanstd(seeds, ddof=1))
            allowed = 2 * (float(spread) if spread else our_spread) + 0.5 * 10**-digits
            yield Comparison(
                section,
                name,
                published=f"{float(value):,.{digits}f}" + (f" ± 0{spread}" if spread else ""),
                ours=f"{mean:,.{digits}f} ± {our_spread:,.{digits}f}",
                agrees=abs(mean - float(value)) <= allowed,
            )
