apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-vip-ds, namespace: kube-system}
spec:
  template:
    spec:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      containers:
        - name: kube-vip
          image: lab.test/kube-vip/kube-vip:v0.8
          args: [manager, --services]
          env:
            - {name: vip_arp, value: "true"}
            - {name: vip_interface, value: eth0}
            - {name: vip_cidr, value: "32"}
            - {name: cp_enable, value: "true"}
            - {name: address, value: 192.0.2.100}
            - {name: bgp_enable, value: "false"}
            - {name: lb_enable, value: "true"}
            - {name: health_check_port, value: "2113"}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kubevip, namespace: kube-system}
data:
  range-global: 192.0.2.200-192.0.2.229
  range-shop: 192.0.2.220-192.0.2.229
  range-till: 192.0.2.220-192.0.2.229
  cidr-lab: 198.51.100.0/29
  interface-lab: eth1
  skip-end-ips-in-cidr: "true"
  search-order: desc
---
apiVersion: v1
kind: Service
metadata:
  name: outside-the-ranges
  annotations: {kube-vip.io/loadbalancerIPs: "192.0.2.50,2001:db8::50", kube-vip.io/egress: "true"}
spec: {type: LoadBalancer, loadBalancerClass: kube-vip.io/kube-vip-class}
---
apiVersion: v1
kind: Service
metadata: {name: in-anothers-range}
spec: {type: LoadBalancer, loadBalancerIP: 192.0.2.229}
---
apiVersion: v1
kind: Service
metadata:
  name: own-link
  annotations: {kube-vip.io/loadbalancerIPs: 203.0.113.9, kube-vip.io/serviceInterface: eth2}
spec: {type: LoadBalancer}
---
apiVersion: v1
kind: Service
metadata: {name: leased}
spec: {type: LoadBalancer, loadBalancerIP: 0.0.0.0}
