# The chart narrows each namespace matcher to its release's. docs/monitoring.md has the runbook.
groups:
  - name: forage
    rules:
      - alert: ForageNoLeader
        expr: max by (namespace) (forage_leader{namespace=~".*"}) == 0 or absent(forage_leader{namespace=~".*"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No coordinator leads, so every job waits.
          runbook: docs/monitoring.md#foragenoleader

      # A job that waits its turn for a learner has not begun a step, and counts only if there is no worker at all.
      - alert: ForageJobStalled
        expr: |
          max by (namespace, job_id) (forage_job_step_age_seconds{namespace=~".*"}) > 7200
          or (max by (namespace, job_id) (forage_job_step{namespace=~".*"})
              and on (namespace) forage_workers{worker=~"actor|learner"} == 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Job {{ $labels.job_id }} is not advancing.
          runbook: docs/monitoring.md#foragejobstalled

      - record: job_id:forage_train_reward:avg30m
        expr: avg by (namespace, job_id) (avg_over_time(forage_train_reward{namespace=~".*"}[30m]))

      - alert: ForageRewardCollapse
        expr: |
          job_id:forage_train_reward:avg30m{namespace=~".*"}
            < 0.5 * (max_over_time(job_id:forage_train_reward:avg30m[2d]) > 0.05)
          and on (namespace, job_id) forage_train_reward
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The reward of job {{ $labels.job_id }} is under half of its best.
          runbook: docs/monitoring.md#foragerewardcollapse

      - alert: ForageKLSpike
        expr: |
          (max by (namespace, job_id) (forage_train_kl{namespace=~".*"}) > 0.1)
            > 5 * max by (namespace, job_id) (avg_over_time(forage_train_kl[1h] offset 15m))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The KL of job {{ $labels.job_id }} is five times its recent mean.
          runbook: docs/monitoring.md#forageklspike

      - alert: ForageSamplerMismatch
        expr: max by (namespace, job_id) (forage_train_sampler_kl{namespace=~".*"}) > 0.01
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The actors and the learner of job {{ $labels.job_id }} disagree on token probabilities.
          runbook: docs/monitoring.md#foragesamplermismatch

      - alert: ForageJudgeFailures
        expr: |
          sum by (namespace, job_id) (rate(forage_answers_total{outcome="unscored", namespace=~".*"}[15m]))
            / sum by (namespace, job_id) (rate(forage_answers_total[15m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of the answers of job {{ $labels.job_id }} go unscored.
          runbook: docs/monitoring.md#foragejudgefailures
