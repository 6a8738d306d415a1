apiVersion: apps/v1
kind: DaemonSet
metadata: {name: speaker, namespace: metallb-system}
spec:
  template:
    spec:
      nodeSelector: {kubernetes.io/os: linux}
      containers:
        - name: speaker
          image: lab.test/metallb/speaker:v0.15
          args: [--lb-class=example.com/metal]
---
apiVersion: metallb.io/v1beta1
kind: IPAddressPool
metadata:
  name: lan
  namespace: metallb-system
spec:
  addresses:
    - 192.0.2.200 - 192.0.2.210
    - 2001:db8::1:0/112
  avoidBuggyIPs: true
---
apiVersion: metallb.io/v1beta1
kind: IPAddressPool
metadata:
  name: shop
  namespace: metallb-system
  labels: {routed: "yes"}
spec:
  addresses: [198.51.100.0/28]
  serviceAllocation:
    priority: 10
    namespaces: [shop]
---
apiVersion: metallb.io/v1beta1
kind: IPAddressPool
metadata: {name: calico, namespace: metallb-system}
spec:
  addresses: [203.0.113.0/28]
  autoAssign: false
  serviceAllocation: {priority: 50}
---
apiVersion: metallb.io/v1beta1
kind: L2Advertisement
metadata: {name: lan, namespace: metallb-system}
spec:
  ipAddressPools: [lan]
  interfaces: [eth1]
  nodeSelectors:
    - matchLabels: {edge: "true"}
  preferredNodeSelectors:
    - weight: 10
      preference:
        matchLabels: {rack: a}
---
apiVersion: metallb.io/v1beta1
kind: BGPAdvertisement
metadata: {name: shop, namespace: metallb-system}
spec:
  ipAddressPoolSelectors:
    - matchLabels: {routed: "yes"}
  aggregationLength: 28
  localPref: 200
  communities: [quiet, "large:64496:1:2"]
---
apiVersion: metallb.io/v1beta1
kind: Community
metadata: {name: all, namespace: metallb-system}
spec:
  communities:
    - {name: quiet, value: "65535:65282"}
---
apiVersion: metallb.io/v1beta2
kind: BGPPeer
metadata: {name: tor, namespace: metallb-system}
spec:
  myASN: 64497
  peerASN: 64496
  peerAddress: 192.0.2.1
  peerPort: 179
  holdTime: 9s
  password: open-sesame
  bfdProfile: quick
---
apiVersion: metallb.io/v1beta2
kind: BGPPeer
metadata: {name: red, namespace: metallb-system}
spec: {myASN: 64497, peerASN: 64496, peerAddress: 192.0.2.2, vrf: red}
---
apiVersion: metallb.io/v1beta1
kind: BFDProfile
metadata: {name: quick, namespace: metallb-system}
spec: {receiveInterval: 100, detectMultiplier: 4}
---
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Service
    metadata:
      name: web
      annotations: {metallb.io/loadBalancerIPs: 192.0.2.201}
    spec: {type: LoadBalancer}
  - apiVersion: v1
    kind: Service
    metadata: {name: till, namespace: shop}
    spec: {type: LoadBalancer, loadBalancerIP: 198.51.100.3}
