apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-vip, namespace: kube-system}
spec:
  template:
    spec:
      containers:
        - name: kube-vip
          image: lab.test/kube-vip/kube-vip-iptables:v1.0
          envFrom:
            - secretRef: {name: peers}
          env:
            - {name: svc_enable, value: "true"}
            - {name: bgp_enable, value: "true"}
            - {name: bgp_as, value: "64497"}
            - {name: bgp_sourceif, value: lo}
---
apiVersion: v1
kind: Secret
metadata: {name: peers, namespace: kube-system}
stringData:
  bgp_peers: "192.0.2.1:64496:open-sesame:true:1179,[2001:db8::1]:64496:::::true;100;200;5,unnumbered:eth1:64498"
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kubevip, namespace: kube-system}
data:
  cidr-global: 198.51.100.7/24
  range-shop: 203.0.113.1-203.0.113.9
