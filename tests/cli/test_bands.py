import json
from xml.etree import ElementTree

import pytest

from spfusion import process
from spfusion.cli.app import main
from spfusion.science.simulator import simulate


@pytest.fixture
def sheet(tmp_path):
    """Two materials that differ most between 650 and 472 nm, which is not the default pair."""
    rows = [
        f"{nm};20;{5 if nm < 500 else 40 if 600 < nm < 700 else 20}" for nm in range(400, 800, 5)
    ]
    (tmp_path / "sheet.csv").write_text("\n".join(["nm;[red]grey;$\\x$ cloth", *rows]))
    return tmp_path / "sheet.csv"


def bands(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(["bands", *map(str, arguments)])
    output = capsys.readouterr()
    return stop.value.code, [
        " ".join(line.split()) for line in (output.out + output.err).splitlines()
    ]


def test_it_shows_how_curves_were_read_ranks_pairs_and_plots(sheet, capsys):
    plot = sheet.parent / "plots/bands.svg"
    code, lines = bands(capsys, sheet, "--plot", plot)
    assert code == 0
    assert "[red]grey column 2, percent 400-795 0.200 0.200 0.200 0.200" in lines
    assert lines[5] == "650nm - 472nm 0.946 0.350"
    assert "Best: --set spectral.pair=650nm,472nm" in lines
    assert ElementTree.parse(plot).getroot().tag.endswith("svg")
    assert "$\\x$ cloth" in plot.read_text("utf-8")


@pytest.mark.parametrize(
    ("filters", "cause"),
    [
        ("532,nir", "does not cover the band at 840 nm"),
        ("532", "two or more"),
        ("532,x:3", "'x:3'"),
    ],
)
def test_filters_that_do_not_fit_are_one_line(sheet, capsys, filters, cause):
    code, (line,) = bands(capsys, sheet, "--filters", filters)
    assert code == 1 and cause in line


def test_a_run_takes_its_pair_from_the_spectra(sheet):
    spectra = {"grey": {"file": sheet, "column": 2}, "cloth": sheet}
    scene = simulate((96, 96), shift=0, rotation=0)[0].drop_dims(["band", "angle"])
    products = process(scene, {"spectral": {"spectra": spectra}, "register": {"enabled": False}})
    assert json.loads(products.attrs["basis"])["pair"] == ["650nm", "472nm"]
