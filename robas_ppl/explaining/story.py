"""`explain`, and what it returns."""

import os
import textwrap
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from robas_ppl.core.errors import DataError
from robas_ppl.explaining import backtest, catalogue, decision, page
from robas_ppl.explaining.account import Account
from robas_ppl.results.schema import Result, has

# A printed story lists this many of the series that need attention. The page lists them all.
_MOST_PRINTED = 10


class Explanation:
    """What `explain` returns. It prints as text, and shows in a notebook."""

    def __init__(self, account: Account) -> None:
        self._account = account

    @property
    def sentences(self) -> Sequence[str]:
        """The text, in short paragraphs."""
        return tuple(self._account.sentences)

    @property
    def change(self) -> pd.DataFrame | None:
        """With `since`, a row for each entry of the decision: `before`, `now` and the `change`.

        The parts `level`, `covariates`, `stock`, `discounted_rows` and `rest` add up to the change.
        """
        return self._account.change

    @property
    def attention(self) -> pd.DataFrame | None:
        """Of many series, those that need a look, the most urgent first, with a `reason`."""
        return self._account.attention

    def __repr__(self) -> str:
        lines = [textwrap.fill(each, 100, subsequent_indent="  ") for each in self.sentences]
        if (attention := self.attention) is not None:
            items = catalogue.as_lines(attention[:_MOST_PRINTED])
            lines += [textwrap.fill(item, 100, subsequent_indent="  ") for item in items]
            if len(attention) > _MOST_PRINTED:
                lines.append(f"- and {len(attention) - _MOST_PRINTED:,} more, in .attention")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return page.words(self._account, _MOST_PRINTED)

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str | None:
        """Write one page with the words, the plots and the table. It has no script, and fetches
        nothing. Without a `path`, the page is returned."""
        text = page.whole(self._account)
        if path is None:
            return text
        Path(path).write_text(text, encoding="utf-8")
        return None


def explain(result: Result, since: Result | None = None) -> Explanation:
    """Say in plain words what to do, what it should cost, and what it rests on.

    Parameters
    ----------
    result
        From `decide`, `evaluate`, `solve`, `compare` or `backtest`, or read back from disk.
    since
        An earlier result of the same decision. The change from it is split into its causes.
    """
    kind = _kind(result, "result")
    if since is not None and (kind == "comparison" or _kind(since, "since") != kind):
        raise DataError(
            "since must be an earlier result of the same decision: both for one series, or both "
            "for many. A backtest or a comparison takes none."
        )
    if kind == "comparison":
        return Explanation(backtest.account(result))
    tell = catalogue.account if kind == "series" else decision.account
    return Explanation(tell(result, since))


def _kind(result: Result, name: str) -> str:
    for group in ("comparison", "series", "decision"):
        if has(result, group):
            return group
    raise DataError(
        f"{name} holds no decision. Pass what decide(), rp.solve(), rp.compare() or rp.backtest() "
        "returned, or the same read with arviz.from_netcdf."
    )
