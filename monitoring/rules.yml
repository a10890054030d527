# Prometheus alert rules for a fleet of sidecars, scraped as the job
# "crater-sidecar". They fire for what a sidecar has failed to cure or cannot
# report itself; routine prunes wake nobody.
groups:
  - name: crater-sidecar
    rules:
      # Gives each target the daemon's `host` setting, which names it in the
      # daemon's own alerts. One that has gone silent keeps its name, until an hour
      # after it stops being a target. One that has never answered goes by its
      # instance. topk keeps one name, since two would break every rule below.
      - record: instance:crater_sidecar_info:host
        expr: |
          topk by (job, instance) (1,
            group by (job, instance, host) (crater_sidecar_info)
            or on (job, instance)
            (instance:crater_sidecar_info:host and on (job, instance) count_over_time(up[1h]))
            or on (job, instance)
            label_replace(group by (job, instance) (up{job="crater-sidecar"}), "host", "$1", "instance", "(.*)")
          )

      - alert: CraterSidecarSilent
        expr: |
          (up{job="crater-sidecar"} == 0)
          * on (job, instance) group_left (host) instance:crater_sidecar_info:host
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The sidecar on {{ $labels.host }} does not answer, so its disks may be unguarded."
          description: "Read `journalctl -u crater-sidecar` on the host. It has not answered for 5 minutes: the daemon is down or hangs, or the VM is gone."
          runbook: docs/runbook.md#cratersidecarsilent

      - alert: CraterSidecarAbsent
        expr: absent(up{job="crater-sidecar"})
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Prometheus knows of no sidecar at all."
          description: "Check service discovery, or that the hosts can push. The job crater-sidecar has had no target for 15 minutes, so no other rule can fire."
          runbook: docs/runbook.md#cratersidecarabsent

      - alert: CraterSidecarRestarting
        expr: |
          (changes(process_start_time_seconds{job="crater-sidecar"}[30m]) >= 3)
          * on (job, instance) group_left (host) instance:crater_sidecar_info:host
        labels:
          severity: warning
        annotations:
          summary: "The sidecar on {{ $labels.host }} keeps restarting."
          description: "Read `journalctl -u crater-sidecar` and `dmesg`. The daemon restarted 3 times in 30 minutes, which points to a disk that does not answer."
          runbook: docs/runbook.md#cratersidecarrestarting

      - alert: CraterDiskFull
        expr: |
          (crater_sidecar_disk_full == 1)
          * on (job, instance) group_left (host) instance:crater_sidecar_info:host
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The {{ $labels.resource }} of {{ $labels.host }} is full, and stays so."
          description: "Stop the agent or replace the VM, then run the failed crates again. Writes have failed for 5 minutes. A dry run frees nothing."
          runbook: docs/runbook.md#craterdiskfull

      - alert: CraterHostFenced
        expr: |
          (crater_sidecar_fenced == 1)
          * on (job, instance) group_left (host) instance:crater_sidecar_info:host
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "The agent on {{ $labels.host }} was stopped, and nothing has replaced the host."
          description: "Replace the VM, or cure it and run `crater-sidecar unfence`. It has taken no job for 10 minutes."
          runbook: docs/runbook.md#craterhostfenced

      # A fenced VM is gone in about a minute, so one scrape of it must do. Its replacement may have
      # the same name, and then changes the value.
      - alert: CraterHostsFencedEarly
        expr: sum by (resource) (changes(crater_sidecar_fenced_early[1h]) + 1) >= 2
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} hosts were fenced soon after they started, for a fault of the {{ $labels.resource }}."
          description: "Roll back their image or startup script; `crater-sidecar fleet --since 1h` gives the reason. Each VM that replaces them is likely to be fenced too."
          runbook: docs/runbook.md#craterhostsfencedearly

      - alert: CraterDiskStuck
        expr: |
          (crater_sidecar_disk_stuck == 1 unless crater_sidecar_disk_full == 1)
          * on (job, instance) group_left (host) instance:crater_sidecar_info:host
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Pruning cannot bring the {{ $labels.resource }} of {{ $labels.host }} under its high mark."
          description: "Run `crater-sidecar incidents` to see what fills the disk. All that is safe to remove has been gone for 15 minutes."
          runbook: docs/runbook.md#craterdiskstuck

      - alert: CraterPruneFailing
        expr: |
          (increase(crater_sidecar_prune_failures_total[30m]) >= 3)
          * on (job, instance) group_left (host) instance:crater_sidecar_info:host
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Prunes of the {{ $labels.resource }} of {{ $labels.host }} keep failing."
          description: "Read the error in `journalctl -u crater-sidecar`. At least 3 prunes failed in 30 minutes, so the disk may fill."
          runbook: docs/runbook.md#craterprunefailing

      - alert: CraterJobsFailing
        expr: |
          (sum without (blame) (increase(crater_sidecar_jobs_hit_total{blame="host"}[15m])) >= 10)
          * on (job, instance) group_left (host) instance:crater_sidecar_info:host
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.host }} is failing jobs through its own fault: {{ $labels.cause }}."
          description: "Run `crater-sidecar incidents --since 1h` for the cause, and `crater-sidecar retry-list` for the crates. At least 10 jobs failed in 15 minutes."
          runbook: docs/runbook.md#craterjobsfailing

      - alert: CraterJobsHeld
        expr: |
          (rate(crater_sidecar_held_seconds_total[15m]) > 0.25)
          * on (job, instance) group_left (host) instance:crater_sidecar_info:host
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "New jobs on {{ $labels.host }} wait for space over a quarter of the time."
          description: "Free space on the host, or give it fewer workers. The wait loses no job, but the host is slow."
          runbook: docs/runbook.md#craterjobsheld

      - alert: CraterPurged
        expr: |
          (increase(crater_sidecar_crater_purges_total[1h]) > 0)
          * on (job, instance) group_left (host) instance:crater_sidecar_info:host
        labels:
          severity: warning
        annotations:
          summary: "Crater on {{ $labels.host }} stopped its workers and deleted every cache."
          description: "Run `crater-sidecar doctor` to check the high mark. The workspace reached crater's own limit within the last hour, and is slow until its caches are warm."
          runbook: docs/runbook.md#craterpurged

      - alert: CraterEngineDown
        expr: |
          (crater_sidecar_engine_up == 0)
          * on (job, instance) group_left (host) instance:crater_sidecar_info:host
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.engine }} on {{ $labels.host }} does not work."
          description: "Run `crater-sidecar status`, then read that engine's journal. It has not worked for 5 minutes, and jobs need it for their sandboxes."
          runbook: docs/runbook.md#craterenginedown

      - alert: CraterWorkspaceUnprotected
        expr: |
          (crater_sidecar_workspace_protected == 0)
          * on (job, instance) group_left (host) instance:crater_sidecar_info:host
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The workspace of {{ $labels.host }} is missing or unusable, so it is not pruned."
          description: "Run `crater-sidecar doctor`. For 15 minutes the workspace has not been mounted, or workspace.path has been wrong."
          runbook: docs/runbook.md#craterworkspaceunprotected

      - alert: CraterLogUnreadable
        expr: |
          (crater_sidecar_log_sources_failing > 0)
          * on (job, instance) group_left (host) instance:crater_sidecar_info:host
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "The sidecar on {{ $labels.host }} cannot read a log, so failed jobs go uncounted."
          description: "Run `crater-sidecar status`, and check that the agent runs. The disks are still guarded, but 30 minutes of failed jobs are not on the retry list."
          runbook: docs/runbook.md#craterlogunreadable

      - alert: CraterAlertsUndelivered
        expr: |
          (crater_sidecar_alerts_queued > 0 or increase(crater_sidecar_alerts_dropped_total[1h]) > 0)
          * on (job, instance) group_left (host) instance:crater_sidecar_info:host
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Alerts from {{ $labels.host }} do not reach {{ $labels.receiver }}."
          description: "Run `crater-sidecar doctor --test-alert`. Messages have waited for 15 minutes, or one was given up, so an incident may have gone unseen."
          runbook: docs/runbook.md#crateralertsundelivered

      - alert: CraterArchiveUnwritable
        expr: |
          (crater_sidecar_archive_up == 0)
          * on (job, instance) group_left (host) instance:crater_sidecar_info:host
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The sidecar on {{ $labels.host }} cannot write to the archive."
          description: "Run `crater-sidecar doctor`. Its records wait in the ledger, and are lost if the VM goes first."
          runbook: docs/runbook.md#craterarchiveunwritable

      - alert: CraterLedgerUnwritable
        expr: |
          (crater_sidecar_ledger_up == 0)
          * on (job, instance) group_left (host) instance:crater_sidecar_info:host
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "The sidecar on {{ $labels.host }} cannot write its ledger."
          description: "Free space under state_dir before you restart the daemon. Records have waited in memory for 30 minutes, and a restart loses them."
          runbook: docs/runbook.md#craterledgerunwritable
