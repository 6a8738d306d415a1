apiVersion: v1
kind: Node
metadata:
  name: n1
  labels: {svccontroller.k3s.cattle.io/enablelb: "true"}
  annotations: {k3s.io/node-args: '["server","--disable","traefik"]'}
---
apiVersion: v1
kind: Node
metadata: {name: n2}
---
apiVersion: v1
kind: Service
metadata:
  name: web
  labels: {svccontroller.k3s.cattle.io/lbpool: east}
spec: {type: LoadBalancer}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: ccm, namespace: kube-system}
spec:
  template:
    spec:
      containers:
        - name: ccm
          image: lab.test/openstack-cloud-controller-manager:v1.33
          args: [--cloud-config=$(CLOUD_CONFIG), --allocate-node-cidrs=true]
          env:
            - {name: CLOUD_CONFIG, value: /etc/config/cloud.conf}
          volumeMounts:
            - {name: config, mountPath: /etc/config}
      volumes:
        - name: config
          secret: {secretName: cloud-config}
---
apiVersion: v1
kind: Secret
metadata: {name: cloud-config, namespace: kube-system}
stringData:
  cloud.conf: |
    [Global]
    password = open-sesame
    [LoadBalancer]
    default-tls-container-ref = 1234
    enable-ingress-hostname = false
