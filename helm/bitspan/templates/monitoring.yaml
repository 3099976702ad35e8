{{- $monitoring := .Values.monitoring }}
{{- define "bitspan.monitoringLabels" }}
{{- range $key, $value := .Values.monitoring.labels }}
    {{ quote $key }}: {{ quote $value }}
{{- end }}
{{- end }}

{{- if $monitoring.serviceMonitor.enabled }}
{{- $targets := dict }}
{{- if .Values.operator.enabled }}{{ $_ := set $targets "operator" "metrics" }}{{ end }}
{{- if include "bitspan.hasProxy" . }}{{ $_ := set $targets "proxy" "admin" }}{{ end }}
{{- if .Values.cluster.enabled }}{{ $_ := set $targets "redis" "agent" }}{{ end }}
{{- range $component, $port := $targets }}
---
# Apart from the clients' Service, which may be a load balancer.
apiVersion: v1
kind: Service
{{ include "bitspan.metadata" (list $ "metrics" (printf "-%s-metrics" $component)) }}
spec:
  clusterIP: None
  selector:
    {{- include "bitspan.labels" (list $ $component) | nindent 4 }}
  ports:
    - {name: metrics, port: 80, targetPort: {{ $port }}}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "bitspan.metadata" (list . "metrics" "") }}
{{- include "bitspan.monitoringLabels" . }}
spec:
  selector:
    matchLabels:
      {{- include "bitspan.labels" (list . "metrics") | nindent 6 }}
  endpoints:
    - {port: metrics, interval: {{ $monitoring.serviceMonitor.interval }}}
{{- end }}

{{- if and $monitoring.alerts.enabled (or .Values.cluster.enabled (include "bitspan.hasProxy" .)) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "bitspan.metadata" (list . "metrics" "") }}
{{- include "bitspan.monitoringLabels" . }}
spec:
  {{- $rules := .Files.Get "files/alerts.yaml"
    | replace `pod=~".*"` (printf `namespace=%q,service="%s-redis-metrics"` .Release.Namespace .Release.Name)
    | replace `service=~".*"` (printf `namespace=%q,service="%s-proxy-metrics"` .Release.Namespace .Release.Name)
    | replace `name=~".*"` (printf `resource_namespace=%q,name=%q` .Release.Namespace .Release.Name)
    | fromYaml }}
  groups:
  {{- range $rules.groups }}
    {{- if or (ne .name "bitspan-proxy") (include "bitspan.hasProxy" $) }}
    {{- list . | toYaml | nindent 4 }}
    {{- end }}
  {{- end }}
{{- end }}

{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "bitspan.metadata" (list . "metrics" "-dashboard") }}
{{- include "bitspan.monitoringLabels" . }}
    grafana_dashboard: "1"
data:
  bitspan.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
