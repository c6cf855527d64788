-- Spans taken out of the history because the clock went back past them. They return if it was the later clock that erred.
CREATE TABLE internal.withheld (
    offer_id INTEGER NOT NULL,
    usd_per_hour DOUBLE NOT NULL,
    available BOOLEAN,
    valid_from TIMESTAMPTZ NOT NULL,
    valid_to TIMESTAMPTZ NOT NULL,
    first_cycle TIMESTAMPTZ NOT NULL,  -- of those that were taken out together
    last_cycle TIMESTAMPTZ NOT NULL
);
