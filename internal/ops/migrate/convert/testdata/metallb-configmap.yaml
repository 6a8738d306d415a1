apiVersion: v1
kind: ConfigMap
metadata:
  namespace: metallb-system
  name: config
data:
  config: |
    peers:
      - peer-address: 192.0.2.1
        peer-asn: 64496
        my-asn: 64497
        hold-time: 120s
        password: 0123456
        node-selectors:
          - match-labels:
              top-of-rack: a
            match-expressions:
              - {key: speed, operator: NotIn, values: [slow]}
    bgp-communities:
      no-export: 65535:65281
    address-pools:
      - name: default
        protocol: layer2
        addresses:
          - 192.0.2.240-192.0.2.250
      - name: Routed_Pool
        protocol: bgp
        auto-assign: false
        avoid-buggy-ips: true
        addresses: [198.51.100.0/24]
        bgp-advertisements:
          - aggregation-length: 32
            localpref: 100
            communities: [no-export]
          - aggregation-length: 24
