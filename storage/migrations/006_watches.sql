-- An alert about a watch has an offer where others have a plan.
CREATE OR REPLACE VIEW alerts AS
SELECT id,
       raised_at,
       raised_at AS "at",
       workload,
       payload ->> 'kind' AS kind,
       payload ->> 'cause' AS cause,
       (payload ->> 'recovered')::BOOLEAN AS recovered,
       coalesce(payload ->> 'source', payload ->> '$.plan.source', payload ->> '$.offer.source') AS source,
       coalesce(payload ->> '$.plan.provider', payload ->> '$.offer.provider') AS provider,
       coalesce(payload ->> '$.plan.gpu', payload ->> '$.offer.gpu') AS gpu,
       coalesce(payload ->> '$.plan.tier', payload ->> '$.offer.tier') AS tier,
       (payload ->> '$.plan.total_usd')::DOUBLE AS total_usd,
       payload ->> '$.previous.provider' AS previous_provider,
       payload ->> '$.previous.gpu' AS previous_gpu,
       payload ->> '$.previous.tier' AS previous_tier,
       (payload ->> '$.previous.total_usd')::DOUBLE AS previous_total_usd,
       (payload ->> 'budget_usd')::DOUBLE AS budget_usd,
       payload ->> 'detail' AS detail,
       (payload ->> 'plan')::JSON AS plan,
       (payload ->> 'previous')::JSON AS previous,
       (payload ->> 'shortlist')::JSON AS shortlist,
       payload ->> 'watch' AS watch,
       (payload ->> 'offer')::JSON AS offer,
       coalesce(payload ->> '$.plan.usd_per_gpu_hour', payload ->> '$.offer.usd_per_gpu_hour')::DOUBLE AS usd_per_gpu_hour
FROM internal.alert_log;

COMMENT ON VIEW alerts IS 'One row for each alert raised, whether or not a channel has received it.';
COMMENT ON COLUMN alerts.id IS 'Rises by one with each alert.';
COMMENT ON COLUMN alerts.raised_at IS 'When it was raised.';
COMMENT ON COLUMN alerts."at" IS 'The same, under its name in JSON output. AT is an SQL keyword, so it needs quotes.';
COMMENT ON COLUMN alerts.workload IS 'The workload; null for an alert about a source, a watch or the store.';
COMMENT ON COLUMN alerts.kind IS 'first, winner, cost, budget, infeasible, source, watch or store.';
COMMENT ON COLUMN alerts.cause IS 'price, stock, stale or config.';
COMMENT ON COLUMN alerts.recovered IS 'True when back within budget, feasible again, the source is back, or no offer meets the watch any longer.';
COMMENT ON COLUMN alerts.source IS 'The source that is down or back, else the source of the plan or offer.';
COMMENT ON COLUMN alerts.provider IS 'The provider of the plan or offer announced.';
COMMENT ON COLUMN alerts.gpu IS 'The GPU of the plan or offer announced.';
COMMENT ON COLUMN alerts.tier IS 'The tier of the plan or offer announced.';
COMMENT ON COLUMN alerts.total_usd IS 'Invoice plus cost of waiting, for the plan announced.';
COMMENT ON COLUMN alerts.previous_provider IS 'The provider last announced before this alert.';
COMMENT ON COLUMN alerts.previous_gpu IS 'The GPU last announced before this alert.';
COMMENT ON COLUMN alerts.previous_tier IS 'The tier last announced before this alert.';
COMMENT ON COLUMN alerts.previous_total_usd IS 'The total last announced before this alert.';
COMMENT ON COLUMN alerts.budget_usd IS 'The budget crossed, for a budget alert.';
COMMENT ON COLUMN alerts.detail IS 'A source''s error, what to relax, a watch''s terms, or what was repaired.';
COMMENT ON COLUMN alerts.plan IS 'The whole plan announced, as JSON; null when none is feasible.';
COMMENT ON COLUMN alerts.previous IS 'The whole plan last announced before, as JSON.';
COMMENT ON COLUMN alerts.shortlist IS 'The plans in the order to try them, as a JSON array; null in alerts from before shortlists.';
COMMENT ON COLUMN alerts.watch IS 'The watch''s name in the config, for a watch alert.';
COMMENT ON COLUMN alerts.offer IS 'The cheapest offer that meets the watch, or the last that did, as JSON.';
COMMENT ON COLUMN alerts.usd_per_gpu_hour IS 'The price of the plan or offer announced, after the source''s discount.';
