# Prometheus alert rules for schedule-core. They expect the scrape job to be named schedule-core.
# Every dashboard of one store reports the same figures, so each rule takes the largest.
groups:
  - name: schedule-core
    rules:
      - alert: ScheduleCoreUnreachable
        expr: max by (job) (up{job="schedule-core"}) == 0 or absent(up{job="schedule-core"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The store or its dashboard does not answer, so no other alert can fire.

      - alert: ScheduleCoreNoWorker
        expr: max without (instance) (schedule_core_problems{code="no_worker"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: There is work that no live worker can run. Start one that serves its queue.

      - alert: ScheduleCoreLate
        expr: max without (instance) (schedule_core_problems{code="late"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Due work waits over five minutes. Add workers, or raise the queue's limit.

      - alert: ScheduleCoreProblem
        expr: max without (instance) (schedule_core_problems{code!~"no_worker|late"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The health check reports {{ $labels.code }}. The dashboard's overview says what to do."

      - alert: ScheduleCoreManyFailures
        expr: |
          sum without (outcome) (max without (instance) (rate(schedule_core_runs_total{outcome=~"retry|failed|missed|lost"}[15m]))) > 10 / 900
          and
          sum without (outcome) (max without (instance) (rate(schedule_core_runs_total{outcome=~"retry|failed|missed|lost"}[15m])))
            > 0.25 * sum without (outcome) (max without (instance) (rate(schedule_core_runs_total[15m])))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over a quarter of all runs fail. See the failures on the dashboard's Runs page.
