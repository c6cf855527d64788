import gzip

from tests.support.expected import fixture

OFFER_FIELDS = "provider sku label gpu vram_gb gpu_count max_nodes tier term_months region usd_per_hour available"


def test_a_saved_reply_is_recognised_by_its_content(cli):
    (cli.folder / "saved.html").write_bytes(gzip.compress(fixture("runpod", "graphql.json")))
    parsed = cli.json("parse", "runpod", "saved.html")
    assert {*OFFER_FIELDS.split(), "usd_per_gpu_hour"} <= parsed["offers"][0].keys()
    assert [rejection["reason"] for rejection in parsed["rejected"]] == ["a MIG slice is not a whole GPU"]
    assert not cli.data_dir.exists()


def test_the_table_marks_suspect_prices(cli):
    shown = cli("parse", "runpod", "-", stdin=fixture("runpod", "page.html").decode()).stdout
    assert "! $1.25" in shown and "Offers: 3. Rejected rows: 0." in shown


def test_a_price_file_shows_its_unknown_gpus_and_rejected_rows(cli):
    cli.write("quotes.csv", "provider,gpu,usd_per_hour\nacme,ZX900,4\nacme,L4,\n")
    shown = cli("parse", "file", "quotes.csv").stdout
    assert "? ZX900" in shown and "Rejected line 3" in shown


def test_bad_input_exits_2_with_its_cause(cli):
    cli.write("login.html", "<title>Sign in</title>")
    assert "did you mean 'lambda'" in cli("parse", "lamda", "login.html", code=2).stderr
    assert "login.html: found no price table" in cli("parse", "lambda", "login.html", code=2).stderr
    assert "absent.json: No such file" in cli("parse", "lambda", "absent.json", code=2).stderr
