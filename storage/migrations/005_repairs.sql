-- What the collector keeps from one collection to the next, as JSON.
ALTER TABLE internal.sources ADD COLUMN memory VARCHAR DEFAULT '{}';

-- The rows of each source's last good listing that could not become offers.
CREATE TABLE internal.unreadable (
    source VARCHAR NOT NULL,
    place VARCHAR NOT NULL,
    reason VARCHAR NOT NULL,
    since TIMESTAMPTZ NOT NULL,
    displaced VARCHAR NOT NULL  -- JSON: the keys of the offers that vanished when it appeared
);

CREATE TABLE internal.repairs (repaired_at TIMESTAMPTZ NOT NULL, detail VARCHAR NOT NULL, announced BOOLEAN NOT NULL);

CREATE VIEW unreadable_rows AS SELECT source, place, reason, since FROM internal.unreadable;

COMMENT ON VIEW unreadable_rows IS 'One row for each row of a source''s last good listing that could not become an offer';
COMMENT ON COLUMN unreadable_rows.source IS 'The source that was read';
COMMENT ON COLUMN unreadable_rows.place IS 'A line number, SKU or label';
COMMENT ON COLUMN unreadable_rows.reason IS 'What is wrong with it';
COMMENT ON COLUMN unreadable_rows.since IS 'When it was first rejected';
