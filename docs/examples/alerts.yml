# Example Prometheus alerts for hosts that are scraped as the job "framewarden".
# docs/monitoring.md describes the series.
groups:
  - name: framewarden-host
    rules:
      - alert: AgentDown
        expr: up{job="framewarden"} == 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer; Cuebot takes its frames back after five minutes"

      - alert: AgentRestarting
        expr: changes(framewarden_start_time_seconds[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.instance }} keeps restarting; see its journal"

      - alert: ReportsUndelivered
        expr: framewarden_oldest_undelivered_report_seconds > 120
        labels: {severity: critical}
        annotations:
          summary: "No scheduler takes the completions of {{ $labels.instance }}"

      - alert: HostOutOfService
        expr: framewarden_hold{kind=~"drained|stuck_frame|memory_pressure"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} takes no frames ({{ $labels.kind }}); `framewarden status` says why"

      - alert: HostCannotWork
        expr: framewarden_hold{kind=~"state_disk|no_pids|report_backlog|frames_unit_lost|health_check|drives|failed_launches"} == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot work ({{ $labels.kind }}); `framewarden doctor` says why"

      - alert: CallersRefused
        expr: framewarden_refused_callers > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has refused a caller, which may be a scheduler; `framewarden doctor` names it"

      - alert: GpuWithdrawn
        expr: framewarden_withdrawn_gpus > 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "A GPU of {{ $labels.instance }} is lost or needs a reset"

      - alert: HostThrashing
        expr: framewarden_memory_stall_ratio > 0.2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Frames on {{ $labels.instance }} are waiting for memory"

      - alert: LaunchesFailing
        expr: increase(framewarden_launch_failures_total[10m]) > 5
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot start frames ({{ $labels.reason }}), and is booked again each time"

      - alert: LaunchesSlow
        expr: histogram_quantile(0.9, rate(framewarden_launch_latency_seconds_bucket[15m])) > 60
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Frames wait over a minute to start on {{ $labels.instance }}; check the prolog and the log share"

  # One alert for the whole farm, since the cause is a job or a share and not a host.
  - name: framewarden-farm
    rules:
      - alert: MemoryKillsCommon
        expr: |
          sum(increase(framewarden_kills_total{cause=~"frame_overboard|host_under_oom"}[30m])) > 10
            and
          sum(increase(framewarden_kills_total{cause=~"frame_overboard|host_under_oom"}[30m]))
            > 0.05 * sum(increase(framewarden_frames_ended_total[30m]))
        labels: {severity: warning}
        annotations:
          summary: Over 5% of frames are killed for memory; some layer reserves too little

      - alert: LogsIncomplete
        expr: sum(increase(framewarden_incomplete_logs_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Frames are losing log text; the log share may be full
