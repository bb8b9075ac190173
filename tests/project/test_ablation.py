"""The ablation turns off each of the default's constants, and resumes where it stopped."""

from dataclasses import fields

import pandas as pd
import pytest

from benchmarks.ablation import __main__ as command
from benchmarks.ablation.designs import DESIGNS
from benchmarks.ablation.variants import VARIANTS
from robas_ppl.calibration.tuning import Tuning


def test_every_constant_has_a_variant():
    changed = {name for variant in VARIANTS.values() for name in variant.tuning}
    assert changed == {field.name for field in fields(Tuning)}


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::robas_ppl.RobasWarning")
def test_judging_the_rows_pays_on_the_contaminated_gaussian(tmp_path, monkeypatch, capsys):
    def one_study(half, repeat):
        return [task for task in DESIGNS["studies"](half, repeat) if "gaussian_20" in task.name]

    monkeypatch.setattr(command, "DESIGNS", {"studies": one_study})
    arguments = ["--repeats", "2", "--out", str(tmp_path), "--variants", "Nominal"]
    command.main(arguments)
    command.main([*arguments, "no row is an error"])
    found = pd.read_csv(tmp_path / "reported.csv")
    regrets = found.groupby("variant").regret.mean()
    assert len(found) == 4 and regrets["Nominal"] < 10 < regrets["no row is an error"]
    assert "| no row is an error |" in capsys.readouterr().out
