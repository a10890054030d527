# Cases for `promtool test rules`. In each, host a is at fault and the others
# only look it; the rule is quiet at first, and then fires for a alone.
rule_files: [rules.yml]
evaluation_interval: 1m
tests:
  - name: a host that stays silent, beside a restart and another job's target
    interval: 1m
    input_series:
      - {series: 'crater_sidecar_info{job="crater-sidecar",instance="a",host="crater-7"}', values: 1 stale}
      - {series: 'crater_sidecar_info{job="crater-sidecar",instance="b",host="crater-8"}', values: 1x40}
      - {series: 'up{job="crater-sidecar",instance="a"}', values: 1 0x20}
      - {series: 'up{job="crater-sidecar",instance="b"}', values: 1x7 0 0 1x10}
      - {series: 'up{job="node",instance="c"}', values: 0x20}
    alert_rule_test:
      - {alertname: CraterSidecarSilent, eval_time: 4m, exp_alerts: []}
      - alertname: CraterSidecarSilent
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: crater-sidecar, instance: a, host: crater-7, severity: critical}
            exp_annotations:
              summary: "The sidecar on crater-7 does not answer, so its disks may be unguarded."
              description: "Read `journalctl -u crater-sidecar` on the host. It has not answered for 5 minutes: the daemon is down or hangs, or the VM is gone."
              runbook: docs/runbook.md#cratersidecarsilent

  - name: the last target goes
    interval: 1m
    input_series:
      - {series: 'up{job="crater-sidecar",instance="a"}', values: 1x10 stale}
    alert_rule_test:
      - {alertname: CraterSidecarAbsent, eval_time: 20m, exp_alerts: []}
      - alertname: CraterSidecarAbsent
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: crater-sidecar, severity: warning}
            exp_annotations:
              summary: "Prometheus knows of no sidecar at all."
              description: "Check service discovery, or that the hosts can push. The job crater-sidecar has had no target for 15 minutes, so no other rule can fire."
              runbook: docs/runbook.md#cratersidecarabsent

  - name: a crash loop, beside one upgrade
    interval: 1m
    input_series:
      - {series: 'crater_sidecar_info{job="crater-sidecar",instance="a",host="crater-7"}', values: 1x40}
      - {series: 'crater_sidecar_info{job="crater-sidecar",instance="b",host="crater-8"}', values: 1x40}
      - {series: 'process_start_time_seconds{job="crater-sidecar",instance="a"}', values: 0+60x10}
      - {series: 'process_start_time_seconds{job="crater-sidecar",instance="b"}', values: 0x4 300x5}
    alert_rule_test:
      - {alertname: CraterSidecarRestarting, eval_time: 2m, exp_alerts: []}
      - alertname: CraterSidecarRestarting
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: crater-sidecar, instance: a, host: crater-7, severity: warning}
            exp_annotations:
              summary: "The sidecar on crater-7 keeps restarting."
              description: "Read `journalctl -u crater-sidecar` and `dmesg`. The daemon restarted 3 times in 30 minutes, which points to a disk that does not answer."
              runbook: docs/runbook.md#cratersidecarrestarting

  - name: a disk that stays full, beside one that was rescued
    interval: 1m
    input_series:
      - {series: 'crater_sidecar_info{instance="a",host="crater-7"}', values: 1x40}
      - {series: 'crater_sidecar_info{instance="b",host="crater-8"}', values: 1x40}
      - {series: 'crater_sidecar_disk_full{resource="workspace-disk",instance="a"}', values: 1x20}
      - {series: 'crater_sidecar_disk_full{resource="workspace-disk",instance="b"}', values: 0x7 1 1 0x10}
    alert_rule_test:
      - {alertname: CraterDiskFull, eval_time: 4m, exp_alerts: []}
      - alertname: CraterDiskFull
        eval_time: 10m
        exp_alerts:
          - exp_labels: {resource: workspace-disk, instance: a, host: crater-7, severity: critical}
            exp_annotations:
              summary: "The workspace-disk of crater-7 is full, and stays so."
              description: "Stop the agent or replace the VM, then run the failed crates again. Writes have failed for 5 minutes. A dry run frees nothing."
              runbook: docs/runbook.md#craterdiskfull

  - name: a stuck disk, beside one that already alerts as full
    interval: 1m
    input_series:
      - {series: 'crater_sidecar_info{instance="a",host="crater-7"}', values: 1x40}
      - {series: 'crater_sidecar_info{instance="b",host="crater-8"}', values: 1x40}
      - {series: 'crater_sidecar_disk_stuck{resource="workspace-disk",instance="a"}', values: 1x30}
      - {series: 'crater_sidecar_disk_full{resource="workspace-disk",instance="a"}', values: 0x30}
      - {series: 'crater_sidecar_disk_stuck{resource="workspace-disk",instance="b"}', values: 1x30}
      - {series: 'crater_sidecar_disk_full{resource="workspace-disk",instance="b"}', values: 1x30}
    alert_rule_test:
      - {alertname: CraterDiskStuck, eval_time: 14m, exp_alerts: []}
      - alertname: CraterDiskStuck
        eval_time: 20m
        exp_alerts:
          - exp_labels: {resource: workspace-disk, instance: a, host: crater-7, severity: warning}
            exp_annotations:
              summary: "Pruning cannot bring the workspace-disk of crater-7 under its high mark."
              description: "Run `crater-sidecar incidents` to see what fills the disk. All that is safe to remove has been gone for 15 minutes."
              runbook: docs/runbook.md#craterdiskstuck

  - name: prunes that keep failing, beside one failure
    interval: 1m
    input_series:
      - {series: 'crater_sidecar_info{instance="a",host="crater-7"}', values: 1x40}
      - {series: 'crater_sidecar_info{instance="b",host="crater-8"}', values: 1x40}
      - {series: 'crater_sidecar_prune_failures_total{resource="workspace-disk",instance="a"}', values: 0+1x40}
      - {series: 'crater_sidecar_prune_failures_total{resource="workspace-disk",instance="b"}', values: 0x5 1x35}
    alert_rule_test:
      - {alertname: CraterPruneFailing, eval_time: 10m, exp_alerts: []}
      - alertname: CraterPruneFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {resource: workspace-disk, instance: a, host: crater-7, severity: warning}
            exp_annotations:
              summary: "Prunes of the workspace-disk of crater-7 keep failing."
              description: "Read the error in `journalctl -u crater-sidecar`. At least 3 prunes failed in 30 minutes, so the disk may fill."
              runbook: docs/runbook.md#craterprunefailing

  - name: a host that fails jobs, beside crates that pass their memory limit
    interval: 1m
    input_series:
      - {series: 'crater_sidecar_info{instance="a",host="crater-7"}', values: 1x40}
      - {series: 'crater_sidecar_info{instance="b",host="crater-8"}', values: 1x40}
      - {series: 'crater_sidecar_jobs_hit_total{cause="disk-full",blame="host",instance="a"}', values: 0x5 0+5x10}
      - {series: 'crater_sidecar_jobs_hit_total{cause="out-of-memory",blame="sandbox-limit",instance="b"}', values: 0+50x15}
    alert_rule_test:
      - {alertname: CraterJobsFailing, eval_time: 5m, exp_alerts: []}
      - alertname: CraterJobsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {cause: disk-full, instance: a, host: crater-7, severity: critical}
            exp_annotations:
              summary: "crater-7 is failing jobs through its own fault: disk-full."
              description: "Run `crater-sidecar incidents --since 1h` for the cause, and `crater-sidecar retry-list` for the crates. At least 10 jobs failed in 15 minutes."
              runbook: docs/runbook.md#craterjobsfailing

  - name: a lasting hold, beside a short one
    interval: 1m
    input_series:
      - {series: 'crater_sidecar_info{instance="a",host="crater-7"}', values: 1x40}
      - {series: 'crater_sidecar_info{instance="b",host="crater-8"}', values: 1x40}
      - {series: 'crater_sidecar_held_seconds_total{instance="a"}', values: 0+50x30}
      - {series: 'crater_sidecar_held_seconds_total{instance="b"}', values: 0x15 90x15}
    alert_rule_test:
      - {alertname: CraterJobsHeld, eval_time: 5m, exp_alerts: []}
      - alertname: CraterJobsHeld
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: a, host: crater-7, severity: warning}
            exp_annotations:
              summary: "New jobs on crater-7 wait for space over a quarter of the time."
              description: "Free space on the host, or give it fewer workers. The wait loses no job, but the host is slow."
              runbook: docs/runbook.md#craterjobsheld

  - name: a fenced host that stays, beside one that is brought back
    interval: 1m
    input_series:
      - {series: 'crater_sidecar_info{instance="a",host="crater-7"}', values: 1x40}
      - {series: 'crater_sidecar_info{instance="b",host="crater-8"}', values: 1x40}
      - {series: 'crater_sidecar_fenced{instance="a"}', values: 1x20}
      - {series: 'crater_sidecar_fenced{instance="b"}', values: 1x5 0x15}
    alert_rule_test:
      - {alertname: CraterHostFenced, eval_time: 5m, exp_alerts: []}
      - alertname: CraterHostFenced
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: a, host: crater-7, severity: critical}
            exp_annotations:
              summary: "The agent on crater-7 was stopped, and nothing has replaced the host."
              description: "Replace the VM, or cure it and run `crater-sidecar unfence`. It has taken no job for 10 minutes."
              runbook: docs/runbook.md#craterhostfenced

  - name: two VMs of one name that are each fenced and gone in a minute, beside one with another fault
    interval: 1m
    input_series:
      - {series: 'crater_sidecar_fenced_early{instance="a",resource="host"}', values: _x2 60 stale _x10 800 stale}
      - {series: 'crater_sidecar_fenced_early{instance="b",resource="docker-disk"}', values: _x4 1 stale}
    alert_rule_test:
      - {alertname: CraterHostsFencedEarly, eval_time: 10m, exp_alerts: []}
      - alertname: CraterHostsFencedEarly
        eval_time: 20m
        exp_alerts:
          - exp_labels: {resource: host, severity: critical}
            exp_annotations:
              summary: "2 hosts were fenced soon after they started, for a fault of the host."
              description: "Roll back their image or startup script; `crater-sidecar fleet --since 1h` gives the reason. Each VM that replaces them is likely to be fenced too."
              runbook: docs/runbook.md#craterhostsfencedearly
      - {alertname: CraterHostsFencedEarly, eval_time: 70m, exp_alerts: []}

  - name: a purge, beside a host that had one long ago
    interval: 1m
    input_series:
      - {series: 'crater_sidecar_info{instance="a",host="crater-7"}', values: 1x40}
      - {series: 'crater_sidecar_info{instance="b",host="crater-8"}', values: 1x40}
      - {series: 'crater_sidecar_crater_purges_total{instance="a"}', values: 0x10 1x20}
      - {series: 'crater_sidecar_crater_purges_total{instance="b"}', values: 3x30}
    alert_rule_test:
      - {alertname: CraterPurged, eval_time: 5m, exp_alerts: []}
      - alertname: CraterPurged
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: a, host: crater-7, severity: warning}
            exp_annotations:
              summary: "Crater on crater-7 stopped its workers and deleted every cache."
              description: "Run `crater-sidecar doctor` to check the high mark. The workspace reached crater's own limit within the last hour, and is slow until its caches are warm."
              runbook: docs/runbook.md#craterpurged

  - name: an engine that stays down, beside one that restarts
    interval: 1m
    input_series:
      - {series: 'crater_sidecar_info{instance="a",host="crater-7"}', values: 1x40}
      - {series: 'crater_sidecar_info{instance="b",host="crater-8"}', values: 1x40}
      - {series: 'crater_sidecar_engine_up{engine="docker",instance="a"}', values: 0x20}
      - {series: 'crater_sidecar_engine_up{engine="docker",instance="b"}', values: 1x8 0 0 1x10}
    alert_rule_test:
      - {alertname: CraterEngineDown, eval_time: 4m, exp_alerts: []}
      - alertname: CraterEngineDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {engine: docker, instance: a, host: crater-7, severity: critical}
            exp_annotations:
              summary: "docker on crater-7 does not work."
              description: "Run `crater-sidecar status`, then read that engine's journal. It has not worked for 5 minutes, and jobs need it for their sandboxes."
              runbook: docs/runbook.md#craterenginedown

  - name: a workspace that never comes, beside one mounted late
    interval: 1m
    input_series:
      - {series: 'crater_sidecar_info{instance="a",host="crater-7"}', values: 1x40}
      - {series: 'crater_sidecar_info{instance="b",host="crater-8"}', values: 1x40}
      - {series: 'crater_sidecar_workspace_protected{instance="a"}', values: 0x30}
      - {series: 'crater_sidecar_workspace_protected{instance="b"}', values: 0x10 1x20}
    alert_rule_test:
      - {alertname: CraterWorkspaceUnprotected, eval_time: 14m, exp_alerts: []}
      - alertname: CraterWorkspaceUnprotected
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, host: crater-7, severity: warning}
            exp_annotations:
              summary: "The workspace of crater-7 is missing or unusable, so it is not pruned."
              description: "Run `crater-sidecar doctor`. For 15 minutes the workspace has not been mounted, or workspace.path has been wrong."
              runbook: docs/runbook.md#craterworkspaceunprotected

  - name: a log that stays unreadable, beside an agent that is replaced
    interval: 1m
    input_series:
      - {series: 'crater_sidecar_info{instance="a",host="crater-7"}', values: 1x40}
      - {series: 'crater_sidecar_info{instance="b",host="crater-8"}', values: 1x40}
      - {series: 'crater_sidecar_log_sources_failing{instance="a"}', values: 1x40}
      - {series: 'crater_sidecar_log_sources_failing{instance="b"}', values: 0x30 1x10}
    alert_rule_test:
      - {alertname: CraterLogUnreadable, eval_time: 29m, exp_alerts: []}
      - alertname: CraterLogUnreadable
        eval_time: 35m
        exp_alerts:
          - exp_labels: {instance: a, host: crater-7, severity: warning}
            exp_annotations:
              summary: "The sidecar on crater-7 cannot read a log, so failed jobs go uncounted."
              description: "Run `crater-sidecar status`, and check that the agent runs. The disks are still guarded, but 30 minutes of failed jobs are not on the retry list."
              runbook: docs/runbook.md#craterlogunreadable

  - name: a queue that does not drain, beside one that does
    interval: 1m
    input_series:
      - {series: 'crater_sidecar_info{instance="a",host="crater-7"}', values: 1x40}
      - {series: 'crater_sidecar_info{instance="b",host="crater-8"}', values: 1x40}
      - {series: 'crater_sidecar_alerts_queued{receiver="zulip-1",instance="a"}', values: 2x30}
      - {series: 'crater_sidecar_alerts_queued{receiver="zulip-1",instance="b"}', values: 2x10 0x20}
    alert_rule_test:
      - {alertname: CraterAlertsUndelivered, eval_time: 14m, exp_alerts: []}
      - alertname: CraterAlertsUndelivered
        eval_time: 20m
        exp_alerts:
          - exp_labels: {receiver: zulip-1, instance: a, host: crater-7, severity: warning}
            exp_annotations:
              summary: "Alerts from crater-7 do not reach zulip-1."
              description: "Run `crater-sidecar doctor --test-alert`. Messages have waited for 15 minutes, or one was given up, so an incident may have gone unseen."
              runbook: docs/runbook.md#crateralertsundelivered

  - name: a message that was given up
    interval: 1m
    input_series:
      - {series: 'crater_sidecar_info{instance="a",host="crater-7"}', values: 1x40}
      - {series: 'crater_sidecar_alerts_queued{receiver="zulip-1",instance="a"}', values: 0x30}
      - {series: 'crater_sidecar_alerts_dropped_total{receiver="zulip-1",instance="a"}', values: 0 0 1x28}
    alert_rule_test:
      - {alertname: CraterAlertsUndelivered, eval_time: 14m, exp_alerts: []}
      - alertname: CraterAlertsUndelivered
        eval_time: 20m
        exp_alerts:
          - exp_labels: {receiver: zulip-1, instance: a, host: crater-7, severity: warning}
            exp_annotations:
              summary: "Alerts from crater-7 do not reach zulip-1."
              description: "Run `crater-sidecar doctor --test-alert`. Messages have waited for 15 minutes, or one was given up, so an incident may have gone unseen."
              runbook: docs/runbook.md#crateralertsundelivered

  - name: an archive that stays unwritable, beside one that recovers
    interval: 1m
    input_series:
      - {series: 'crater_sidecar_info{instance="a",host="crater-7"}', values: 1x40}
      - {series: 'crater_sidecar_info{instance="b",host="crater-8"}', values: 1x40}
      - {series: 'crater_sidecar_archive_up{instance="a"}', values: 0x40}
      - {series: 'crater_sidecar_archive_up{instance="b"}', values: 0x10 1x30}
    alert_rule_test:
      - {alertname: CraterArchiveUnwritable, eval_time: 14m, exp_alerts: []}
      - alertname: CraterArchiveUnwritable
        eval_time: 35m
        exp_alerts:
          - exp_labels: {instance: a, host: crater-7, severity: warning}
            exp_annotations:
              summary: "The sidecar on crater-7 cannot write to the archive."
              description: "Run `crater-sidecar doctor`. Its records wait in the ledger, and are lost if the VM goes first."
              runbook: docs/runbook.md#craterarchiveunwritable

  - name: a ledger that stays unwritable, beside one that recovers
    interval: 1m
    input_series:
      - {series: 'crater_sidecar_info{instance="a",host="crater-7"}', values: 1x40}
      - {series: 'crater_sidecar_info{instance="b",host="crater-8"}', values: 1x40}
      - {series: 'crater_sidecar_ledger_up{instance="a"}', values: 0x40}
      - {series: 'crater_sidecar_ledger_up{instance="b"}', values: 0x10 1x30}
    alert_rule_test:
      - {alertname: CraterLedgerUnwritable, eval_time: 29m, exp_alerts: []}
      - alertname: CraterLedgerUnwritable
        eval_time: 35m
        exp_alerts:
          - exp_labels: {instance: a, host: crater-7, severity: warning}
            exp_annotations:
              summary: "The sidecar on crater-7 cannot write its ledger."
              description: "Free space under state_dir before you restart the daemon. Records have waited in memory for 30 minutes, and a restart loses them."
              runbook: docs/runbook.md#craterledgerunwritable

  - name: each target has one name, whatever befalls it
    interval: 1m
    input_series:
      - {series: 'up{job="crater-sidecar",instance="never-answered"}', values: 0x200}
      - {series: 'up{job="crater-sidecar",instance="silent"}', values: 1 0x200}
      - {series: 'crater_sidecar_info{job="crater-sidecar",instance="silent",host="crater-1"}', values: 1 stale}
      - {series: 'up{job="crater-sidecar",instance="renamed"}', values: 1x200}
      - {series: 'crater_sidecar_info{job="crater-sidecar",instance="renamed",host="old"}', values: 1x5 stale}
      - {series: 'crater_sidecar_info{job="crater-sidecar",instance="renamed",host="crater-2"}', values: _x6 1x200}
      - {series: 'up{job="crater-sidecar",instance="upgraded"}', values: 1x200}
      - {series: 'crater_sidecar_info{job="crater-sidecar",instance="upgraded",host="crater-3",version="1"}', values: 1x9}
      - {series: 'crater_sidecar_info{job="crater-sidecar",instance="upgraded",host="crater-3",version="2"}', values: _x9 1x200}
      - {series: 'up{job="crater-sidecar",instance="deleted"}', values: 1x5 stale}
      - {series: 'crater_sidecar_info{job="crater-sidecar",instance="deleted",host="crater-4"}', values: 1x5 stale}
    promql_expr_test:
      - expr: sum by (host) (instance:crater_sidecar_info:host)
        eval_time: 10m
        exp_samples:
          - {labels: '{host="never-answered"}', value: 1}
          - {labels: '{host="crater-1"}', value: 1}
          - {labels: '{host="crater-2"}', value: 1}
          - {labels: '{host="crater-3"}', value: 1}
          - {labels: '{host="crater-4"}', value: 1}
      - expr: sum by (host) (instance:crater_sidecar_info:host{instance=~"silent|deleted"})
        eval_time: 3h
        exp_samples:
          - {labels: '{host="crater-1"}', value: 1}
