-- What the alert rules remember about each workload and source between cycles, as JSON.
CREATE TABLE internal.alert_memory (
    subject VARCHAR NOT NULL,
    name VARCHAR NOT NULL,
    saved_at TIMESTAMPTZ NOT NULL,
    payload VARCHAR NOT NULL
);

-- Payloads have the shape of `--json` output, which only ever gains fields.
CREATE TABLE internal.alert_log (id BIGINT NOT NULL, raised_at TIMESTAMPTZ NOT NULL, workload VARCHAR, payload JSON NOT NULL);
CREATE TABLE internal.recommendation_log (chosen_at TIMESTAMPTZ NOT NULL, workload VARCHAR NOT NULL, plan JSON);

CREATE VIEW alerts AS
SELECT id,
       raised_at,
       raised_at AS "at",
       workload,
       payload ->> 'kind' AS kind,
       payload ->> 'cause' AS cause,
       (payload ->> 'recovered')::BOOLEAN AS recovered,
       coalesce(payload ->> 'source', payload ->> '$.plan.source') AS source,
       payload ->> '$.plan.provider' AS provider,
       payload ->> '$.plan.gpu' AS gpu,
       payload ->> '$.plan.tier' AS tier,
       (payload ->> '$.plan.total_usd')::DOUBLE AS total_usd,
       payload ->> '$.previous.provider' AS previous_provider,
       payload ->> '$.previous.gpu' AS previous_gpu,
       payload ->> '$.previous.tier' AS previous_tier,
       (payload ->> '$.previous.total_usd')::DOUBLE AS previous_total_usd,
       (payload ->> 'budget_usd')::DOUBLE AS budget_usd,
       payload ->> 'detail' AS detail,
       (payload ->> 'plan')::JSON AS plan,
       (payload ->> 'previous')::JSON AS previous
FROM internal.alert_log;

COMMENT ON VIEW alerts IS 'One row for each alert raised, whether or not a channel has received it.';
COMMENT ON COLUMN alerts.id IS 'Rises by one with each alert.';
COMMENT ON COLUMN alerts.raised_at IS 'When it was raised.';
COMMENT ON COLUMN alerts."at" IS 'The same, under its name in JSON output. AT is an SQL keyword, so it needs quotes.';
COMMENT ON COLUMN alerts.workload IS 'The workload; null for an alert about a source.';
COMMENT ON COLUMN alerts.kind IS 'first, winner, cost, budget, infeasible or source.';
COMMENT ON COLUMN alerts.cause IS 'price, stock, stale or config.';
COMMENT ON COLUMN alerts.recovered IS 'True when back within budget, feasible again, or the source is back.';
COMMENT ON COLUMN alerts.source IS 'The source that is down or back, else the source of the plan.';
COMMENT ON COLUMN alerts.provider IS 'The provider of the plan announced.';
COMMENT ON COLUMN alerts.gpu IS 'The GPU of the plan announced.';
COMMENT ON COLUMN alerts.tier IS 'The tier of the plan announced.';
COMMENT ON COLUMN alerts.total_usd IS 'Invoice plus cost of waiting, for the plan announced.';
COMMENT ON COLUMN alerts.previous_provider IS 'The provider last announced before this alert.';
COMMENT ON COLUMN alerts.previous_gpu IS 'The GPU last announced before this alert.';
COMMENT ON COLUMN alerts.previous_tier IS 'The tier last announced before this alert.';
COMMENT ON COLUMN alerts.previous_total_usd IS 'The total last announced before this alert.';
COMMENT ON COLUMN alerts.budget_usd IS 'The budget crossed, for a budget alert.';
COMMENT ON COLUMN alerts.detail IS 'A source''s error, or what to relax.';
COMMENT ON COLUMN alerts.plan IS 'The whole plan announced, as JSON; null when none is feasible.';
COMMENT ON COLUMN alerts.previous IS 'The whole plan last announced before, as JSON.';

CREATE VIEW recommendations AS
SELECT workload,
       chosen_at AS valid_from,
       lead(chosen_at) OVER (PARTITION BY workload ORDER BY rowid) AS valid_to,
       plan IS NOT NULL AS feasible,
       plan ->> 'source' AS source,
       plan ->> 'provider' AS provider,
       plan ->> 'sku' AS sku,
       plan ->> 'gpu' AS gpu,
       (plan ->> 'gpu_count')::INTEGER AS gpu_count,
       (plan ->> 'nodes')::INTEGER AS nodes,
       plan ->> 'tier' AS tier,
       plan ->> 'region' AS region,
       plan ->> 'precision' AS "precision",
       plan ->> 'basis' AS basis,
       (plan ->> 'usd_per_gpu_hour')::DOUBLE AS usd_per_gpu_hour,
       (plan ->> 'hours')::DOUBLE AS hours,
       (plan ->> 'invoice_usd')::DOUBLE AS invoice_usd,
       (plan ->> 'total_usd')::DOUBLE AS total_usd,
       plan
FROM internal.recommendation_log;

COMMENT ON VIEW recommendations IS 'One row for each workload and change in its best plan. Damping does not apply here.';
COMMENT ON COLUMN recommendations.workload IS 'The workload''s name in the config.';
COMMENT ON COLUMN recommendations.valid_from IS 'When this plan became the best.';
COMMENT ON COLUMN recommendations.valid_to IS 'When another took over; null for the workload''s last.';
COMMENT ON COLUMN recommendations.feasible IS 'False when no plan was feasible; the other columns are then null.';
COMMENT ON COLUMN recommendations.source IS 'Where the price came from.';
COMMENT ON COLUMN recommendations.provider IS 'The cloud to rent from.';
COMMENT ON COLUMN recommendations.sku IS 'The provider''s name for the instance.';
COMMENT ON COLUMN recommendations.gpu IS 'The GPU''s id in the catalog.';
COMMENT ON COLUMN recommendations.gpu_count IS 'GPUs in total.';
COMMENT ON COLUMN recommendations.nodes IS 'Instances rented.';
COMMENT ON COLUMN recommendations.tier IS 'on-demand, community, spot or reserved.';
COMMENT ON COLUMN recommendations.region IS 'Null when the source names none.';
COMMENT ON COLUMN recommendations."precision" IS 'bf16, fp16 or fp8.';
COMMENT ON COLUMN recommendations.basis IS 'Whether the speed is measured, calibrated or modelled.';
COMMENT ON COLUMN recommendations.usd_per_gpu_hour IS 'After the source''s discount.';
COMMENT ON COLUMN recommendations.hours IS 'Until the run is done.';
COMMENT ON COLUMN recommendations.invoice_usd IS 'What the provider bills.';
COMMENT ON COLUMN recommendations.total_usd IS 'Invoice plus cost of waiting.';
COMMENT ON COLUMN recommendations.plan IS 'The whole plan, as JSON.';
