from runfare.util.formatting import counted


def test_only_one_is_singular():
    assert [counted(number, "offer") for number in (0, 1, 1200)] == ["0 offers", "1 offer", "1,200 offers"]
