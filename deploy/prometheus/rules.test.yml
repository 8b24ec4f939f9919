# Run with: promtool test rules deploy/prometheus/*.test.yml
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'streamcs_stalled_seconds{job="scorer"}', values: 1x5 60+60x10}
    alert_rule_test:
      - {alertname: StreamcsWorkerStalled, eval_time: 5m}
      - alertname: StreamcsWorkerStalled
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: page, job: scorer}
            exp_annotations:
              summary: A scorer is down or makes no progress.
              runbook: docs/monitoring.md#streamcsworkerstalled

  - interval: 1m
    input_series:
      - {series: 'streamcs_worker_up{job="streamcs", worker="labeller"}', values: 1x5 0x10}
      - {series: 'streamcs_worker_restarts_total{job="streamcs", worker="trainer"}', values: 0x5 0+2x10}
    alert_rule_test:
      - {alertname: StreamcsWorkerStalled, eval_time: 5m}
      - alertname: StreamcsWorkerStalled
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: page, job: streamcs, worker: labeller}
            exp_annotations:
              summary: A labeller is down or makes no progress.
              runbook: docs/monitoring.md#streamcsworkerstalled
          - exp_labels: {severity: page, job: streamcs, worker: trainer}
            exp_annotations:
              summary: A trainer is down or makes no progress.
              runbook: docs/monitoring.md#streamcsworkerstalled

  - interval: 1m
    input_series:
      - {series: 'streamcs_transactions_total', values: 1x5 stale}
    alert_rule_test:
      - {alertname: StreamcsNoScorer, eval_time: 5m}
      - alertname: StreamcsNoScorer
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: No scorer is running.
              runbook: docs/monitoring.md#streamcsnoscorer

  - interval: 1m
    input_series:
      - {series: 'streamcs_consumer_lag_records{topic="payments", partition="0"}', values: 90000-1000x30 60000+5000x40}
    alert_rule_test:
      - {alertname: StreamcsLagGrowing, eval_time: 30m}
      - alertname: StreamcsLagGrowing
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: page, topic: payments}
            exp_annotations:
              summary: The lag on payments keeps growing.
              runbook: docs/monitoring.md#streamcslaggrowing

  - interval: 1m
    input_series:
      - {series: 'streamcs_ensemble_members', values: 4x40 0x40}
    alert_rule_test:
      - {alertname: StreamcsEnsembleMissing, eval_time: 40m}
      - alertname: StreamcsEnsembleMissing
        eval_time: 75m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: A scorer has no member, and scores by the base rate.
              runbook: docs/monitoring.md#streamcsensemblemissing

  - interval: 1m
    input_series:
      - {series: 'streamcs_members_held_back_total{reason="labels"}', values: 0x10 1x10}
    alert_rule_test:
      - {alertname: StreamcsMemberRejected, eval_time: 10m}
      - alertname: StreamcsMemberRejected
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: A member was held back or refused.
              runbook: docs/monitoring.md#streamcsmemberrejected

  - interval: 1m
    input_series:
      - {series: 'streamcs_dead_letters_total{reason="bad_json"}', values: 0+1x20 20+500x20}
      - {series: 'streamcs_transactions_total', values: 0+1000x42}
    alert_rule_test:
      - {alertname: StreamcsDeadLetterSurge, eval_time: 20m}
      - alertname: StreamcsDeadLetterSurge
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: More than 1% of records cannot be read.
              runbook: docs/monitoring.md#streamcsdeadlettersurge

  # Partition 0 has two owners for a moment, then none, then a new one. The benefit never jumps.
  - interval: 1m
    input_series:
      - {series: 'streamcs_ledger_money{account="recovered", partition="0", instance="a"}', values: 500 500 stale}
      - {series: 'streamcs_ledger_money{account="recovered", partition="0", instance="b"}', values: _ 500 stale _x10 700}
      - {series: 'streamcs_ledger_money{account="cost", partition="1", instance="c"}', values: 90x15}
    promql_expr_test:
      - {expr: 'streamcs:booked_benefit_money:sum + 0', eval_time: 1m, exp_samples: [{value: 410}]}
      - {expr: 'streamcs:booked_benefit_money:sum + 0', eval_time: 10m, exp_samples: [{value: 410}]}
      - {expr: 'streamcs:booked_benefit_money:sum + 0', eval_time: 14m, exp_samples: [{value: 610}]}

  # The estimate takes the ratio as 1 until a trainer gives one, holds it when the trainer goes, and gives
  # way to a hold-out.
  - interval: 1m
    input_series:
      - {series: 'streamcs_action_money{action="review", account="confirmed", partition="0"}', values: 100x30}
      - {series: 'streamcs_action_money{action="review", account="unconfirmed_risk", partition="0"}', values: 1000x30}
      - {series: 'streamcs_action_money{action="review", account="unconfirmed_cost", partition="0"}', values: 180x30}
      - {series: 'streamcs_ledger_money{account="recovered", partition="0"}', values: 777x30}
      - {series: 'streamcs_ledger_money{account="cost", partition="0"}', values: 270x30}
      - {series: 'streamcs_unconfirmed_fraud_ratio{action="review"}', values: _ _ 0.5 stale}
      - {series: 'streamcs_ledger_transactions{kind="held_out", partition="0"}', values: 0x20 1x10}
    promql_expr_test:
      - {expr: 'streamcs:benefit_money:sum + 0', eval_time: 1m, exp_samples: [{value: 920}]}
      - {expr: 'streamcs:benefit_money:sum + 0', eval_time: 15m, exp_samples: [{value: 420}]}
      - {expr: 'streamcs:benefit_money:sum + 0', eval_time: 25m, exp_samples: [{value: 507}]}
      - {expr: 'streamcs:confirmed_benefit_money:sum + 0', eval_time: 25m, exp_samples: [{value: 100}]}

  - interval: 1m
    input_series:
      - {series: 'streamcs_rules_refused', values: 0x5 1x5}
    alert_rule_test:
      - {alertname: StreamcsRuleRefused, eval_time: 5m}
      - alertname: StreamcsRuleRefused
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: A scorer cannot use a published rule or a change to a list.
              runbook: docs/monitoring.md#streamcsrulerefused

  - interval: 1m
    input_series:
      - {series: 'streamcs_gateway_requests_total{result="answer"}', values: 0+1000x20}
      - {series: 'streamcs_gateway_requests_total{result="fallback"}', values: 0+2x10 20+100x9}
    alert_rule_test:
      - {alertname: StreamcsGatewayFallsBack, eval_time: 10m}
      - alertname: StreamcsGatewayFallsBack
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: Over 1% of payments get the fallback, and no decision in time.
              runbook: docs/monitoring.md#streamcsgatewayfallsback

  # Each action has its own estimate, and step-ups' rates are measured over all partitions.
  - interval: 1m
    input_series:
      - {series: 'streamcs_action_money{action="review", account="confirmed", partition="0"}', values: 100x9}
      - {series: 'streamcs_action_money{action="review", account="unconfirmed_risk", partition="0"}', values: 1000x9}
      - {series: 'streamcs_action_money{action="review", account="unconfirmed_cost", partition="0"}', values: 90x9}
      - {series: 'streamcs_action_money{action="step_up", account="confirmed", partition="0"}', values: -5x9}
      - {series: 'streamcs_action_money{action="step_up", account="unconfirmed_risk", partition="0"}', values: 500x9}
      - {series: 'streamcs_action_money{action="step_up", account="unconfirmed_cost", partition="0"}', values: 200x9}
      - {series: 'streamcs_unconfirmed_fraud_ratio{action="review"}', values: 0x9}
      - {series: 'streamcs_step_up_outcomes{kind="expected_frauds", partition="0"}', values: 30x9}
      - {series: 'streamcs_step_up_outcomes{kind="expected_frauds", partition="1"}', values: 10x9}
      - {series: 'streamcs_step_up_outcomes{kind="passed_frauds", partition="0"}', values: 10x9}
      - {series: 'streamcs_step_up_outcomes{kind="expected_honest", partition="0"}', values: 400x9}
      - {series: 'streamcs_step_up_outcomes{kind="passed_honest", partition="0"}', values: 350x9}
    promql_expr_test:
      - {expr: 'streamcs:benefit_money:sum + 0', eval_time: 5m, exp_samples: [{value: 305}]}
      - {expr: 'streamcs:step_up_stops:ratio + 0', eval_time: 5m, exp_samples: [{value: 0.75}]}
      - {expr: 'streamcs:step_up_abandons:ratio + 0', eval_time: 5m, exp_samples: [{value: 0.125}]}

  - interval: 1m
    input_series:
      - {series: 'streamcs_incidents_open{kind="surge"}', values: 0x10 1x10}
      - {series: 'streamcs_incidents_open{kind="changed_units"}', values: 0x15 1x5}
    alert_rule_test:
      - {alertname: StreamcsSurge, eval_time: 10m}
      - {alertname: StreamcsFeedBroken, eval_time: 15m}
      - alertname: StreamcsSurge
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: A segment of the payments surges. It may be an attack or a launch.
              runbook: docs/monitoring.md#streamcssurge
      - alertname: StreamcsFeedBroken
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: page, kind: changed_units}
            exp_annotations:
              summary: A field has changed or gone blank, or payments or reports have stopped.
              runbook: docs/monitoring.md#streamcsfeedbroken
