# Prometheus alerting rules for berth. They expect the scrape jobs to be named berth-controller and berth-agent.
groups:
  - name: berth
    rules:
      - alert: BerthServiceNotReady
        expr: max by (namespace, service) (berth_service_not_ready) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The Service {{ $labels.namespace }}/{{ $labels.service }} is pending or does not answer.
          description: berth status gives the reason and the fix.
      - alert: BerthNoLeader
        expr: absent(berth_controller_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No berth controller is the leader.
          description: Existing addresses keep working, but new Services get none. Run berth doctor.
      - alert: BerthAgentDown
        expr: up{job="berth-agent"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The berth agent at {{ $labels.instance }} does not answer.
          description: No address can fail over to its node. Run berth doctor.
      - alert: BerthNodeProblem
        expr: berth_node_problems > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The node at {{ $labels.instance }} reports {{ $labels.reason }}.
          description: berth status gives the fix.
      - alert: BerthPoolNearlyFull
        expr: >-
          sum by (pool) (berth_pool_addresses{state="used"}) / sum by (pool) (berth_pool_addresses) > 0.9
          and sum by (pool) (berth_pool_addresses) >= 10
        for: 15m
        labels: {severity: info}
        annotations:
          summary: The Pool {{ $labels.pool }} is over 90% used.
          description: Add addresses to it. That changes no Service's address.
      - alert: BerthAddressConflict
        expr: max by (address, mac) (berth_address_conflict) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Another host, {{ $labels.mac }}, answers for {{ $labels.address }}.
          description: Remove the address from that host, or give the Service another with berth move.
      - alert: BerthTwoHolders
        expr: count by (address) (berth_address_held) > 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: More than one node holds {{ $labels.address }}.
          description: The nodes do not receive each other's ARP or NDP. Look for a network partition or a filter.
      - alert: BerthFrequentFailovers
        # This counts the minutes with a failover, because one failed node's addresses move to many other nodes.
        expr: count_over_time(max(berth_failover_seconds_count > berth_failover_seconds_count offset 1m)[30m:1m]) > 5
        labels: {severity: warning}
        annotations:
          summary: Addresses have failed over repeatedly in the last 30 minutes.
          description: A node or link is flapping. On a lossy link, raise the Pool's failoverTimeout.
      - alert: BerthSteeringFails
        # A node that cannot steer at all raises no alert, because its data plane or its cloud usually rules that out.
        expr: count by (node) (berth_steering_peer{state="failed"} == 1)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: berth's test packets do not reach the node {{ $labels.node }}.
          description: Connections to its pods will not survive a move of their address. berth doctor gives the fix.
      - alert: BerthCloudErrors
        expr: >-
          sum(rate(berth_cloud_requests_total{code=~"none|401|403|429|5.."}[10m]))
          / sum(rate(berth_cloud_requests_total[10m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Most of berth's requests to the cloud fail.
          description: Existing load balancers keep working, but are not updated. Run berth doctor.
      - alert: BerthBGPSessionDown
        expr: berth_bgp_session_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The node at {{ $labels.instance }} has no BGP session with {{ $labels.router }}.
          description: berth doctor gives the cause, and the router's configuration.
