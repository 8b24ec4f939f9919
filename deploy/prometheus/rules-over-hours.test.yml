# These take hours or days to fire, so they are evaluated less often.
rule_files: [rules.yml]
evaluation_interval: 15m
group_eval_order: [streamcs-ledger, streamcs-alerts]

tests:
  - interval: 5m
    input_series:
      - {series: 'streamcs_ensemble_age_seconds', values: 1804800+300x60}
    alert_rule_test:
      - {alertname: StreamcsEnsembleStale, eval_time: 2h}
      - alertname: StreamcsEnsembleStale
        eval_time: 4h
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: The ensemble in use is more than 21 days old.
              runbook: docs/monitoring.md#streamcsensemblestale

  - interval: 5m
    input_series:
      - {series: 'streamcs_action_money{action="review", account="confirmed", partition="0"}', values: 0+200x288 57600x400}
      - {series: 'streamcs_action_money{action="review", account="unconfirmed_risk", partition="0"}', values: 0+300x690}
      - {series: 'streamcs_action_money{action="review", account="unconfirmed_cost", partition="0"}', values: 0+90x690}
      - {series: 'streamcs_unconfirmed_fraud_ratio{action="review"}', values: 0x690}
    alert_rule_test:
      - {alertname: StreamcsBenefitNegative, eval_time: 24h}
      - alertname: StreamcsBenefitNegative
        eval_time: 50h
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: The alerts that matured in the last day cost more than they recovered.
              runbook: docs/monitoring.md#streamcsbenefitnegative

  - interval: 5m
    input_series:
      - {series: 'streamcs_ledger_money{account="predicted", partition="0"}', values: 0+100x144 14400+900x200}
      - {series: 'streamcs_ledger_money{account="missed", partition="0"}', values: 0+100x346}
      - {series: 'streamcs_ledger_money{account="reversed", partition="0"}', values: 0x346}
      - {series: 'streamcs_ledger_transactions{kind="frauds", partition="0"}', values: 0+1x346}
    alert_rule_test:
      - {alertname: StreamcsCalibrationDrift, eval_time: 12h}
      - alertname: StreamcsCalibrationDrift
        eval_time: 24h
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: Predicted fraud money is off from what was observed by more than a factor of two.
              runbook: docs/monitoring.md#streamcscalibrationdrift

  - interval: 5m
    input_series:
      - {series: 'streamcs_labels_read{partition="0"}', values: 0+1x24 24x500}
      - {series: 'streamcs_transactions_total', values: 0+100x530}
    alert_rule_test:
      - {alertname: StreamcsLabelsStopped, eval_time: 24h}
      - alertname: StreamcsLabelsStopped
        eval_time: 40h
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: Transactions flow, but no label has come for a day.
              runbook: docs/monitoring.md#streamcslabelsstopped

  - interval: 5m
    input_series:
      - {series: 'streamcs_rule_added_money{rule="wide", partition="0"}', values: 0-90x100}
      - {series: 'streamcs_rule_added_money{rule="sharp", partition="0"}', values: 0-90x100}
      - {series: 'streamcs_rule_added_money{rule="sharp", partition="1"}', values: 0+200x100}
    alert_rule_test:
      - alertname: StreamcsRuleLosesMoney
        eval_time: 8h
        exp_alerts:
          - exp_labels: {severity: ticket, rule: wide}
            exp_annotations:
              summary: The rule wide loses money, or would if it were not in shadow.
              runbook: docs/monitoring.md#streamcsrulelosesmoney

  # Alerts block, so their frauds are never reported. That silence raises nothing, nor does a revised ratio.
  - interval: 5m
    input_series:
      - {series: 'streamcs_alert_report_ratio{action="review"}', values: 0.02x400}
      - {series: 'streamcs_unconfirmed_fraud_ratio{action="review"}', values: 1x299 0.4x100}
      - {series: 'streamcs_action_money{action="review", account="confirmed", partition="0"}', values: 0x400}
      - {series: 'streamcs_ledger_money{account="recovered", partition="0"}', values: 0x400}
      - {series: 'streamcs_ledger_money{account="reversed", partition="0"}', values: 0x400}
      - {series: 'streamcs_ledger_money{account="cost", partition="0"}', values: 0+90x400}
      - {series: 'streamcs_action_money{action="review", account="unconfirmed_cost", partition="0"}', values: 0+90x400}
      - {series: 'streamcs_action_money{action="review", account="unconfirmed_risk", partition="0"}', values: 1000000+300x400}
      - {series: 'streamcs_ledger_money{account="predicted", partition="0"}', values: 0+400x400}
      - {series: 'streamcs_ledger_money{account="missed", partition="0"}', values: 0+100x400}
      - {series: 'streamcs_ledger_transactions{kind="frauds", partition="0"}', values: 0+1x400}
      - {series: 'streamcs_rule_added_money{rule="wide", partition="0"}', values: 0-90x400}
    alert_rule_test:
      - {alertname: StreamcsBenefitNegative, eval_time: 33h}
      - {alertname: StreamcsCalibrationDrift, eval_time: 33h}
      - {alertname: StreamcsRuleLosesMoney, eval_time: 33h}
