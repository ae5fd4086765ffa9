# For the compose profile. Elsewhere, keep the job's name: the rules and the dashboard select by it.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files:
  - alerts.yml
scrape_configs:
  - job_name: denserve
    authorization:
      credentials_file: /tmp/denserve-key
    static_configs:
      - targets: ["denserve:8000"]
