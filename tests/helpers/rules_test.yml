# For `promtool test rules`. One sensor beats, one hangs after five minutes, and one goes down then.
rule_files: [../../docs/prometheus-rules.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="agent-sensor", instance="well"}', values: "1x20"}
      - {series: 'up{job="agent-sensor", instance="hung"}', values: "1x20"}
      - {series: 'up{job="agent-sensor", instance="down"}', values: "1x5 0x14"}
      - {series: 'agent_sensor_last_heartbeat_timestamp_seconds{job="agent-sensor", instance="well"}', values: "0+60x20"}
      - {series: 'agent_sensor_last_heartbeat_timestamp_seconds{job="agent-sensor", instance="hung"}', values: "0+60x5 300x14"}
      - {series: 'agent_sensor_heartbeat_interval_seconds{job="agent-sensor", instance="well"}', values: "30x20"}
      - {series: 'agent_sensor_heartbeat_interval_seconds{job="agent-sensor", instance="hung"}', values: "30x20"}
    alert_rule_test:
      - {eval_time: 5m, alertname: AgentSensorHeartbeatMissing, exp_alerts: []}
      - eval_time: 11m
        alertname: AgentSensorHeartbeatMissing
        exp_alerts:
          - exp_labels: {severity: critical, job: agent-sensor, instance: down}
            exp_annotations: {summary: "No heartbeat from down: its agents are not watched"}
          - exp_labels: {severity: critical, job: agent-sensor, instance: hung}
            exp_annotations: {summary: "No heartbeat from hung: its agents are not watched"}
