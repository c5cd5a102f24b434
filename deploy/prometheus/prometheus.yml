# Scrapes one scheduler, or the load balancer in front of several: each serves the leader's metrics.
rule_files: [rules.yml]
scrape_configs:
  - job_name: farcheck
    scrape_interval: 30s
    # Write the file with: farcheck token create prometheus --role viewer > farcheck-token
    authorization: {credentials_file: farcheck-token}
    static_configs:
      - targets: ["127.0.0.1:8080"]
