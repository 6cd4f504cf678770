import json
import shutil

import pytest
from typer.testing import CliRunner

from reliax.cli import build_app
from reliax.errors import FeedError
from reliax.reproduce import published
from reliax.reproduce.protocols import reproduce

MAIN = ("AUC", "Coverage at 95%", "Mean set size at 95%", "ECE, raw", "ECE, temperature", "ECE, bracket")


def test_the_main_figures_land_within_two_spreads_of_the_published_ones(data_dir, tmp_path):
    arguments = ["reproduce", str(data_dir), "--main-only", "--json", "--out", str(tmp_path)]
    result = CliRunner().invoke(build_app(), arguments)
    assert result.exit_code == 0, result.exception
    rows = {(row["section"], row["figure"]): row for row in json.loads(result.stdout)}
    wanted = [(section, name) for section in (published.TAIWAN, published.GERMAN) for name in MAIN]
    wanted += [(published.REFERRAL, "Confidence: errors caught"), (published.REFERRAL, "Confidence: AURC")]
    assert [rows[key] for key in wanted if not rows[key]["agrees"]] == []
    assert rows[published.DRIFT, "Stable: share of streams that alarm"]["ours"] == "0.0 ± 0.0"
    assert rows[published.DRIFT, "Late payers: share of streams that alarm"]["ours"] == "1.0 ± 0.0"
    assert all((tmp_path / name).read_bytes()[1:4] == b"PNG" for name in ("reliability.png", "drift.png"))


def test_a_figure_beyond_two_spreads_is_a_miss():
    for ours, agrees in [([0.788, 0.790], True), ([0.789, 0.793], False)]:
        assert [row.agrees for row in published.compare({(published.TAIWAN, "AUC"): ours})] == [agrees]


def test_a_file_that_is_not_the_published_one_is_refused(data_dir, tmp_path):
    with pytest.raises(FeedError, match=r"taiwan\.csv"):
        reproduce(tmp_path)
    shutil.copy(data_dir / "german.data", tmp_path)
    (tmp_path / "taiwan.csv").write_text(
        "".join((data_dir / "taiwan.csv").read_text().splitlines(True)[:101])
    )
    with pytest.raises(FeedError, match="has 100 rows"):
        reproduce(tmp_path)
