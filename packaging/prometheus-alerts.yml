# Add this file to `rule_files`. It expects the scrape job to be named "makeway". See docs/monitoring.md.
groups:
  - name: makeway
    rules:
      - alert: MakewayDown
        expr: up{job="makeway"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "makeway at {{ $labels.instance }} does not answer."

      - alert: MakewayPartitionDown
        expr: makeway_partition_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Partition {{ $labels.partition }} is stuck or cannot recover. See the daemon's log."

      - alert: MakewayPartitionRestarting
        expr: increase(makeway_partition_restarts_total[15m]) > 2
        labels: { severity: warning }
        annotations:
          summary: "The worker of partition {{ $labels.partition }} keeps failing. See the daemon's log."

      - alert: MakewaySlowCommits
        expr: histogram_quantile(0.99, rate(makeway_commit_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The journal of partition {{ $labels.partition }} is slow to write. Check the disk of state_dir."

      - alert: MakewaySlowRounds
        expr: histogram_quantile(0.99, rate(makeway_round_seconds_bucket[5m])) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Scheduling rounds in partition {{ $labels.partition }} take over a second."

      - alert: MakewayNodesSilent
        expr: makeway_nodes{state="silent"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Nodes of partition {{ $labels.partition }} send no heartbeats. `makeway nodes` names them."

      - alert: MakewayQueueOverMax
        expr: makeway_queue_used > makeway_queue_max
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Queue {{ $labels.queue }} stays over its max of {{ $labels.resource }}."

      - alert: MakewayGuaranteeUnmet
        # A queue that has reached any one of its guarantees is being served.
        expr: |
          max without (resource) (makeway_queue_used / makeway_queue_guaranteed) < 0.8
            and makeway_queue_pending_instances > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Work waits in queue {{ $labels.queue }}, which is well under its guarantee. `makeway why` says why."

      - alert: MakewayWorkFitsNoNode
        expr: makeway_pending_instances{reason=~"filtered|no_nodes"} > 0
        for: 1h
        labels: { severity: info }
        annotations:
          summary: "Work in partition {{ $labels.partition }} has no node that it may run on."

      - alert: MakewayEvictionChurn
        expr: |
          sum without (reason) (increase(makeway_evictions_total[30m]))
            > clamp_min(increase(makeway_placements_total[30m]) / 2, 20)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Partition {{ $labels.partition }} evicts over half as much as it places. Consider min_runtime."
