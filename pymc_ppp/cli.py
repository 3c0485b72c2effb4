"""The ``pymc-ppp`` command: arguments in, a call, a table out."""

import argparse
import json
import math
import os
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import pymc_ppp as ppp
from pymc_ppp.demo import demo
from pymc_ppp.results.pvalues import MISFIT, NO_MISFIT, RESAMPLE

EXIT_CODES = {NO_MISFIT: 0, MISFIT: 1}
COULD_NOT_CHECK = 2
FIGURE_TYPES = (".png", ".pdf", ".svg")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See {self.prog} --help.")


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        options = _parser().parse_args(arguments)
        return options.run(options)
    except Exception as error:  # whatever goes wrong must not exit 1, which means a misfit
        print("pymc-ppp:", _as_options(str(error)) or repr(error), file=sys.stderr)
        return COULD_NOT_CHECK


def _as_options(message: str) -> str:
    """A call's error on one line, naming options where it names keywords."""
    message = re.sub(r"data_pairs=\{'(.*?)': '(.*?)'\}", r"--pair \1=\2", message)
    message = re.sub(
        r"\b(data_pairs|var_names|sample_dims|by)=",
        lambda found: "--" + found[1].replace("_", "-"),
        message,
    )
    return " ".join(message.replace("model=", "model= in Python").split())


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="pymc-ppp", description=ppp.__doc__)
    commands = parser.add_subparsers(required=True, metavar="{demo,check}")

    add = commands.add_parser("demo", help="fit and check a model of Newcomb's data")
    add.set_defaults(run=_demo)
    add.add_argument("--figure", type=Path, default=Path("newcomb.png"), help="where to save it")
    add.add_argument("--seed", type=int, help="make the run repeatable")

    check = commands.add_parser(
        "check",
        help="check a saved fit on its stored replicates",
        epilog="Exit 0: no misfit found; 1: misfit; 2: could not check.",
    )
    check.set_defaults(run=_check)
    option = check.add_argument
    option("fit", type=Path, metavar="FIT", help="a netCDF file or a Zarr store")
    option("-s", "--statistics", "--statistic", nargs="+", action="extend", metavar="NAME",
           help="names or quantiles to use in place of the battery")  # fmt: skip
    option("--pair", "--data-pairs", action="append", default=[], metavar="Y=Y_REP",
           help="the name of an observed variable's replicates; may be repeated")  # fmt: skip
    option("--var-names", nargs="+", metavar="NAME", help="the observed variables to check")
    option("--by", metavar="NAME", help="a coordinate or constant that gives groups")
    option("--covariates", nargs="+", metavar="NAME", help="what to check residuals against")
    option("--order", metavar="NAME", help="a coordinate or constant that gives the time order")
    option("--group", default="posterior_predictive", help="or prior_predictive")
    option("--sample-dims", nargs="+", metavar="DIM", help="default: chain and draw, or sample")
    option("--alpha", type=float, default=0.05, help="the false-alarm rate (default: 0.05)")
    option("--json", action="store_true", help="print JSON in place of the table")
    option("--figure", type=Path, metavar="PATH", help="save a figure as PNG, PDF or SVG")
    return parser


def _demo(options: argparse.Namespace) -> int:
    _require_writable(options.figure)
    _save(ppp.plot_check(demo(options.seed), backend="matplotlib"), options.figure)
    print(f"\nSaved the figure as {options.figure}")
    return 0


def _check(options: argparse.Namespace) -> int:
    if options.figure:
        _require_writable(options.figure, options.fit)
    result = _result(options)
    is_report = isinstance(result, ppp.Report)
    verdict = result.verdict if isinstance(result, ppp.Report) else result.verdict(options.alpha)
    if unreliable := (result.checks if isinstance(result, ppp.Report) else result).unreliable:
        raise ValueError(f"Unreliable fit: {unreliable}. {RESAMPLE}")
    if verdict not in EXIT_CODES:
        raise ValueError(f"Too few draws to reach α = {options.alpha:g}. Store more replicates.")
    if options.figure:
        plot: Any = ppp.plot_check if is_report else ppp.plot_pvalue
        _save(plot(result, backend="matplotlib"), options.figure)
    if options.json:
        print(json.dumps(_record(result, verdict, options.alpha), indent=2, default=str))
    elif is_report:
        print(result)
    else:
        p = result.summary()["p_adjusted"].min()
        print(f"{verdict.capitalize()} (p = {p:.3g} over all rows).\n\n{result}")
    return EXIT_CODES[verdict]


def _result(options: argparse.Namespace) -> ppp.Report | ppp.PValues:
    if not all("=" in pair for pair in options.pair):
        raise ValueError("--pair takes the observed name and its replicates', as in y=y_rep.")
    common = {name: getattr(options, name) for name in ("by", "var_names", "group", "sample_dims")}
    common["data_pairs"] = dict(pair.split("=", 1) for pair in options.pair)
    design = {"covariates": options.covariates, "order": options.order}
    if not options.statistics:
        return ppp.check(options.fit, alpha=options.alpha, **design, **common)
    if any(design.values()):
        raise ValueError("--covariates and --order feed the battery, so leave out --statistics.")
    names = [name for text in options.statistics for name in text.split(",")]
    statistics = [float(name) if name.replace(".", "", 1).isdigit() else name for name in names]
    return ppp.pvalue(options.fit, statistics, **common)


def _record(result: ppp.Report | ppp.PValues, verdict: str, alpha: float) -> dict[str, Any]:
    if isinstance(result, ppp.Report):
        table, findings = result.summary(), result.findings
        notes = [*result.notes, *result.checks.caveats()]
    else:
        table, findings, notes = result.summary(alpha), (), result.caveats()
    rows = [
        {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in row.items()}
        for row in table.reset_index().to_dict("records")
    ]
    return {
        "verdict": verdict,
        "p_corrected": float(table["p_adjusted"].min()),
        "alpha": alpha,
        "guarantee": result.guarantee,
        "findings": findings,
        "notes": notes,
        "checks": rows,
    }


def _require_writable(figure: Path, fit: Path | None = None) -> None:
    if fit is not None and fit.exists():
        same = figure.exists() and figure.samefile(fit)
        if same or figure.resolve().is_relative_to(fit.resolve()):
            raise ValueError("The figure would be written over the fit. Give it another path.")
    if figure.suffix.lower() not in FIGURE_TYPES or figure.is_dir():
        raise ValueError(f"The figure must be a file that ends in {', '.join(FIGURE_TYPES)}.")
    if not figure.parent.is_dir():
        raise ValueError(f"There is no folder {str(figure.parent)!r} for the figure. Create it.")


def _save(collection: Any, path: Path) -> None:
    """Write beside the target and then rename, so that it is whole or as it was."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        collection.savefig(draft := Path(folder) / path.name)
        os.replace(draft, path)
