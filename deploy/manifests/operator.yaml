---
# Source: bitspan/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "bitspan-operator"
  namespace: "bitspan-system"
  labels:
    app.kubernetes.io/name: bitspan
    app.kubernetes.io/instance: "bitspan"
    app.kubernetes.io/component: operator
---
# Source: bitspan/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: operator
    app.kubernetes.io/instance: bitspan
    app.kubernetes.io/name: bitspan
  name: bitspan-operator-for-all-namespaces
rules:
  - {"apiGroups":[""],"resources":["configmaps"],"verbs":["create","delete","get","list","update","watch"]}
  - {"apiGroups":[""],"resources":["secrets"],"verbs":["create","delete","get","list","update","watch"]}
  - {"apiGroups":[""],"resources":["nodes"],"verbs":["get","list","watch"]}
  - {"apiGroups":[""],"resources":["persistentvolumeclaims"],"verbs":["delete","list","patch"]}
  - {"apiGroups":[""],"resources":["pods"],"verbs":["delete","get","list","patch","watch"]}
  - {"apiGroups":[""],"resources":["services"],"verbs":["create","delete","get","list","patch","update","watch"]}
  - {"apiGroups":["apps"],"resources":["deployments"],"verbs":["create","delete","get","list","patch","watch"]}
  - {"apiGroups":["apps"],"resources":["statefulsets"],"verbs":["create","delete","get","list","update","watch"]}
  - {"apiGroups":["bitspan.dev"],"resources":["redisbackups"],"verbs":["create","delete","get","list","watch"]}
  - {"apiGroups":["bitspan.dev"],"resources":["redisbackups/status"],"verbs":["update"]}
  - {"apiGroups":["bitspan.dev"],"resources":["redisclusters/status"],"verbs":["update"]}
  - {"apiGroups":["bitspan.dev"],"resources":["redisproxies/status"],"verbs":["update"]}
  - {"apiGroups":["bitspan.dev"],"resources":["routingpolicies/status"],"verbs":["update"]}
  - {"apiGroups":["bitspan.dev"],"resources":["redisclusters"],"verbs":["get","list","watch"]}
  - {"apiGroups":["bitspan.dev"],"resources":["redisproxies"],"verbs":["get","list","watch"]}
  - {"apiGroups":["bitspan.dev"],"resources":["routingpolicies"],"verbs":["get","list","watch"]}
  - {"apiGroups":["events.k8s.io"],"resources":["events"],"verbs":["create","patch"]}
  - {"apiGroups":["policy"],"resources":["poddisruptionbudgets"],"verbs":["create","delete","get","list","patch","update","watch"]}
---
# Source: bitspan/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: operator
    app.kubernetes.io/instance: bitspan
    app.kubernetes.io/name: bitspan
  name: bitspan-operator-for-all-namespaces
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "bitspan-operator-for-all-namespaces"}
subjects:
  - {kind: ServiceAccount, name: bitspan-operator, namespace: "bitspan-system"}

---
# Source: bitspan/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: operator
    app.kubernetes.io/instance: bitspan
    app.kubernetes.io/name: bitspan
  name: bitspan-operator
  namespace: bitspan-system
rules:
  - {"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["get","create","update"]}
  - {"apiGroups":[""],"resources":["events"],"verbs":["create","patch"]}
---
# Source: bitspan/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: operator
    app.kubernetes.io/instance: bitspan
    app.kubernetes.io/name: bitspan
  name: bitspan-operator
  namespace: bitspan-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "bitspan-operator"}
subjects:
  - {kind: ServiceAccount, name: bitspan-operator, namespace: "bitspan-system"}
---
# Source: bitspan/templates/operator.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "bitspan-operator"
  namespace: "bitspan-system"
  labels:
    app.kubernetes.io/name: bitspan
    app.kubernetes.io/instance: "bitspan"
    app.kubernetes.io/component: operator
    bitspan.dev/operator-scope: all
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: bitspan
      app.kubernetes.io/instance: "bitspan"
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels:
        app.kubernetes.io/component: operator
        app.kubernetes.io/instance: bitspan
        app.kubernetes.io/name: bitspan
    spec:
      serviceAccountName: bitspan-operator
      enableServiceLinks: false
      securityContext: {"runAsGroup":65532,"runAsNonRoot":true,"runAsUser":65532,"seccompProfile":{"type":"RuntimeDefault"}}
      containers:
        - name: manager
          image: "bitspan:dev"
          imagePullPolicy: IfNotPresent
          command: [/bitspan-operator, manager]
          args:
            - "--image=bitspan:dev"
            - --image-pull-policy=IfNotPresent
            - --log-level=info
          env:
            - {name: BITSPAN_DEPLOYMENT, value: "bitspan-system/bitspan-operator"}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: probes, containerPort: 8081}
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 3
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            timeoutSeconds: 5
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 50m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
