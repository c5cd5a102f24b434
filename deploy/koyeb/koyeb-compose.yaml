# Checkers in Koyeb's regions, for a scheduler that runs elsewhere. See docs/deploying.md.
# The Koyeb CLI fills in REPOSITORY from its own environment.
app:
  name: farcheck

services:
  - definition:
      name: checker
      type: WEB
      git:
        repository: ${REPOSITORY}
        branch: main
        docker: {dockerfile: Dockerfile, command: farcheck, args: [checker]}
      # Each reports as koyeb_<region>.
      regions: [fra, was, sin]
      # A free instance sleeps without requests, and so does any service that may scale to zero.
      instance_types: [{type: nano}]
      scalings: [{min: 1, max: 1}]
      ports: [{port: 8080, protocol: http}]
      routes: [{port: 8080, path: /}]
      # Not /ready: Koyeb restarts an unhealthy instance, which would drop the rows it holds for a slow sink.
      health_checks:
        - {grace_period: 30, interval: 30, timeout: 10, http: {port: 8080, path: /health}}
      env:
        - {key: PUBSUB_ENABLED, value: "true"}
        - {key: SHUTDOWN_TIMEOUT, value: 25s}
        - {key: CRON_SECRET, value: "{{secret.CRON_SECRET}}"}
        - {key: SCHEDULER_URL, value: "{{secret.SCHEDULER_URL}}"}
        - {key: GCP_PROJECT_ID, value: "{{secret.GCP_PROJECT_ID}}"}
        - {key: GCP_CREDENTIALS_JSON, value: "{{secret.GCP_CREDENTIALS_JSON}}"}
