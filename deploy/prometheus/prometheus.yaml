global:
  scrape_interval: 5s
rule_files: [/etc/forage/alerts.yaml]
scrape_configs:
  - job_name: forage
    # A service's name stands for all of its replicas.
    dns_sd_configs:
      - {names: [coordinator, actor, learner, retriever, judge], type: A, port: 9090, refresh_interval: 10s}
