# Prometheus rules for the metrics of `resilient::metrics_0_25::publish`.
groups:
  - name: resilient
    rules:
      # It looks back two minutes, because a breaker that keeps probing is not open at every scrape.
      - alert: BreakerOpen
        expr: max_over_time(resilient_breaker_state{state="open"}[2m]) == 1
        labels:
          severity: warning
        annotations:
          summary: "Breaker {{ $labels.breaker }} on {{ $labels.instance }} was open in the last 2 minutes"

      # A breaker with keys stays closed itself, however many of them are open.
      - alert: MostKeysOpen
        expr: resilient_breaker_open_keys > resilient_breaker_keys / 2
        labels:
          severity: warning
        annotations:
          summary: "Most keys of breaker {{ $labels.breaker }} on {{ $labels.instance }} are open"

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
