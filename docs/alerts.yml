# Prometheus rules for the metrics of `resilient::metrics_0_25::publish`.
groups:
  - name: resilient
    rules:
      # It looks back a minute, because a breaker that keeps probing is not open at every scrape.
      - alert: BreakerOpen
        expr: max_over_time(resilient_breaker_state{state="open"}[1m]) == 1
        labels:
          severity: warning
        annotations:
          summary: "Breaker {{ $labels.breaker }} on {{ $labels.instance }} was open in the last minute"

      - alert: BreakerKeysOpen
        expr: resilient_breaker_open_keys > 0
        for: 5m
        labels:
          severity: info
        annotations:
          summary: "Breaker {{ $labels.breaker }} on {{ $labels.instance }} has {{ $value }} keys that are not closed"

      - alert: DependencyOverloaded
        expr: resilient_breaker_limit > 0 or resilient_breaker_limited_keys > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Breaker {{ $labels.breaker }} on {{ $labels.instance }} has been limiting an overloaded dependency for 2 minutes"

      - alert: RetryBudgetDrained
        expr: increase(resilient_budget_denied_total[2m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Budget {{ $labels.budget }} on {{ $labels.instance }} has been denying retries for 5 minutes"
