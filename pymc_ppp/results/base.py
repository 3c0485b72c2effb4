"""What every result shares: its two reprs and its stored form."""

import json
import shutil
import textwrap
from dataclasses import fields
from html import escape
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ppp.results.evidence import Evidence
from pymc_ppp.results.migration import from_version_1

FORMAT_VERSION = 2
SHOWN_ROWS = 20
STYLE = "<style>.pymc-ppp td, .pymc-ppp th {padding: 0.2em 0.6em; text-align: right}</style>"


class Result:
    """Base of the frozen dataclasses that the calls return.

    A field is a Dataset, a dict of Datasets or of evidence, another result, or plain JSON data
    (with tuples for lists).
    Declare subclasses with ``@dataclass(frozen=True, repr=False, eq=False)``.
    """

    kinds: ClassVar[dict[str, type["Result"]]] = {}

    def __init_subclass__(cls) -> None:
        Result.kinds[cls.__name__] = cls

    def summary(self) -> pd.DataFrame:
        """The result as a table of numbers."""
        raise NotImplementedError

    def _headline(self) -> list[str]:
        """The paragraphs above the table."""
        raise NotImplementedError

    def _shown(self) -> pd.DataFrame:
        """The table as it is displayed; its index is left out."""
        return self.summary().reset_index()

    def _footnotes(self) -> list[str]:
        """The paragraphs below the table."""
        return []

    def _parts(self) -> tuple[list[str], pd.DataFrame, list[str]]:
        table = self._shown()
        hidden = len(table) - SHOWN_ROWS
        more = [f"… and {hidden:,} more rows in .summary()."] if hidden > 0 else []
        return self._headline(), table.head(SHOWN_ROWS).map(cell_text), more + self._footnotes()

    def __repr__(self) -> str:
        above, table, below = self._parts()
        width = int(np.clip(shutil.get_terminal_size().columns, 80, 100))
        bodies = (table.to_string(index=False, max_colwidth=most) for most in (48, 32, 24, 16, 12))
        narrow = (text for text in bodies if max(map(len, text.splitlines())) <= width)
        body = next(narrow, table.to_string(index=False, max_colwidth=24, line_width=width))
        head, foot = (
            "\n".join(
                textwrap.fill(text, width, subsequent_indent="  ", break_on_hyphens=False)
                for text in paragraphs
            )
            for paragraphs in (above, below)
        )
        return "\n\n".join(part for part in (head, body, foot) if part)

    def _repr_html_(self) -> str:
        (first, *above), table, below = self._parts()
        head = f"<p><strong>{escape(first)}</strong></p>"
        head += "".join(f"<p>{escape(text)}</p>" for text in above)
        foot = "".join(f"<p><small>{escape(text)}</small></p>" for text in below)
        # These classes keep MathJax from reading a label's dollar signs as mathematics.
        return (
            '<div class="pymc-ppp tex2jax_ignore mathjax_ignore">'
            f"{STYLE}{head}{table.to_html(index=False, border=0)}{foot}</div>"
        )

    def to_datatree(self) -> xr.DataTree:
        """The result as a DataTree, to save or to give to ArviZ. See :func:`from_datatree`."""
        children: dict[str, xr.DataTree] = {}
        plain = {}
        for name in (field.name for field in fields(self)):  # type: ignore[arg-type]
            node = _to_node(value := getattr(self, name))
            if node is None:
                plain[name] = value
            else:
                children[name] = node
        attrs = {
            "pymc_ppp_result": type(self).__name__,
            "format_version": FORMAT_VERSION,
            "fields": json.dumps(plain, default=np.generic.item),
        }
        if draws := self._draws():
            children["posterior"] = xr.DataTree(draws)
        return xr.DataTree(xr.Dataset(attrs=attrs), children=children).copy(deep=True)

    def _draws(self) -> xr.Dataset | None:
        """Values over ``chain`` and ``draw``, stored as the group that ArviZ reads by default."""
        return None


def from_datatree(tree: xr.DataTree) -> Any:
    """Bring back a result from its stored form.

    Parameters
    ----------
    tree : xarray.DataTree
        What a result's ``to_datatree`` returned, perhaps by way of a netCDF file or Zarr store.

    Returns
    -------
    PValues, Report, Combined, Calibration or InvariantPValue
        The result, held in memory.
    """
    if not isinstance(tree, xr.DataTree) or "pymc_ppp_result" not in tree.attrs:
        raise ValueError(
            "This is not a stored pymc_ppp result. Pass the DataTree that to_datatree() gave; "
            "open a file with xarray.open_datatree."
        )
    if (version := tree.attrs["format_version"]) > FORMAT_VERSION:
        raise ValueError(f"The result has format version {version}. Upgrade pymc_ppp to open it.")
    kind: Any = Result.kinds[tree.attrs["pymc_ppp_result"]]
    values = {name: _tuples(value) for name, value in json.loads(tree.attrs["fields"]).items()}
    stored = [field.name for field in fields(kind) if field.name in tree.children]
    values |= {name: _from_node(tree.children[name]) for name in stored}
    return kind(**(from_version_1(kind.__name__, values) if version == 1 else values))


def gathered(field: str, doc: str) -> Any:
    """A property that collects one field from each of a result's ``variables``."""
    return property(lambda result: gather(result.variables, field), doc=doc)


def gather(variables: dict[str, xr.Dataset], field: str) -> xr.Dataset:
    arrays = [rows[field].rename(name) for name, rows in variables.items()]
    return xr.merge(arrays, join="outer", compat="override").copy(deep=True)


def cell_text(value: Any) -> str:
    """A table cell: numbers to three digits, the rest as typed."""
    if isinstance(value, float):
        return "–" if np.isnan(value) else f"{value:.3g}"
    return str(value)


def _to_node(value: Any) -> xr.DataTree | None:
    if isinstance(value, Result):
        return value.to_datatree()
    if isinstance(value, xr.Dataset):
        return xr.DataTree(value)
    if isinstance(value, Evidence):
        return xr.DataTree(value.to_dataset())
    if isinstance(value, dict) and any(
        isinstance(item, xr.Dataset | Evidence) for item in value.values()
    ):
        # Users' names go in an attribute: a file neither takes every name nor keeps their order.
        children = {f"item_{i}": _to_node(item) for i, item in enumerate(value.values())}
        return xr.DataTree(xr.Dataset(attrs={"keys": json.dumps(list(value))}), children=children)  # type: ignore[arg-type]
    return None


def _from_node(node: xr.DataTree) -> Any:
    if "pymc_ppp_result" in node.attrs:
        return from_datatree(node)
    if "keys" in node.attrs:
        keys = json.loads(node.attrs["keys"])
        return {key: _from_node(node.children[f"item_{i}"]) for i, key in enumerate(keys)}
    dataset = node.to_dataset(inherit=False).compute().copy(deep=True).drop_encoding()
    return Evidence.from_dataset(dataset) if "evidence" in dataset.attrs else dataset


def _tuples(value: Any) -> Any:
    return tuple(_tuples(item) for item in value) if isinstance(value, list) else value
