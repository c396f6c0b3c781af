# Example alerting rules. They take the sensors to be scraped as the job `agent-sensor`.
groups:
  - name: agent-sensor
    rules:
      # A sensor that is down cannot be scraped. One that hangs still can, and its heartbeat grows old.
      - alert: AgentSensorHeartbeatMissing
        expr: |
          up{job="agent-sensor"} == 0
          or time() - agent_sensor_last_heartbeat_timestamp_seconds > 3 * agent_sensor_heartbeat_interval_seconds + 60
          or absent(up{job="agent-sensor"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No heartbeat from {{ or $labels.instance \"any sensor\" }}: its agents are not watched"

      - alert: AgentEscalated
        expr: sum by (instance) (increase(agent_sensor_alerts_total{severity=~"high|critical"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "An agent on {{ $labels.instance }} has escalated. Run `agent-sensor alerts show latest` there"

      - alert: AgentSessionFrozen
        expr: agent_sensor_sessions{state="frozen"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A session on {{ $labels.instance }} waits to be resumed or killed"

      - alert: AgentSensorHasProblems
        expr: agent_sensor_problems > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "`agent-sensor status` on {{ $labels.instance }} names a problem"

      - alert: AgentSensorLosing
        expr: increase(agent_sensor_lost_total[10m]) > 0 or increase(agent_sensor_refused_sessions_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has lost something at the stage {{ or $labels.stage \"sessions\" }}"

      - alert: AgentSensorOutboxFilling
        expr: agent_sensor_outbox_bytes > agent_sensor_outbox_limit_bytes / 2 or increase(agent_sensor_outbox_shed_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot deliver its records"

      - alert: AgentSensorMapNearlyFull
        expr: agent_sensor_map_entries / agent_sensor_map_capacity > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The kernel's table of {{ $labels.map }} on {{ $labels.instance }} is nearly full"
