-- What each channel still has to be told. A row leaves when it is delivered or given up; delivery_log remembers which.
CREATE SEQUENCE internal.outbox_ids;

CREATE TABLE internal.outbox (
    id BIGINT NOT NULL DEFAULT nextval('internal.outbox_ids'),
    channel VARCHAR NOT NULL,
    kind VARCHAR NOT NULL,            -- alerts or digest
    queued_at TIMESTAMPTZ NOT NULL,
    payload VARCHAR NOT NULL,         -- JSON, see notify/payload.py
    only_to VARCHAR[],                -- the mail recipients who still lack it; null for all
    failures INTEGER NOT NULL DEFAULT 0,
    refused BOOLEAN NOT NULL DEFAULT false,
    next_attempt TIMESTAMPTZ,
    last_error VARCHAR
);

CREATE TABLE internal.delivery_log (
    attempted_at TIMESTAMPTZ NOT NULL,
    channel VARCHAR NOT NULL,
    kind VARCHAR NOT NULL,
    message_id VARCHAR NOT NULL,
    outcome VARCHAR NOT NULL,
    error VARCHAR,
    alerts INTEGER NOT NULL,
    workloads VARCHAR[] NOT NULL,
    queued_at TIMESTAMPTZ NOT NULL,
    retry_after TIMESTAMPTZ,
    settings_mark VARCHAR NOT NULL    -- changes when the channel's settings do
);

-- The digest that each channel last received, which the next one is compared with.
CREATE TABLE internal.digests_sent (channel VARCHAR NOT NULL, payload VARCHAR NOT NULL);

-- At most one row.
CREATE TABLE internal.digest_clock (schedule VARCHAR NOT NULL, handled_until TIMESTAMPTZ NOT NULL, last_queued TIMESTAMPTZ);

CREATE VIEW deliveries AS
SELECT attempted_at, channel, kind, outcome, outcome = 'sent' AS ok, error, alerts, workloads, queued_at, retry_after,
       message_id
FROM internal.delivery_log;

COMMENT ON VIEW deliveries IS 'One row for each attempt to deliver a message of alerts or a digest to a channel.';
COMMENT ON COLUMN deliveries.attempted_at IS 'When the attempt ended.';
COMMENT ON COLUMN deliveries.channel IS 'The channel''s name in the config.';
COMMENT ON COLUMN deliveries.kind IS 'alerts or digest.';
COMMENT ON COLUMN deliveries.outcome IS 'sent; partial (some mail recipients refused); failed (will be retried); refused (a permanent error: set aside); dropped (given up).';
COMMENT ON COLUMN deliveries.ok IS 'Whether the outcome is sent.';
COMMENT ON COLUMN deliveries.error IS 'What went wrong, free of secrets.';
COMMENT ON COLUMN deliveries.alerts IS 'Alerts in the message; 0 for a digest.';
COMMENT ON COLUMN deliveries.workloads IS 'The workloads that the message is about.';
COMMENT ON COLUMN deliveries.queued_at IS 'When the oldest part of the message was queued.';
COMMENT ON COLUMN deliveries.retry_after IS 'Until when the server asked to be left alone.';
COMMENT ON COLUMN deliveries.message_id IS 'The same for every attempt with the same content; the id in a webhook''s body.';
