# For `promtool test rules`.
rule_files:
  - ../../docs/alerts.yml
tests:
  - interval: 1m
    input_series:
      - series: 'resilient_breaker_state{breaker="orders",state="open",instance="a"}'
        values: 0 1 0 0 0
      - series: 'resilient_budget_denied_total{budget="orders",instance="a"}'
        values: 0+10x10
      - series: 'resilient_breaker_limit{breaker="orders",instance="a"}'
        values: 0 40 35 38 0
      - series: 'resilient_breaker_keys{breaker="hosts",instance="a"}'
        values: 0 4 4
      - series: 'resilient_breaker_open_keys{breaker="hosts",instance="a"}'
        values: 0 2 3
    alert_rule_test:
      - alertname: MostKeysOpen
        eval_time: 0m
      - alertname: MostKeysOpen
        eval_time: 1m
      - alertname: MostKeysOpen
        eval_time: 2m
        exp_alerts:
          - exp_labels: { breaker: hosts, instance: a, severity: warning }
            exp_annotations: { summary: Most keys of breaker hosts on a are open }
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
            exp_annotations: { summary: Breaker orders on a was open in the last 2 minutes }
      - alertname: BreakerOpen
        eval_time: 4m
      - alertname: RetryBudgetDrained
        eval_time: 2m
      - alertname: RetryBudgetDrained
        eval_time: 8m
        exp_alerts:
          - exp_labels: { budget: orders, instance: a, severity: warning }
            exp_annotations: { summary: Budget orders on a has been denying retries for 5 minutes }
