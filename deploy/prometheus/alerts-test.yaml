# promtool test rules deploy/prometheus/alerts-test.yaml
rule_files: [../../k8s/files/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a handover passes, but two standbys or no coordinator do not
    interval: 1m
    input_series:
      - {series: 'forage_leader{pod="a"}', values: 1x4 0x15 stale}
      - {series: 'forage_leader{pod="b"}', values: 0x5 1x4 0x9 stale}
    alert_rule_test:
      - eval_time: 5m
        alertname: ForageNoLeader
      - eval_time: 10m
        alertname: ForageNoLeader
      - eval_time: 15m
        alertname: ForageNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No coordinator leads, so every job waits.
              runbook: docs/monitoring.md#foragenoleader
      - eval_time: 40m
        alertname: ForageNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No coordinator leads, so every job waits.
              runbook: docs/monitoring.md#foragenoleader

  - name: a step that never ends, beside a job that advances
    interval: 1m
    input_series:
      - {series: 'forage_job_step_age_seconds{job_id="sick"}', values: 0+60x200}
      - {series: 'forage_job_step_age_seconds{job_id="well"}', values: 300x200}
    alert_rule_test:
      - eval_time: 120m
        alertname: ForageJobStalled
      - eval_time: 140m
        alertname: ForageJobStalled
        exp_alerts:
          - exp_labels: {severity: warning, job_id: sick}
            exp_annotations:
              summary: Job sick is not advancing.
              runbook: docs/monitoring.md#foragejobstalled

  - name: a queued job counts only once the last learner is gone
    interval: 1m
    input_series:
      - {series: 'forage_job_step{job_id="sick"}', values: 0x60}
      - {series: 'forage_workers{worker="learner"}', values: 1x29 0x30}
      - {series: 'forage_workers{worker="judge"}', values: 0x60}
    alert_rule_test:
      - eval_time: 29m
        alertname: ForageJobStalled
      - eval_time: 50m
        alertname: ForageJobStalled
        exp_alerts:
          - exp_labels: {severity: warning, job_id: sick}
            exp_annotations:
              summary: Job sick is not advancing.
              runbook: docs/monitoring.md#foragejobstalled

  - name: a collapse is seen across a change of learner, and noise near zero is none
    interval: 1m
    input_series:
      - {series: 'forage_train_reward{job_id="sick", pod="a"}', values: 0.6x59 stale}
      - {series: 'forage_train_reward{job_id="sick", pod="b"}', values: _x60 0.1x60}
      - {series: 'forage_train_reward{job_id="well"}', values: 0.1+0.004x120}
      - {series: 'forage_train_reward{job_id="young"}', values: 0.03x59 0x60}
    alert_rule_test:
      - eval_time: 70m
        alertname: ForageRewardCollapse
      - eval_time: 115m
        alertname: ForageRewardCollapse
        exp_alerts:
          - exp_labels: {severity: warning, job_id: sick}
            exp_annotations:
              summary: The reward of job sick is under half of its best.
              runbook: docs/monitoring.md#foragerewardcollapse

  - name: a jump in KL, beside a steady rise
    interval: 1m
    input_series:
      - {series: 'forage_train_kl{job_id="sick"}', values: 0.02x89 0.9x30}
      - {series: 'forage_train_kl{job_id="well"}', values: 0.05+0.004x120}
    alert_rule_test:
      - eval_time: 89m
        alertname: ForageKLSpike
      - eval_time: 100m
        alertname: ForageKLSpike
        exp_alerts:
          - exp_labels: {severity: warning, job_id: sick}
            exp_annotations:
              summary: The KL of job sick is five times its recent mean.
              runbook: docs/monitoring.md#forageklspike

  - name: a lasting mismatch between sampler and learner fires, but rounding and a short spike do not
    interval: 1m
    input_series:
      - {series: 'forage_train_sampler_kl{job_id="sick"}', values: 0.001x9 0.02x40}
      - {series: 'forage_train_sampler_kl{job_id="well"}', values: 0.009x50}
      - {series: 'forage_train_sampler_kl{job_id="spiked"}', values: 0.001x14 0.5x13 0.001x21}
    alert_rule_test:
      - eval_time: 24m
        alertname: ForageSamplerMismatch
      - eval_time: 26m
        alertname: ForageSamplerMismatch
        exp_alerts: &only_the_sick_job
          - exp_labels: {severity: warning, job_id: sick}
            exp_annotations:
              summary: The actors and the learner of job sick disagree on token probabilities.
              runbook: docs/monitoring.md#foragesamplermismatch
      - eval_time: 35m
        alertname: ForageSamplerMismatch
        exp_alerts: *only_the_sick_job

  - name: a tenth of the answers unscored, beside a hundredth
    interval: 1m
    input_series:
      - {series: 'forage_answers_total{job_id="sick", outcome="scored"}', values: 0+90x40}
      - {series: 'forage_answers_total{job_id="sick", outcome="unscored"}', values: 0+10x40}
      - {series: 'forage_answers_total{job_id="well", outcome="scored"}', values: 0+99x40}
      - {series: 'forage_answers_total{job_id="well", outcome="unscored"}', values: 0+1x40}
    alert_rule_test:
      - eval_time: 5m
        alertname: ForageJudgeFailures
      - eval_time: 30m
        alertname: ForageJudgeFailures
        exp_alerts:
          - exp_labels: {severity: warning, job_id: sick}
            exp_annotations:
              summary: Over 5% of the answers of job sick go unscored.
              runbook: docs/monitoring.md#foragejudgefailures
