groups:
  - name: streamcs-ledger
    rules:
      # A partition's totals come from whichever labeller owns it. `max` counts them once while it
      # changes hands, and `or` holds the last value while it has no owner.
      - record: streamcs:ledger_money:by_partition
        expr: max by (account, partition) (streamcs_ledger_money) or streamcs:ledger_money:by_partition
      - record: streamcs:ledger_transactions:by_partition
        expr: max by (kind, partition) (streamcs_ledger_transactions) or streamcs:ledger_transactions:by_partition
      - record: streamcs:ledger_money:sum
        expr: sum by (account) (streamcs:ledger_money:by_partition)
      - record: streamcs:ledger_transactions:sum
        expr: sum by (kind) (streamcs:ledger_transactions:by_partition)
      - record: streamcs:action_money:by_partition
        expr: max by (action, account, partition) (streamcs_action_money) or streamcs:action_money:by_partition
      - record: streamcs:action_money:sum
        expr: sum by (action, account) (streamcs:action_money:by_partition)
      # The trainer's two estimates keep their last values while no trainer is active.
      - record: streamcs:alert_report_ratio:last
        expr: >
          max by (action) (streamcs_alert_report_ratio) or streamcs:alert_report_ratio:last
          or label_replace(vector(1), "action", "review", "", "")
      - record: streamcs:unconfirmed_fraud_ratio:last
        expr: >
          max by (action) (streamcs_unconfirmed_fraud_ratio) or streamcs:unconfirmed_fraud_ratio:last
          or group by (action) (streamcs:action_money:sum)
      # Each of these two is 1 while it holds, and absent otherwise.
      - record: streamcs:has_hold_out:bool
        expr: group(streamcs:ledger_transactions:sum{kind="held_out"} > 0)
      - record: streamcs:outcomes_are_known:bool
        expr: group(min(streamcs:alert_report_ratio:last) >= 1) or streamcs:has_hold_out:bool
      # What the alerts that have a label gained.
      - record: streamcs:confirmed_benefit_money:sum
        expr: sum(streamcs:action_money:sum{account="confirmed"})
      # That, and an estimate for the other mature alerts, by action.
      - record: streamcs:action_benefit_money:sum
        expr: >
          sum by (action) (streamcs:action_money:sum{account="confirmed"})
          + streamcs:unconfirmed_fraud_ratio:last * sum by (action) (streamcs:action_money:sum{account="unconfirmed_risk"})
          - sum by (action) (streamcs:action_money:sum{account="unconfirmed_cost"})
      # This takes an alert with no label for a false one, so it is too low if alerts block with no hold-out.
      - record: streamcs:booked_benefit_money:sum
        expr: >
          sum(streamcs:ledger_money:sum{account="recovered"})
          - sum(streamcs:ledger_money:sum{account=~"reversed|cost"})
      # The estimate of the whole benefit: from the hold-out if there is one, and else from the trainer's ratio.
      - record: streamcs:benefit_money:sum
        expr: >
          (streamcs:booked_benefit_money:sum and streamcs:has_hold_out:bool)
          or sum(streamcs:action_benefit_money:sum)
      # The same for the alerts that matured in the last day. A new ratio revises the whole past, so this is
      # not the day's change in the series above.
      - record: streamcs:benefit_money:delta1d
        expr: >
          (delta(streamcs:booked_benefit_money:sum[1d]) and streamcs:has_hold_out:bool)
          or (
            delta(streamcs:confirmed_benefit_money:sum[1d])
            + sum(streamcs:unconfirmed_fraud_ratio:last * on (action) delta(streamcs:action_money:sum{account="unconfirmed_risk"}[1d]))
            - sum(delta(streamcs:action_money:sum{account="unconfirmed_cost"}[1d]))
          )
      # The measured counterparts of step_up_stops and step_up_abandons.
      - record: streamcs:step_up_outcomes:sum
        expr: sum by (kind) (max by (kind, partition) (streamcs_step_up_outcomes))
      - record: streamcs:step_up_stops:ratio
        expr: >
          clamp_min(1 - sum(streamcs:step_up_outcomes:sum{kind="passed_frauds"})
          / sum(streamcs:step_up_outcomes:sum{kind="expected_frauds"} > 0), 0)
      - record: streamcs:step_up_abandons:ratio
        expr: >
          clamp_min(1 - sum(streamcs:step_up_outcomes:sum{kind="passed_honest"})
          / sum(streamcs:step_up_outcomes:sum{kind="expected_honest"} > 0), 0)
      - record: streamcs:fraud_money:sum
        expr: >
          sum(streamcs:ledger_money:sum{account=~"recovered|missed"})
          - sum(streamcs:ledger_money:sum{account="reversed"})
      - record: streamcs:rule_added_money:by_partition
        expr: max by (rule, partition) (streamcs_rule_added_money) or streamcs:rule_added_money:by_partition
      - record: streamcs:rule_transactions:by_partition
        expr: max by (rule, kind, partition) (streamcs_rule_transactions) or streamcs:rule_transactions:by_partition
      - record: streamcs:rule_added_money:sum
        expr: sum by (rule) (streamcs:rule_added_money:by_partition)
      - record: streamcs:rule_transactions:sum
        expr: sum by (rule, kind) (streamcs:rule_transactions:by_partition)
      - record: streamcs:comparison_money:by_partition
        expr: max by (rival, account, partition) (streamcs_comparison_money) or streamcs:comparison_money:by_partition
      - record: streamcs:comparison_money:sum
        expr: sum by (rival, account) (streamcs:comparison_money:by_partition)
      # Half of each 95% interval.
      - record: streamcs:comparison_margin_money:sum
        expr: 2.04 * sqrt(sum by (rival) (max by (rival, partition) (streamcs_comparison_variance)))
      - record: streamcs:benefit_margin_money:sum
        expr: 1.96 * sqrt(sum(max by (partition) (streamcs_ledger_benefit_variance)))
      # Every partition reads every label, and only its owner claims it. This includes labels that still wait.
      - record: streamcs:labels_unknown_id:sum
        expr: clamp_min(max(streamcs_labels_read) - sum(max by (outcome, partition) (streamcs_labels)), 0)

  - name: streamcs-alerts
    rules:
      - alert: StreamcsWorkerStalled
        expr: >
          streamcs_stalled_seconds > 45
          or up{job=~"streamcs|scorer|labeller|trainer|rekeyer|gateway|watcher"} == 0
          or streamcs_worker_up == 0
          or increase(streamcs_worker_restarts_total[15m]) > 3
        for: 1m
        labels: {severity: page}
        annotations:
          summary: A {{ or $labels.worker $labels.job }} is down or makes no progress.
          runbook: docs/monitoring.md#streamcsworkerstalled
      - alert: StreamcsNoScorer
        expr: absent(streamcs_transactions_total)
        for: 2m
        labels: {severity: page}
        annotations:
          summary: No scorer is running.
          runbook: docs/monitoring.md#streamcsnoscorer
      - alert: StreamcsLagGrowing
        expr: >
          sum by (topic) (streamcs_consumer_lag_records) > 10000
          and deriv(sum by (topic) (streamcs_consumer_lag_records)[10m:1m]) > 0
        for: 10m
        labels: {severity: page}
        annotations:
          summary: The lag on {{ $labels.topic }} keeps growing.
          runbook: docs/monitoring.md#streamcslaggrowing
      - alert: StreamcsEnsembleMissing
        expr: min(streamcs_ensemble_members) == 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: A scorer has no member, and scores by the base rate.
          runbook: docs/monitoring.md#streamcsensemblemissing
      - alert: StreamcsEnsembleStale
        expr: max(streamcs_ensemble_age_seconds) > 21 * 86400
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: The ensemble in use is more than 21 days old.
          runbook: docs/monitoring.md#streamcsensemblestale
      - alert: StreamcsSurge
        expr: sum(streamcs_incidents_open{kind="surge"}) > 0
        labels: {severity: ticket}
        annotations:
          summary: A segment of the payments surges. It may be an attack or a launch.
          runbook: docs/monitoring.md#streamcssurge
      - alert: StreamcsFeedBroken
        expr: sum by (kind) (streamcs_incidents_open{kind!="surge"}) > 0
        labels: {severity: page}
        annotations:
          summary: A field has changed or gone blank, or payments or reports have stopped.
          runbook: docs/monitoring.md#streamcsfeedbroken
      - alert: StreamcsMemberRejected
        expr: >
          sum(increase(streamcs_members_held_back_total[1h])) > 0
          or sum(increase(streamcs_members_refused_total[1h])) > 0
        labels: {severity: ticket}
        annotations:
          summary: A member was held back or refused.
          runbook: docs/monitoring.md#streamcsmemberrejected
      - alert: StreamcsBenefitNegative
        expr: streamcs:benefit_money:delta1d < 0
        for: 6h
        labels: {severity: ticket}
        annotations:
          summary: The alerts that matured in the last day cost more than they recovered.
          runbook: docs/monitoring.md#streamcsbenefitnegative
      - alert: StreamcsRuleLosesMoney
        expr: >
          delta(streamcs:rule_added_money:sum[1d]) < 0 and streamcs:rule_added_money:sum < 0
          and on () streamcs:outcomes_are_known:bool
        for: 6h
        labels: {severity: ticket}
        annotations:
          summary: The rule {{ $labels.rule }} loses money, or would if it were not in shadow.
          runbook: docs/monitoring.md#streamcsrulelosesmoney
      - alert: StreamcsRuleRefused
        expr: max(streamcs_rules_refused) > 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: A scorer cannot use a published rule or a change to a list.
          runbook: docs/monitoring.md#streamcsrulerefused
      - alert: StreamcsGatewayFallsBack
        expr: >
          sum(increase(streamcs_gateway_requests_total{result="fallback"}[5m]))
          > 5 + 0.01 * sum(increase(streamcs_gateway_requests_total{result="answer"}[5m]))
        for: 1m
        labels: {severity: page}
        annotations:
          summary: Over 1% of payments get the fallback, and no decision in time.
          runbook: docs/monitoring.md#streamcsgatewayfallsback
      - alert: StreamcsCalibrationDrift
        expr: >
          abs(log2(
            sum(delta(streamcs:ledger_money:sum{account="predicted"}[3d]))
            / sum(delta(streamcs:fraud_money:sum[3d]))
          )) > 1
          and sum(delta(streamcs:ledger_transactions:sum{kind="frauds"}[3d])) >= 30
          and streamcs:outcomes_are_known:bool
        for: 6h
        labels: {severity: ticket}
        annotations:
          summary: Predicted fraud money is off from what was observed by more than a factor of two.
          runbook: docs/monitoring.md#streamcscalibrationdrift
      - alert: StreamcsLabelsStopped
        expr: >
          max(changes(streamcs_labels_read[1d])) == 0
          and sum(increase(streamcs_transactions_total[1d])) > 1000
        for: 12h
        labels: {severity: page}
        annotations:
          summary: Transactions flow, but no label has come for a day.
          runbook: docs/monitoring.md#streamcslabelsstopped
      - alert: StreamcsDeadLetterSurge
        expr: >
          sum(increase(streamcs_dead_letters_total[10m]))
          > 10 + 0.01 * sum(increase(streamcs_transactions_total[10m]))
        for: 5m
        labels: {severity: page}
        annotations:
          summary: More than 1% of records cannot be read.
          runbook: docs/monitoring.md#streamcsdeadlettersurge
