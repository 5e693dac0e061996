import pandas as pd

from funduscope.io.csv_writer import write_csv


def test_write_csv_escapes_formulas_and_preserves_types(tmp_path):
    rows = [{"name": "=1+1", "x": -2.5, "ok": True}, {"name": '眼, "a"\nb', "x": None, "ok": False}]
    write_csv(tmp_path / "a.csv", ["name", "x", "ok"], rows)
    table = pd.read_csv(tmp_path / "a.csv")
    assert table.name.tolist() == ["'=1+1", '眼, "a"\nb']
    assert table.x[0] == -2.5 and table.x.isna()[1] and table.ok.dtype == bool
    assert (tmp_path / "a.csv").read_bytes().startswith(b"\xef\xbb\xbf")
