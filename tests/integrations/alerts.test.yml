# For `promtool test rules`.
rule_files:
  - ../../docs/alerts.yml
tests:
  - interval: 1m
    input_series:
      - series: 'resilient_breaker_state{breaker="orders",state="open",instance="a"}'
        values: 0 1 0 0
      - series: 'resilient_budget_denied_total{budget="orders",instance="a"}'
        values: 0+10x10
      - series: 'resilient_breaker_limit{breaker="orders",instance="a"}'
        values: 0 40 35 38 0
    alert_rule_test:
      - alertname: DependencyOverloaded
        eval_time: 3m
        exp_alerts:
          - exp_labels: { breaker: orders, instance: a, severity: warning }
            exp_annotations: { summary: Breaker orders on a has been limiting an overloaded dependency for 2 minutes }
      - alertname: DependencyOverloaded
        eval_time: 4m
      - alertname: BreakerOpen
        eval_time: 1m
        exp_alerts:
          - exp_labels: { breaker: orders, state: open, instance: a, severity: warning }
            exp_annotations: { summary: Breaker orders on a was open in the last minute }
      - alertname: BreakerOpen
        eval_time: 3m
      - alertname: RetryBudgetDrained
        eval_time: 2m
      - alertname: RetryBudgetDrained
        eval_time: 8m
        exp_alerts:
          - exp_labels: { budget: orders, instance: a, severity: warning }
            exp_annotations: { summary: Budget orders on a has been denying retries for 5 minutes }
