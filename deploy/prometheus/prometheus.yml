# For docker-compose.yml. The alerts and the dashboard rely on the two job names.
global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: warren-worker
    static_configs:
      - targets: ["worker-1:4000", "worker-2:4000", "worker-3:4000", "worker-4:4000", "legacy-1:4000", "legacy-2:4000"]
  - job_name: warren-gateway
    static_configs:
      - targets: ["gateway:8081"]
