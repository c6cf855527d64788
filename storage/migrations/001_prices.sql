-- Prices, their history and its rollups. Everything here must also bind in DuckDB 1.4.

-- An offer without its price and stock. Spans point here, which keeps them narrow.
CREATE TABLE internal.offers (
    offer_id INTEGER NOT NULL,
    source VARCHAR NOT NULL,
    provider VARCHAR NOT NULL,
    sku VARCHAR NOT NULL,
    label VARCHAR NOT NULL,
    gpu VARCHAR,
    vram_gb DOUBLE,
    gpu_count INTEGER NOT NULL,
    max_nodes INTEGER NOT NULL,
    tier VARCHAR NOT NULL,
    term_months DOUBLE,
    region VARCHAR,
    min_nodes INTEGER NOT NULL,
    billing_seconds BIGINT NOT NULL,
    minimum_seconds BIGINT NOT NULL,
    disk_usd_per_gb_month DOUBLE NOT NULL,
    included_disk_gb DOUBLE,
    max_disk_gb DOUBLE,
    rentable_until TIMESTAMPTZ,
    url VARCHAR,
    suspect VARCHAR,
    second_hand BOOLEAN NOT NULL
);

-- Spans that have ended, in about the order in which they did.
CREATE TABLE internal.ended (
    offer_id INTEGER NOT NULL,
    usd_per_hour DOUBLE NOT NULL,
    available BOOLEAN,
    valid_from TIMESTAMPTZ NOT NULL,
    valid_to TIMESTAMPTZ NOT NULL
);

-- Each source's last good listing, which is also its open spans.
CREATE TABLE internal.listed AS
SELECT offers.* EXCLUDE (offer_id), usd_per_hour, available, valid_from, NULL::UBIGINT AS fingerprint
FROM internal.offers JOIN internal.ended USING (offer_id);

CREATE TABLE internal.sources (
    source VARCHAR NOT NULL,
    origin VARCHAR NOT NULL,  -- collected, file (an imported price file) or export (collected elsewhere)
    last_attempt TIMESTAMPTZ,
    last_ok TIMESTAMPTZ,
    latest TIMESTAMPTZ,  -- last_ok, but never earlier than it has been: no span starts after this
    known_until TIMESTAMPTZ,  -- where its open spans end unless it is heard from again
    down BOOLEAN NOT NULL,  -- known_until has passed, and is final
    route VARCHAR,
    offers INTEGER NOT NULL,
    failures INTEGER NOT NULL,
    error VARCHAR,
    skus_by_route VARCHAR NOT NULL,  -- JSON
    held_skus VARCHAR NOT NULL,  -- JSON
    stands_until TIMESTAMPTZ  -- of a file: where newer prices from any source begin, else the year 9999
);

CREATE TABLE internal.collections (
    source VARCHAR NOT NULL,
    collected_at TIMESTAMPTZ NOT NULL,
    route VARCHAR,
    outcome VARCHAR NOT NULL,
    offers INTEGER NOT NULL,
    rejected INTEGER NOT NULL,
    changed INTEGER NOT NULL,
    error VARCHAR,
    seconds DOUBLE NOT NULL
);

-- The snapshot times of imported price files: a later import may put older data between them.
CREATE TABLE internal.imported_times (source VARCHAR NOT NULL, observed_at TIMESTAMPTZ NOT NULL);

CREATE TABLE internal.gpus (
    gpu VARCHAR NOT NULL,
    vendor VARCHAR,
    architecture VARCHAR,
    segment VARCHAR,
    vram_gb DOUBLE,
    mem_bw_gbs DOUBLE,
    bf16_dense_tflops DOUBLE,
    fp16_dense_tflops DOUBLE,
    fp8_dense_tflops DOUBLE,
    fp32_tflops DOUBLE,
    link VARCHAR,
    link_gbs_per_direction DOUBLE,
    tdp_w DOUBLE
);

-- internal.daily holds the days before this one, and internal.lows this one too.
CREATE TABLE internal.rolled AS SELECT DATE '1970-01-01' AS open_day;

CREATE TABLE internal.daily (
    day DATE NOT NULL,
    provider VARCHAR NOT NULL,
    gpu VARCHAR NOT NULL,
    tier VARCHAR NOT NULL,
    min_usd_per_gpu_hour DOUBLE NOT NULL,
    mean_usd_per_gpu_hour DOUBLE NOT NULL,
    max_usd_per_gpu_hour DOUBLE NOT NULL,
    in_stock_share DOUBLE
);

-- Hardware and terms. A run is billed for the same hours and disk on every offer of one kind.
CREATE TABLE internal.kinds AS
SELECT 0 AS kind_id, gpu, vram_gb, gpu_count, min_nodes, max_nodes, tier, term_months,
    billing_seconds, minimum_seconds, disk_usd_per_gb_month, included_disk_gb
FROM internal.offers;

-- The lowest rentable price of each kind of instance on recent days. A kind may have several rows a day.
CREATE TABLE internal.lows (
    day DATE NOT NULL,
    source VARCHAR NOT NULL,
    provider VARCHAR NOT NULL,
    kind_id INTEGER NOT NULL,
    available BOOLEAN,
    usd_per_gpu_hour DOUBLE NOT NULL
);

-- The lowest of those among all sellers, for days that have ended. Most workloads need no more.
CREATE TABLE internal.best_lows AS FROM internal.lows;

CREATE VIEW internal.spans AS
SELECT source, provider, sku, label, gpu, vram_gb, gpu_count, max_nodes, tier, term_months, region,
    usd_per_hour, usd_per_hour / gpu_count AS usd_per_gpu_hour, available,
    min_nodes, billing_seconds, minimum_seconds, disk_usd_per_gb_month, included_disk_gb, max_disk_gb,
    rentable_until, url, suspect, second_hand, valid_from, valid_to, known_until, stands_until
FROM (
    SELECT offers.* EXCLUDE (offer_id), usd_per_hour, available, valid_from, valid_to,
        valid_to AS known_until, valid_to AS stands_until
    FROM internal.ended JOIN internal.offers USING (offer_id)
    UNION ALL
    SELECT listed.* EXCLUDE (fingerprint), CASE WHEN down THEN known_until END,
        known_until, greatest(known_until, stands_until)
    FROM internal.listed JOIN internal.sources USING (source)
);

CREATE VIEW price_history AS SELECT * EXCLUDE (stands_until) FROM internal.spans;

CREATE VIEW current_prices AS
SELECT source, provider, sku, label, gpu, vram_gb, gpu_count, max_nodes, tier, term_months, region,
    usd_per_hour, usd_per_hour / gpu_count AS usd_per_gpu_hour, available,
    min_nodes, billing_seconds, minimum_seconds, disk_usd_per_gb_month, included_disk_gb, max_disk_gb,
    rentable_until, url, suspect, second_hand, valid_from, last_ok AS last_seen, known_until < now() AS stale
FROM internal.listed JOIN internal.sources USING (source)
WHERE origin = 'collected' AND NOT down;

CREATE MACRO prices_at(t) AS TABLE
SELECT * EXCLUDE (stands_until) FROM internal.spans WHERE valid_from <= t::TIMESTAMPTZ AND t::TIMESTAMPTZ < stands_until;

-- Trusted spans cut at each UTC midnight. Microseconds keep the reader's time zone out of it.
CREATE MACRO internal.day_parts(since_us, until_us) AS TABLE
SELECT DATE '1970-01-01' + day_number::INTEGER AS day, *,
    least(end_us, (day_number + 1) * 86400000000) - greatest(start_us, day_number * 86400000000) AS held_us
FROM (
    SELECT *, unnest(range(start_us // 86400000000, (end_us - 1) // 86400000000 + 1)) AS day_number
    FROM (
        SELECT *, greatest(epoch_us(valid_from), since_us) AS start_us, least(epoch_us(known_until), until_us) AS end_us
        FROM price_history
        WHERE known_until > make_timestamptz(since_us) AND valid_from < make_timestamptz(until_us)
            AND gpu IS NOT NULL AND suspect IS NULL
    )
    WHERE start_us < end_us
);

CREATE MACRO internal.days(since_us, until_us) AS TABLE
SELECT day, provider, gpu, tier,
    min(usd_per_gpu_hour) AS min_usd_per_gpu_hour,
    -- Rounding must not take the mean of equal prices away from that price.
    least(greatest(sum(usd_per_gpu_hour * held_us) / sum(held_us), min(usd_per_gpu_hour)), max(usd_per_gpu_hour))
        AS mean_usd_per_gpu_hour,
    max(usd_per_gpu_hour) AS max_usd_per_gpu_hour,
    sum(held_us * available::INTEGER) / sum(CASE WHEN available IS NOT NULL THEN held_us END) AS in_stock_share
FROM internal.day_parts(since_us, until_us)
GROUP BY day, provider, gpu, tier;

CREATE VIEW daily_prices AS
SELECT * FROM internal.daily
UNION ALL
SELECT * FROM internal.days((SELECT epoch_us(open_day) FROM internal.rolled), epoch_us(now()));

CREATE VIEW sources AS
SELECT source, origin <> 'collected' AS imported, last_attempt, last_ok, known_until, route, offers, failures, error
FROM internal.sources;

CREATE VIEW collections AS SELECT * FROM internal.collections;

CREATE VIEW gpus AS SELECT * FROM internal.gpus;

COMMENT ON VIEW price_history IS 'One row for each span in which an offer''s price and stock held';
COMMENT ON COLUMN price_history.source IS 'Where runfare read the price: a collected source or an imported file';
COMMENT ON COLUMN price_history.provider IS 'The cloud that one rents from';
COMMENT ON COLUMN price_history.sku IS 'The provider''s id for the instance';
COMMENT ON COLUMN price_history.label IS 'The provider''s own name for the GPU';
COMMENT ON COLUMN price_history.gpu IS 'The id in the gpus view; null when the label is unrecognised';
COMMENT ON COLUMN price_history.vram_gb IS 'Memory of one GPU as the provider reports it; null if it does not';
COMMENT ON COLUMN price_history.gpu_count IS 'GPUs in one instance';
COMMENT ON COLUMN price_history.max_nodes IS 'Most instances that one run can join';
COMMENT ON COLUMN price_history.tier IS 'on-demand, community, spot or reserved';
COMMENT ON COLUMN price_history.term_months IS 'Length of the commitment; null when there is none';
COMMENT ON COLUMN price_history.region IS 'The provider''s name for the region; null if unknown';
COMMENT ON COLUMN price_history.usd_per_hour IS 'List price of the whole instance, before any discount';
COMMENT ON COLUMN price_history.usd_per_gpu_hour IS 'usd_per_hour divided by gpu_count';
COMMENT ON COLUMN price_history.available IS 'True in stock, false sold out, null unknown';
COMMENT ON COLUMN price_history.min_nodes IS 'Fewest instances that can be rented';
COMMENT ON COLUMN price_history.billing_seconds IS 'Billed time is rounded up to a multiple of this';
COMMENT ON COLUMN price_history.minimum_seconds IS 'Least time billed';
COMMENT ON COLUMN price_history.disk_usd_per_gb_month IS 'Price of disk beyond included_disk_gb';
COMMENT ON COLUMN price_history.included_disk_gb IS 'Disk that comes with the instance';
COMMENT ON COLUMN price_history.max_disk_gb IS 'Most disk that the host can give; null for no known limit';
COMMENT ON COLUMN price_history.rentable_until IS 'When a marketplace host withdraws the machine';
COMMENT ON COLUMN price_history.url IS 'Where to rent it';
COMMENT ON COLUMN price_history.suspect IS 'Why the price may not be real; null for a trusted price';
COMMENT ON COLUMN price_history.second_hand IS 'True when a third party reported the price';
COMMENT ON COLUMN price_history.valid_from IS 'When this price and stock were first seen';
COMMENT ON COLUMN price_history.valid_to IS 'When the span ended (exclusive); null while it holds';
COMMENT ON COLUMN price_history.known_until IS 'valid_to, or for an open span the time at which it ends unless seen again';
COMMENT ON MACRO TABLE prices_at IS 'The rows of price_history that held at time t. An import''s last prices stand until newer ones begin';

COMMENT ON VIEW current_prices IS 'One row for each offer listed now';
COMMENT ON COLUMN current_prices.source IS 'Where runfare read the price';
COMMENT ON COLUMN current_prices.provider IS 'The cloud that one rents from';
COMMENT ON COLUMN current_prices.sku IS 'The provider''s id for the instance';
COMMENT ON COLUMN current_prices.label IS 'The provider''s own name for the GPU';
COMMENT ON COLUMN current_prices.gpu IS 'The id in the gpus view; null when the label is unrecognised';
COMMENT ON COLUMN current_prices.vram_gb IS 'Memory of one GPU as the provider reports it; null if it does not';
COMMENT ON COLUMN current_prices.gpu_count IS 'GPUs in one instance';
COMMENT ON COLUMN current_prices.max_nodes IS 'Most instances that one run can join';
COMMENT ON COLUMN current_prices.tier IS 'on-demand, community, spot or reserved';
COMMENT ON COLUMN current_prices.term_months IS 'Length of the commitment; null when there is none';
COMMENT ON COLUMN current_prices.region IS 'The provider''s name for the region; null if unknown';
COMMENT ON COLUMN current_prices.usd_per_hour IS 'List price of the whole instance, before any discount';
COMMENT ON COLUMN current_prices.usd_per_gpu_hour IS 'usd_per_hour divided by gpu_count';
COMMENT ON COLUMN current_prices.available IS 'True in stock, false sold out, null unknown';
COMMENT ON COLUMN current_prices.min_nodes IS 'Fewest instances that can be rented';
COMMENT ON COLUMN current_prices.billing_seconds IS 'Billed time is rounded up to a multiple of this';
COMMENT ON COLUMN current_prices.minimum_seconds IS 'Least time billed';
COMMENT ON COLUMN current_prices.disk_usd_per_gb_month IS 'Price of disk beyond included_disk_gb';
COMMENT ON COLUMN current_prices.included_disk_gb IS 'Disk that comes with the instance';
COMMENT ON COLUMN current_prices.max_disk_gb IS 'Most disk that the host can give; null for no known limit';
COMMENT ON COLUMN current_prices.rentable_until IS 'When a marketplace host withdraws the machine';
COMMENT ON COLUMN current_prices.url IS 'Where to rent it';
COMMENT ON COLUMN current_prices.suspect IS 'Why the price may not be real; null for a trusted price';
COMMENT ON COLUMN current_prices.second_hand IS 'True when a third party reported the price';
COMMENT ON COLUMN current_prices.valid_from IS 'When this price and stock were first seen';
COMMENT ON COLUMN current_prices.last_seen IS 'When its source last answered';
COMMENT ON COLUMN current_prices.stale IS 'True when last_seen is now older than the source''s max_age';

COMMENT ON VIEW daily_prices IS 'One row for each day, provider, GPU and tier, without suspect prices';
COMMENT ON COLUMN daily_prices.day IS 'The UTC day; today counts up to now';
COMMENT ON COLUMN daily_prices.provider IS 'The cloud that one rents from';
COMMENT ON COLUMN daily_prices.gpu IS 'The id in the gpus view';
COMMENT ON COLUMN daily_prices.tier IS 'on-demand, community, spot or reserved';
COMMENT ON COLUMN daily_prices.min_usd_per_gpu_hour IS 'Lowest listed price, in stock or not';
COMMENT ON COLUMN daily_prices.mean_usd_per_gpu_hour IS 'Mean over offers, weighted by the time each price held';
COMMENT ON COLUMN daily_prices.max_usd_per_gpu_hour IS 'Highest listed price';
COMMENT ON COLUMN daily_prices.in_stock_share IS 'Share of the offers'' time in stock, 0 to 1, where stock is known';

COMMENT ON VIEW sources IS 'One row for each collected source and each import';
COMMENT ON COLUMN sources.source IS 'Its name in the other views';
COMMENT ON COLUMN sources.imported IS 'True when its prices came from runfare import';
COMMENT ON COLUMN sources.last_attempt IS 'When it was last asked';
COMMENT ON COLUMN sources.last_ok IS 'When it last gave prices';
COMMENT ON COLUMN sources.known_until IS 'When those prices stop counting as history';
COMMENT ON COLUMN sources.route IS 'The API or page that gave them';
COMMENT ON COLUMN sources.offers IS 'Offers in that listing';
COMMENT ON COLUMN sources.failures IS 'Failed or held collections since then';
COMMENT ON COLUMN sources.error IS 'What went wrong in the last attempt';

COMMENT ON VIEW collections IS 'One row for each reading of a source';
COMMENT ON COLUMN collections.source IS 'The source that was read';
COMMENT ON COLUMN collections.collected_at IS 'When the reading began';
COMMENT ON COLUMN collections.route IS 'The API or page that answered';
COMMENT ON COLUMN collections.outcome IS 'ok, failed, held (shrank too far to believe yet) or skipped (offline)';
COMMENT ON COLUMN collections.offers IS 'Offers read';
COMMENT ON COLUMN collections.rejected IS 'Rows that could not become offers';
COMMENT ON COLUMN collections.changed IS 'Spans that it began';
COMMENT ON COLUMN collections.error IS 'What went wrong; when ok, why a better route did not serve';
COMMENT ON COLUMN collections.seconds IS 'How long it took';

COMMENT ON VIEW gpus IS 'One row for each GPU in the catalog';
COMMENT ON COLUMN gpus.gpu IS 'The id that the other views use';
COMMENT ON COLUMN gpus.vendor IS 'Who makes it';
COMMENT ON COLUMN gpus.architecture IS 'Its generation';
COMMENT ON COLUMN gpus.segment IS 'datacenter, workstation or consumer';
COMMENT ON COLUMN gpus.vram_gb IS 'Memory';
COMMENT ON COLUMN gpus.mem_bw_gbs IS 'Memory bandwidth in GB a second';
COMMENT ON COLUMN gpus.bf16_dense_tflops IS 'Dense BF16 peak; null if it lacks the type';
COMMENT ON COLUMN gpus.fp16_dense_tflops IS 'Dense FP16 peak';
COMMENT ON COLUMN gpus.fp8_dense_tflops IS 'Dense FP8 peak; null if it lacks the type';
COMMENT ON COLUMN gpus.fp32_tflops IS 'FP32 peak';
COMMENT ON COLUMN gpus.link IS 'What joins the GPUs of one instance';
COMMENT ON COLUMN gpus.link_gbs_per_direction IS 'That link''s GB a second, one way';
COMMENT ON COLUMN gpus.tdp_w IS 'Rated power in watts';
