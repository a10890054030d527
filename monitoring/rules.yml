# Prometheus alert rules for a fleet of sidecars, scraped as the job
# "crater-sidecar". They fire for what a sidecar has failed to cure or cannot
# report itself; routine prunes wake nobody.
groups:
  - name: crater-sidecar
    rules:
      - alert: CraterSidecarSilent
        expr: up{job="crater-sidecar"} == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The sidecar on {{ $labels.instance }} does not answer, so its disks may be unguarded."
          runbook: docs/runbook.md#cratersidecarsilent

      - alert: CraterSidecarAbsent
        expr: absent(up{job="crater-sidecar"})
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Prometheus knows of no sidecar at all."
          runbook: docs/runbook.md#cratersidecarabsent

      - alert: CraterSidecarRestarting
        expr: changes(process_start_time_seconds{job="crater-sidecar"}[30m]) >= 3
        labels:
          severity: warning
        annotations:
          summary: "The sidecar on {{ $labels.instance }} keeps restarting."
          runbook: docs/runbook.md#cratersidecarrestarting

      - alert: CraterDiskFull
        expr: crater_sidecar_disk_full == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The {{ $labels.resource }} of {{ $labels.instance }} is full, and stays so."
          runbook: docs/runbook.md#craterdiskfull

      - alert: CraterHostFenced
        expr: crater_sidecar_fenced == 1
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "The agent on {{ $labels.instance }} was stopped, and nothing has replaced the host."
          runbook: docs/runbook.md#craterhostfenced

      - alert: CraterDiskStuck
        expr: crater_sidecar_disk_stuck == 1 unless crater_sidecar_disk_full == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Pruning cannot bring the {{ $labels.resource }} of {{ $labels.instance }} under its high mark."
          runbook: docs/runbook.md#craterdiskstuck

      - alert: CraterPruneFailing
        expr: increase(crater_sidecar_prune_failures_total[30m]) >= 3
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Prunes of the {{ $labels.resource }} of {{ $labels.instance }} keep failing."
          runbook: docs/runbook.md#craterprunefailing

      - alert: CraterJobsFailing
        expr: sum without (blame) (increase(crater_sidecar_jobs_hit_total{blame="host"}[15m])) >= 10
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} is failing jobs through its own fault: {{ $labels.cause }}."
          runbook: docs/runbook.md#craterjobsfailing

      - alert: CraterJobsHeld
        expr: rate(crater_sidecar_held_seconds_total[15m]) > 0.25
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "New jobs on {{ $labels.instance }} wait for space over a quarter of the time."
          runbook: docs/runbook.md#craterjobsheld

      - alert: CraterPurged
        expr: increase(crater_sidecar_crater_purges_total[1h]) > 0
        labels:
          severity: warning
        annotations:
          summary: "Crater on {{ $labels.instance }} stopped its workers and deleted every cache."
          runbook: docs/runbook.md#craterpurged

      - alert: CraterEngineDown
        expr: crater_sidecar_engine_up == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.engine }} on {{ $labels.instance }} does not work."
          runbook: docs/runbook.md#craterenginedown

      - alert: CraterWorkspaceUnprotected
        expr: crater_sidecar_workspace_protected == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The workspace of {{ $labels.instance }} is missing or unusable, so it is not pruned."
          runbook: docs/runbook.md#craterworkspaceunprotected

      - alert: CraterLogUnreadable
        expr: crater_sidecar_log_sources_failing > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "The sidecar on {{ $labels.instance }} cannot read a log, so failed jobs go uncounted."
          runbook: docs/runbook.md#craterlogunreadable

      - alert: CraterAlertsUndelivered
        expr: crater_sidecar_alerts_queued > 0 or increase(crater_sidecar_alerts_dropped_total[1h]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Alerts from {{ $labels.instance }} do not reach {{ $labels.receiver }}."
          runbook: docs/runbook.md#crateralertsundelivered

      - alert: CraterLedgerUnwritable
        expr: crater_sidecar_ledger_up == 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "The sidecar on {{ $labels.instance }} cannot write its ledger."
          runbook: docs/runbook.md#craterledgerunwritable
