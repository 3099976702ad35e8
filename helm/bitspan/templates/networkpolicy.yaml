{{- if and .Values.networkPolicy.enabled .Values.cluster.enabled }}
{{- $operatorNamespace := ternary .Release.Namespace .Values.networkPolicy.operatorNamespace .Values.operator.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "bitspan.metadata" (list . "cluster" "-nodes") }}
spec:
  podSelector:
    matchLabels: {bitspan.dev/cluster: {{ quote .Release.Name }}}
  policyTypes: [Ingress]
  ingress:
    # The nodes, to each other: Redis, the cluster bus and the agent.
    - ports: [{port: 6379}, {port: 16379}, {port: 9122}]
      from:
        - podSelector:
            matchLabels: {bitspan.dev/cluster: {{ quote .Release.Name }}}
    # The operator.
    - ports: [{port: 6379}, {port: 9122}, {port: 9123}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: bitspan, app.kubernetes.io/component: operator}
          {{- with $operatorNamespace }}
          namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote . }}}
          {{- else }}
          namespaceSelector: {}
          {{- end }}
    {{- if .Values.monitoring.serviceMonitor.enabled }}
    # Prometheus, wherever it runs. This port serves no key and no secret.
    - ports: [{port: 9122}]
    {{- end }}
    # The proxies.
    - ports: [{port: 6379}]
      from:
        - podSelector:
            matchLabels: {bitspan.dev/client-of: {{ quote .Release.Name }}}
        {{- with .Values.networkPolicy.extraPeers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
