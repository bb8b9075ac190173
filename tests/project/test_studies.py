import json

import pytest

from benchmarks import studies

pytestmark = pytest.mark.long


def test_a_study_resumes_and_reports(tmp_path, capsys):
    first = studies.run(tmp_path, ["gaussian_20"], 1, 1)
    saved = tmp_path / "gaussian_20-0.json"
    written = saved.stat().st_mtime_ns
    (tmp_path / "gaussian_20-1.partial").write_text("{interrupted")
    both = studies.run(tmp_path, ["gaussian_20"], 2, 1)
    assert saved.stat().st_mtime_ns == written and len(both) == 2 * len(first)
    assert capsys.readouterr().out.count("1 new replications") == 2
    assert {r["method"] for r in json.loads(saved.read_text())["records"]} == set(studies.METHODS)
    table = studies.report(both)
    assert table.loc[("gaussian_20", "RoBAS", -1), "mean"] == pytest.approx(19, abs=4)
    assert table.loc[("gaussian_20", "BAS_PP", 0.001), "mean"] > 30
    studies.draw(table, tmp_path)
    assert (tmp_path / "frontier_gaussian.png").exists()
