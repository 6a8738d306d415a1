rule_files: [../../../deploy/chart/monitoring/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a healthy cluster with one failover, and a Service that is pending for a moment
    interval: 1m
    input_series:
      - {series: 'berth_controller_leader{instance="a"}', values: 1x40}
      - {series: 'berth_controller_leader{instance="b"}', values: 0x40}
      - {series: 'up{job="berth-agent",instance="a"}', values: 1x40}
      - {series: 'berth_service_not_ready{namespace="shop",service="web",reason="Announcing"}', values: _x16 1x2 stale}
      - {series: 'berth_pool_addresses{pool="default",state="used"}', values: 8x40}
      - {series: 'berth_pool_addresses{pool="default",state="free"}', values: 2x40}
      - {series: 'berth_pool_addresses{pool="single",state="used"}', values: 1x40}
      - {series: 'berth_pool_addresses{pool="single",state="free"}', values: 0x40}
      - {series: 'berth_address_held{instance="a",address="192.0.2.200"}', values: 1x10 stale}
      - {series: 'berth_address_held{instance="b",address="192.0.2.200"}', values: _x10 1x30}
      - {series: 'berth_failover_seconds_count{instance="b"}', values: 0x10 1000x30}
      - {series: 'berth_failover_seconds_count{instance="c"}', values: 0x10 1x30}
      - {series: 'berth_failover_seconds_count{instance="d"}', values: 0x10 1x30}
      - {series: 'berth_failover_seconds_count{instance="e"}', values: 0x10 1x30}
      - {series: 'berth_failover_seconds_count{instance="f"}', values: 0x10 1x30}
      - {series: 'berth_failover_seconds_count{instance="g"}', values: 0x10 1x30}
      - {series: 'berth_steering_peer{instance="a",node="n2",state="failed"}', values: 1x1 stale}
      - {series: 'berth_steering_peer{instance="a",node="n2",state="up"}', values: _x2 1x38}
      - {series: 'berth_cloud_requests_total{code="200"}', values: 0+10x40}
      - {series: 'berth_cloud_requests_total{code="404"}', values: 0+20x40}
      - {series: 'berth_bgp_session_up{instance="a",router="core"}', values: 1x40}
    promql_expr_test:
      - expr: max_over_time(ALERTS{alertstate="firing"}[40m])
        eval_time: 40m
        exp_samples: []
  - name: everything goes wrong
    interval: 1m
    input_series:
      - {series: 'berth_controller_leader{instance="b"}', values: 0x40}
      - {series: 'up{job="berth-agent",instance="a"}', values: 0x40}
      - {series: 'berth_node_problems{instance="b",reason="NotForwarding"}', values: 1x40}
      # A change of reason does not restart the wait.
      - {series: 'berth_service_not_ready{namespace="shop",service="web",reason="PoolFull"}', values: 1x37 stale}
      - {series: 'berth_service_not_ready{namespace="shop",service="web",reason="Announcing"}', values: _x38 1x2}
      - {series: 'berth_pool_addresses{pool="default",state="used"}', values: 19x40}
      - {series: 'berth_pool_addresses{pool="default",state="free"}', values: 1x40}
      - {series: 'berth_address_conflict{instance="b",address="192.0.2.201",mac="02:00:00:00:00:01"}', values: 1x40}
      - {series: 'berth_address_held{instance="b",address="192.0.2.200"}', values: 1x40}
      - {series: 'berth_address_held{instance="c",address="192.0.2.200"}', values: 1x40}
      - {series: 'berth_failover_seconds_count{instance="b"}', values: 0+1x40}
      - {series: 'berth_steering_peer{instance="b",node="n3",state="failed"}', values: 1x40}
      - {series: 'berth_steering_peer{instance="c",node="n3",state="failed"}', values: 1x40}
      - {series: 'berth_cloud_requests_total{code="200"}', values: 0+1x40}
      - {series: 'berth_cloud_requests_total{code="429"}', values: 0+2x40}
      - {series: 'berth_bgp_session_up{instance="b",router="core"}', values: 0x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="BerthServiceNotReady"}', value: 1}
          - {labels: '{alertname="BerthNoLeader"}', value: 1}
          - {labels: '{alertname="BerthAgentDown"}', value: 1}
          - {labels: '{alertname="BerthNodeProblem"}', value: 1}
          - {labels: '{alertname="BerthPoolNearlyFull"}', value: 1}
          - {labels: '{alertname="BerthAddressConflict"}', value: 1}
          - {labels: '{alertname="BerthTwoHolders"}', value: 1}
          - {labels: '{alertname="BerthFrequentFailovers"}', value: 1}
          - {labels: '{alertname="BerthSteeringFails"}', value: 1}
          - {labels: '{alertname="BerthCloudErrors"}', value: 1}
          - {labels: '{alertname="BerthBGPSessionDown"}', value: 1}
    alert_rule_test:
      - alertname: BerthServiceNotReady
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, service: web}
            exp_annotations:
              summary: The Service shop/web is pending or does not answer.
              description: berth status gives the reason and the fix.
