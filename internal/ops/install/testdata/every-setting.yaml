apiVersion: berth.dev/v1alpha1
kind: Pool
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: default
spec:
  addresses:
  - 192.0.2.200/29
---
apiVersion: v1
data:
  settings.json: '{"version":1,"image":"registry.example.com/berth","imagePullSecret":"pull","defaultMethod":"pool","cloud":"linode","clusterID":"007","strictExclusion":true,"apiServers":["https://192.0.2.2:6443","https://[2001:db8::2]:6443"],"allowRivals":true,"extraClasses":["example.com/old"],"agentPort":9781,"controllerPort":9782,"exposeMetrics":true}'
kind: ConfigMap
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-install
  namespace: berth-system
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/name: berth
  name: berth-agent
  namespace: berth-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/component: agent
      app.kubernetes.io/name: berth
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/name: berth
    spec:
      containers:
      - args:
        - agent
        - --health-address=:9781
        - --api-servers=https://192.0.2.2:6443,https://[2001:db8::2]:6443
        - --node-name=$(NODE_NAME)
        - --state-dir=/run/berth
        env:
        - name: NODE_NAME
          valueFrom:
            fieldRef:
              apiVersion: v1
              fieldPath: spec.nodeName
        image: registry.example.com/berth:v1.2.3
        imagePullPolicy: IfNotPresent
        livenessProbe:
          failureThreshold: 3
          httpGet:
            host: 127.0.0.1
            path: /livez
            port: 9781
          periodSeconds: 10
          timeoutSeconds: 5
        name: agent
        ports:
        - containerPort: 9781
          hostPort: 9781
          name: health
          protocol: TCP
        readinessProbe:
          failureThreshold: 5
          httpGet:
            host: 127.0.0.1
            path: /readyz
            port: 9781
          periodSeconds: 2
          timeoutSeconds: 5
        resources:
          requests:
            cpu: 10m
            memory: 32Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            add:
            - NET_ADMIN
            - NET_RAW
            drop:
            - ALL
          readOnlyRootFilesystem: true
          runAsGroup: 0
          runAsUser: 0
          seLinuxOptions:
            type: spc_t
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /run/berth
          name: state
      dnsPolicy: Default
      enableServiceLinks: false
      hostNetwork: true
      imagePullSecrets:
      - name: pull
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-node-critical
      securityContext:
        seccompProfile:
          type: RuntimeDefault
      serviceAccountName: berth-agent
      terminationGracePeriodSeconds: 10
      tolerations:
      - operator: Exists
      volumes:
      - hostPath:
          path: /run/berth
          type: DirectoryOrCreate
        name: state
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 3
    type: RollingUpdate
---
apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: berth
  name: berth-controller
  namespace: berth-system
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/component: controller
      app.kubernetes.io/name: berth
  strategy:
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 100%
    type: RollingUpdate
  template:
    metadata:
      labels:
        app.kubernetes.io/component: controller
        app.kubernetes.io/name: berth
    spec:
      containers:
      - args:
        - controller
        - --health-address=:9782
        - --api-servers=https://192.0.2.2:6443,https://[2001:db8::2]:6443
        - --default-method=pool
        - --cloud=linode
        - --cluster-id=007
        - --strict-exclusion=true
        - --extra-class=example.com/old
        image: registry.example.com/berth:v1.2.3
        imagePullPolicy: IfNotPresent
        livenessProbe:
          failureThreshold: 3
          httpGet:
            host: 127.0.0.1
            path: /livez
            port: 9782
          periodSeconds: 10
          timeoutSeconds: 5
        name: controller
        ports:
        - containerPort: 9782
          hostPort: 9782
          name: health
          protocol: TCP
        readinessProbe:
          failureThreshold: 5
          httpGet:
            host: 127.0.0.1
            path: /readyz
            port: 9782
          periodSeconds: 2
          timeoutSeconds: 5
        resources:
          requests:
            cpu: 10m
            memory: 48Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
          runAsGroup: 65532
          runAsNonRoot: true
          runAsUser: 65532
        terminationMessagePolicy: FallbackToLogsOnError
      dnsPolicy: Default
      enableServiceLinks: false
      hostNetwork: true
      imagePullSecrets:
      - name: pull
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-cluster-critical
      securityContext:
        seccompProfile:
          type: RuntimeDefault
      serviceAccountName: berth-controller
      terminationGracePeriodSeconds: 10
      tolerations:
      - key: node-role.kubernetes.io/control-plane
        operator: Exists
      - key: node-role.kubernetes.io/master
        operator: Exists
      - key: node-role.kubernetes.io/etcd
        operator: Exists
      - key: CriticalAddonsOnly
        operator: Exists
      - key: node.cloudprovider.kubernetes.io/uninitialized
        operator: Exists
      - key: node.cilium.io/agent-not-ready
        operator: Exists
      - key: node.kubernetes.io/network-unavailable
        operator: Exists
      - key: node.kubernetes.io/not-ready
        operator: Exists
      - effect: NoExecute
        key: node.kubernetes.io/unreachable
        operator: Exists
        tolerationSeconds: 30
