# For `promtool test rules`: every alert fires in the partition "ill", and none in "well".
rule_files: [../../packaging/prometheus-alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="makeway",partition="ill"}', values: 0x70 }
      - { series: 'up{job="makeway",partition="well"}', values: 1x70 }
      - { series: 'makeway_partition_up{partition="ill"}', values: 0x70 }
      - { series: 'makeway_partition_up{partition="well"}', values: 1x70 }
      - { series: 'makeway_partition_restarts_total{partition="ill"}', values: 0+1x70 }
      - { series: 'makeway_partition_restarts_total{partition="well"}', values: 0x60 1x10 }
      - { series: 'makeway_commit_seconds_bucket{partition="ill",le="0.5"}', values: 0x70 }
      - { series: 'makeway_commit_seconds_bucket{partition="ill",le="+Inf"}', values: 0+9x70 }
      - { series: 'makeway_commit_seconds_bucket{partition="well",le="0.01"}', values: 0+9x70 }
      - { series: 'makeway_commit_seconds_bucket{partition="well",le="+Inf"}', values: 0+9x70 }
      - { series: 'makeway_round_seconds_bucket{partition="ill",le="2.5"}', values: 0x70 }
      - { series: 'makeway_round_seconds_bucket{partition="ill",le="+Inf"}', values: 0+9x70 }
      - { series: 'makeway_nodes{partition="ill",state="silent"}', values: 1x70 }
      - { series: 'makeway_nodes{partition="well",state="draining"}', values: 1x70 }
      - { series: 'makeway_queue_used{partition="ill",queue="a",resource="gpu"}', values: 9x70 }
      - { series: 'makeway_queue_max{partition="ill",queue="a",resource="gpu"}', values: 8x70 }
      - { series: 'makeway_queue_used{partition="ill",queue="b",resource="gpu"}', values: 0x70 }
      - { series: 'makeway_queue_guaranteed{partition="ill",queue="b",resource="gpu"}', values: 8x70 }
      - { series: 'makeway_queue_pending_instances{partition="ill",queue="b"}', values: 1x70 }
      - { series: 'makeway_queue_used{partition="well",queue="b",resource="gpu"}', values: 8x70 }
      - { series: 'makeway_queue_max{partition="well",queue="b",resource="gpu"}', values: 8x70 }
      - { series: 'makeway_queue_guaranteed{partition="well",queue="b",resource="gpu"}', values: 8x70 }
      - { series: 'makeway_queue_used{partition="well",queue="b",resource="cpu"}', values: 1x70 }
      - { series: 'makeway_queue_guaranteed{partition="well",queue="b",resource="cpu"}', values: 64x70 }
      - { series: 'makeway_queue_pending_instances{partition="well",queue="b"}', values: 1x70 }
      - { series: 'makeway_pending_instances{partition="ill",reason="filtered"}', values: 1x70 }
      - { series: 'makeway_pending_instances{partition="well",reason="capacity"}', values: 1x70 }
      - { series: 'makeway_evictions_total{partition="ill",reason="priority"}', values: 0+9x70 }
      - { series: 'makeway_placements_total{partition="ill"}', values: 0+10x70 }
      - { series: 'makeway_evictions_total{partition="well",reason="priority"}', values: 0+9x70 }
      - { series: 'makeway_placements_total{partition="well"}', values: 0+100x70 }
    promql_expr_test:
      - expr: count by (partition, alertstate) (ALERTS)
        eval_time: 65m
        exp_samples: [{ labels: '{partition="ill",alertstate="firing"}', value: 10 }]
