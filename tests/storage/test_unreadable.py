from runfare.catalog.collection import Rejection
from runfare.storage.unreadable import unreadable_instead_of, unreadable_rows
from tests.support.store import hour, offer, record

TYPO, NOTE = "the price '2.1O' is not a number", "no GPU is named"


def key(sku):
    return offer(sku).key


def test_a_row_that_stops_being_readable_stands_for_the_offer_that_vanished(db):
    record(db, hour(0), offer("a"), offer("b"), offer("c"), rejected=[Rejection("line 9", NOTE)])
    record(db, hour(1), offer("a"), offer("b"), rejected=[Rejection("line 8", NOTE)])
    assert unreadable_instead_of(db, key("c")) is None  # it was deleted, which moved the other line

    record(db, hour(2), offer("b"), rejected=[Rejection("line 2", TYPO), Rejection("line 8", NOTE)])
    record(db, hour(3), outcome="failed")
    assert [(row.row, row.since) for row in unreadable_rows(db)["acme"]] == [("line 2", hour(2)), ("line 8", hour(0))]
    assert unreadable_instead_of(db, key("a")).reason == TYPO

    record(db, hour(4), offer("b"), rejected=[Rejection("line 2", "another typo"), Rejection("line 8", NOTE)])
    assert unreadable_instead_of(db, key("a")).reason == "another typo"
    record(db, hour(5), offer("a"), offer("b"))
    assert unreadable_rows(db) == {}


def test_a_withdrawn_row_is_really_gone(db):
    record(db, hour(0), offer("a"), offer("b"))
    record(db, hour(1), offer("b"), rejected=[Rejection("line 2", "withdrawn: it is struck through")])
    assert unreadable_rows(db) == {}
