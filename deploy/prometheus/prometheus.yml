global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: tabserve
    authorization:
      credentials_file: /tmp/api-key
    # One target per replica: each keeps its own counts.
    dns_sd_configs:
      - names: [api]
        type: A
        port: 8000
        refresh_interval: 10s
