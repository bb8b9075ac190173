"""An account as HTML. All text is escaped, and the plots are images, which can run nothing."""

import base64
import io
from html import escape

import numpy as np
import pandas as pd

from robas_ppl.core import quiet
from robas_ppl.explaining.account import Account, Picture
from robas_ppl.results.wording import names

# The page opens with this many of the series that need attention. The rest are folded away.
_MOST_OPEN = 10
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff;
       max-width: 60rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem } h2 { font-size: 1.15rem; margin-top: 2rem }
p { margin: .5rem 0 } p:first-of-type { font-size: 1.2rem; font-weight: 600 }
li { margin: .3rem 0 } summary { cursor: pointer; color: #555 }
figure { margin: 2rem 0 } img { max-width: 100% } figcaption { color: #555; font-size: .9rem }
table { border-collapse: collapse; font-size: .9rem; font-variant-numeric: tabular-nums;
        overflow-wrap: normal }
th, td { padding: .25rem .7rem; text-align: right; border-bottom: 1px solid #e4e4e4 }
.labelled th:first-child { text-align: left; overflow-wrap: anywhere; min-width: 7rem }
tbody th { font-weight: normal }
thead th { position: sticky; top: 0; background: #f3f3f3; vertical-align: bottom }
"""


def words(account: Account, most: int = _MOST_OPEN) -> str:
    text = "".join(f"<p>{escape(sentence)}</p>\n" for sentence in account.sentences)
    if (attention := account.attention) is None or attention.empty:
        return text
    pairs = zip(names(attention.index), attention["reason"], strict=True)
    items = [f"<li><b>{escape(name)}</b>: {escape(reason)}</li>\n" for name, reason in pairs]
    text += f"<ol>\n{''.join(items[:most])}</ol>\n"
    if len(items) > most:
        text += (
            f"<details><summary>The other {len(items) - most:,}</summary>\n"
            f'<ol start="{most + 1}">\n{"".join(items[most:])}</ol></details>\n'
        )
    return text


def whole(account: Account) -> str:
    title, figures = escape(account.title), "".join(map(_figure, account.pictures))
    return (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{title}</title>\n<style>{_STYLE}</style>\n</head>\n<body>\n<h1>{title}</h1>\n"
        f"{words(account)}{figures}<h2>The figures</h2>\n{_table(account.table)}\n"
        "</body>\n</html>\n"
    )


def _table(table: pd.DataFrame) -> str:
    has_labels = table.index.tolist() not in (["decision"], ["0"])
    classes = "labelled" if has_labels else None
    with pd.option_context("display.max_colwidth", None):
        return table.to_html(border=0, justify="right", index=has_labels, classes=classes)


def _figure(picture: Picture) -> str:
    """Its text stays text, so the browser draws any alphabet that matplotlib lacks."""
    import matplotlib.pyplot as plt

    image, settings = (
        io.BytesIO(),
        {"svg.fonttype": "none", "svg.hashsalt": "", "text.usetex": False},
    )
    with plt.ioff(), plt.rc_context(settings), quiet.ignoring(UserWarning):
        figure = np.ravel(picture.draw())[0].figure
        try:
            figure.savefig(image, format="svg", metadata={"Date": None})
        finally:
            plt.close(figure)
    source, caption = base64.b64encode(image.getvalue()).decode(), escape(picture.caption)
    return (
        f'<figure><img alt="{caption}" src="data:image/svg+xml;base64,{source}">'
        f"<figcaption>{caption}</figcaption></figure>\n"
    )
