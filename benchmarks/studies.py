"""Every study of the RoBAS paper, with its five methods. Run it again to resume."""

import argparse
import json
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import robas_ppl as rp
from benchmarks.common import figure, robust, show
from benchmarks.study_designs import STUDIES

TEST_ROWS = 50
MMD_RADII, KL_RADII = (1e-4, 0.01, 0.1, 0.3, 1.0), (1e-3, 0.03, 0.3, 1.0, 3.0)
METHODS = ("RoBAS", "empirical MMD", "BAS_PP", "BAS_PE", "BDRO")


def replicate(name, seed):
    """A record for each method and radius. The radius -1 stands for RoBAS at `Credible()`."""
    study, rng, started = STUDIES[name], np.random.default_rng([seed, *name.encode()]), time.time()
    y, test, records = study.training(rng), study.clean(rng, TEST_ROWS), []
    model = robust(study.model, study.cost, seed=seed)

    def record(method, radius, x, **more):
        left = x - test.reshape(TEST_ROWS, -1)
        costs = -test @ x if "portfolio" in name else np.maximum(3 * left, -8 * left).sum(axis=1)
        records.append(
            {
                "method": method,
                "radius": radius,
                "mean": costs.mean(),
                "square": (costs**2).mean(),
                **more,
            }
        )

    def sweep(method, fit, ambiguity, radii):
        for radius, x in zip(radii, figure(fit.decide(ambiguity=ambiguity), "x"), strict=True):
            record(method, radius, x)

    def ball(lower, upper):
        """The paper's discretisation: 200 further points, spread over this range."""
        return rp.MMD(MMD_RADII, support=rng.uniform(lower, upper, (200, np.size(lower))))

    fit = model.fit(y)
    default = fit.decide(ambiguity=rp.MMD(rp.Credible()))
    record(
        "RoBAS",
        -1,
        figure(default, "x"),
        chosen=figure(default, "radius"),
        covered=float(figure(default) >= study.true_cost(figure(default, "x"))),
        flagged=float(figure(default, "outlier", "diagnostics").sum()),
        rejected=float(figure(default, "misfit_p_value", "diagnostics") < 0.05),
    )
    limits = (figure(default, f"support_{side}", "diagnostics") for side in ("lower", "upper"))
    sweep("RoBAS", fit, ball(*limits), MMD_RADII)
    fit = model.using(posterior=rp.Empirical()).fit(y)
    sweep("empirical MMD", fit, ball(y.min(axis=0), y.max(axis=0)), MMD_RADII)
    fit = model.using(posterior=rp.Trace(study.bayes(rng, y))).fit(y)
    sweep("BAS_PP", fit, rp.KL(KL_RADII), KL_RADII)
    sweep("BDRO", fit, rp.BayesianKL(KL_RADII), KL_RADII)
    # BAS_PE is empty below G, so its radii are counted from there.
    floor = figure(fit.decide(ambiguity=rp.ExpectedKL(50)), "minimum_radius", "diagnostics")
    sweep("BAS_PE", fit, rp.ExpectedKL(floor + np.array(KL_RADII)), KL_RADII)
    return {"study": name, "seed": seed, "seconds": time.time() - started, "records": records}


def _save(folder, name, seed):
    partial = folder / f"{name}-{seed}.partial"
    partial.write_text(json.dumps(replicate(name, seed)))
    partial.replace(partial.with_suffix(".json"))


def run(folder, names, replications, workers):
    jobs = [(name, seed) for name in names for seed in range(replications)]
    left = [job for job in jobs if not (folder / "{}-{}.json".format(*job)).exists()]
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        try:
            for future in [pool.submit(_save, folder, *job) for job in left]:
                future.result()
        finally:
            pool.shutdown(cancel_futures=True)
    saved = [json.loads((folder / "{}-{}.json".format(*job)).read_text()) for job in jobs]
    minutes = sum(s["seconds"] for s in saved) / workers / 60
    print(f"{len(left)} new replications; all took {minutes:.1f} min on {workers} workers")
    return pd.json_normalize(saved, "records", ["study", "seed"])


def report(records):
    grouped = records.groupby(["study", "method", "radius"], sort=False)
    table = grouped["mean"].agg(["mean", "sem"])
    table["variance"] = grouped["square"].mean() - table["mean"] ** 2
    table = table.sort_index()
    shown = [(m, r) for m in METHODS[:2] for r in (0.01, 0.1)] + [(m, 0.001) for m in METHODS[2:]]
    show("study", *(f"{method} {radius}" for method, radius in shown))
    cell = "{:.4g} ± {:.2g} / {:.4g}".format
    for name in records["study"].unique():
        show(name, *(cell(*table.loc[name, *entry]) for entry in shown))
    show("study", "cost", "median radius", "coverage", "rows flagged", "misfit p < 0.05")
    for name, rows in records[records["radius"] < 0].groupby("study", sort=False):
        show(
            name,
            cell(*table.loc[name, "RoBAS", -1]),
            rows["chosen"].median(),
            *rows[["covered", "flagged", "rejected"]].mean(),
        )
    return table


def draw(table, folder):
    """Figures 3 to 5, each curve running from its smallest radius (the large marker)."""
    for family in dict.fromkeys(name.split("_")[0] for name in table.index.levels[0]):
        names = [name for name in table.index.levels[0] if name.startswith(family)]
        fig, axes = plt.subplots(
            1, len(names), figsize=(3.7 * len(names), 3.6), squeeze=False, layout="constrained"
        )
        for ax, name in zip(axes[0], names, strict=True):
            for method, marker in zip(METHODS, "os^vD", strict=True):
                curve = table.loc[name, method].loc[0:]
                (line,) = ax.plot(
                    curve["variance"],
                    curve["mean"],
                    marker=marker,
                    markersize=3.5,
                    linewidth=1,
                    label=method,
                )
                ax.plot(
                    *curve.iloc[0][["variance", "mean"]],
                    marker,
                    color=line.get_color(),
                    markersize=7,
                )
            default = table.loc[name, "RoBAS", -1]
            ax.plot(
                default["variance"],
                default["mean"],
                "k*",
                markersize=11,
                label="RoBAS, Credible()",
            )
            # The widest radii are far off, and would hide the rest.
            starts = table.loc[name].query("radius >= 0").groupby("method").first()
            ax.set_xlim(right=min(ax.get_xlim()[1], 1.4 * starts["variance"].max()))
            if starts["mean"].min() > 0:
                low, high = table.loc[name, "mean"].min(), 1.4 * starts["mean"].max()
                ax.set_ylim(0.94 * low, min(ax.get_ylim()[1], high))
            ax.set_xlim(left=0.85 * table.loc[name, "variance"].min())
            number = name.split("_")[1]
            title = (
                f"bimodal, D={number}" if family == "bimodal" else f"{family}, {number}% outliers"
            )
            ax.set(title=title, xlabel="variance of cost", ylabel="mean cost")
        fig.legend(
            *ax.get_legend_handles_labels(),
            loc="outside lower center",
            ncols=6,
            frameon=False,
            fontsize="small",
        )
        fig.savefig(folder / f"frontier_{family}.png", dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=100)
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("out/studies"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    draw(
        report(run(options.out, options.studies, options.replications, options.workers)),
        options.out,
    )
