# The image holds this folder as /etc/farcheck. Put your own monitor files here, with secrets as ${NAME}.
# This one watches the fleet's own scheduler, which shows that every region works.
defaults:
  regions: ${REGIONS}

monitors:
  scheduler:
    name: farcheck's scheduler
    frequency: 30s
    timeout: 10s
    request:
      url: ${SCHEDULER_URL}/health
    assertions:
      - {kind: jsonBody, path: $.message, compare: eq, target: pong}
