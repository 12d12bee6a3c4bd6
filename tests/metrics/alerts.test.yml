# Each alert has a host that should set it off, and a similar one that should not.
rule_files: [../../docs/examples/alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="framewarden", instance="bad"}', values: 0x30}
      - {series: 'up{job="framewarden", instance="good"}', values: 1x27 0 0 1}
      - {series: 'framewarden_start_time_seconds{instance="bad"}', values: 1x9 2x9 3x4 4x5}
      - {series: 'framewarden_start_time_seconds{instance="good"}', values: 1x9 2x20}
      - {series: 'framewarden_oldest_undelivered_report_seconds{instance="bad"}', values: 0+60x30}
      - {series: 'framewarden_oldest_undelivered_report_seconds{instance="good"}', values: 5x30}
      - {series: 'framewarden_hold{instance="bad", kind="drained"}', values: 1x30}
      - {series: 'framewarden_hold{instance="good", kind="desktop_in_use"}', values: 1x30}
      - {series: 'framewarden_refused_callers{instance="bad"}', values: 0x25 1x4}
      - {series: 'framewarden_refused_callers{instance="good"}', values: 0x30}
      - {series: 'framewarden_memory_stall_ratio{instance="bad"}', values: 0.4x30}
      - {series: 'framewarden_memory_stall_ratio{instance="good"}', values: 0x28 0.4 0.4}
      - {series: 'framewarden_launch_failures_total{instance="bad", reason="log_unusable"}', values: 0+2x30}
      - {series: 'framewarden_launch_failures_total{instance="good", reason="log_unusable"}', values: 0x25 1x4}
      - {series: 'framewarden_launch_latency_seconds_bucket{instance="bad", le="60.0"}', values: 0x30}
      - {series: 'framewarden_launch_latency_seconds_bucket{instance="bad", le="300.0"}', values: 0+1x30}
      - {series: 'framewarden_launch_latency_seconds_bucket{instance="bad", le="+Inf"}', values: 0+1x30}
      - {series: 'framewarden_launch_latency_seconds_bucket{instance="good", le="60.0"}', values: 0+1x30}
      - {series: 'framewarden_launch_latency_seconds_bucket{instance="good", le="+Inf"}', values: 0+1x30}
      - {series: 'framewarden_kills_total{instance="bad", cause="host_under_oom"}', values: 0+1x30}
      - {series: 'framewarden_frames_ended_total{instance="bad", result="killed"}', values: 0+10x30}
      - {series: 'framewarden_incomplete_logs_total{instance="bad"}', values: 0x25 1x4}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="AgentDown", instance="bad"}', value: 1}
          - {labels: '{alertname="AgentRestarting", instance="bad"}', value: 1}
          - {labels: '{alertname="ReportsUndelivered", instance="bad"}', value: 1}
          - {labels: '{alertname="HostOutOfService", instance="bad"}', value: 1}
          - {labels: '{alertname="CallersRefused", instance="bad"}', value: 1}
          - {labels: '{alertname="HostThrashing", instance="bad"}', value: 1}
          - {labels: '{alertname="LaunchesFailing", instance="bad"}', value: 1}
          - {labels: '{alertname="LaunchesSlow", instance="bad"}', value: 1}
          - {labels: '{alertname="MemoryKillsCommon"}', value: 1}
          - {labels: '{alertname="LogsIncomplete"}', value: 1}

  # As many memory kills, on a farm where they are few.
  - interval: 1m
    input_series:
      - {series: 'framewarden_kills_total{cause="host_under_oom"}', values: 0+1x30}
      - {series: 'framewarden_frames_ended_total{result="succeeded"}', values: 0+100x30}
      - {series: framewarden_incomplete_logs_total, values: 3x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}
