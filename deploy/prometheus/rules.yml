# Example alerts. Leave out the first group if farcheck's own channels page for the same monitors.
groups:
  - name: farcheck-monitors
    rules:
      - alert: MonitorDown
        # The metric is already decided by quorum, so it needs no `for`.
        expr: max by (monitor) (farcheck_monitor_up) == 0
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.monitor }} is down"}
      - alert: MonitorFailingInOneRegion
        expr: |
          max by (monitor, region) (farcheck_monitor_check_success) == 0
          and on (monitor) farcheck_monitor_up == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.monitor }} is up, but fails from {{ $labels.region }}"}
      - alert: CertificateExpiring
        # Lower the 7 if your certificates live only days.
        expr: min by (monitor) (farcheck_monitor_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The certificate of {{ $labels.monitor }} has under 7 days left"}
  - name: farcheck-itself
    rules:
      - alert: FarcheckUnreachable
        expr: absent(farcheck_paging)
        for: 3m
        labels: {severity: critical}
        annotations: {summary: "No farcheck scheduler can be scraped"}
      - alert: FarcheckNotPaging
        expr: max(farcheck_paging) == 0
        for: 3m
        labels: {severity: critical}
        annotations: {summary: "A dead target might go unnoticed. Run farcheck status"}
      - alert: FarcheckCondition
        expr: time() - min by (kind, subject) (farcheck_condition_start_timestamp_seconds) > 600
        labels: {severity: warning}
        annotations: {summary: "farcheck has had the condition {{ $labels.kind }} {{ $labels.subject }} for 10 minutes"}
