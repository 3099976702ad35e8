{{- $tls := ternary (dict "tls" dict) dict .Values.tls.enabled }}
{{- if .Values.cluster.enabled }}
{{- $spec := merge (deepCopy .Values.cluster) (deepCopy $tls) }}
{{- range $key, $value := $spec.config }}
  {{- $_ := set $spec.config $key (include "bitspan.configValue" $value) }}
{{- end }}
---
apiVersion: bitspan.dev/v1alpha1
kind: RedisCluster
{{ include "bitspan.metadata" (list . "cluster" "") }}
{{ include "bitspan.spec" (list . "cluster" "redisclusters" $spec) }}
{{- end }}
{{- if include "bitspan.hasProxy" . }}
{{- $spec := merge (deepCopy .Values.proxy) (deepCopy $tls) }}
{{- if not $spec.external }}
  {{- $spec = merge $spec (dict "clusterRef" (dict "name" .Release.Name)) }}
{{- else if .Values.cluster.enabled }}
  {{- fail "proxy.external serves a cluster that this release does not run; set cluster.enabled=false" }}
{{- end }}
{{- if .Values.operator.enabled }}
  {{- /* Another release's operator may be this namespace's leader. */}}
  {{- $spec = merge $spec (dict "image" (include "bitspan.image" .)) }}
{{- end }}
---
apiVersion: bitspan.dev/v1alpha1
kind: RedisProxy
{{ include "bitspan.metadata" (list . "proxy" "") }}
{{ include "bitspan.spec" (list . "proxy" "redisproxies" $spec) }}
{{- if .Values.policy.enabled }}
{{- $spec := merge (deepCopy .Values.policy) (dict "proxyRef" (dict "name" .Release.Name)) }}
---
apiVersion: bitspan.dev/v1alpha1
kind: RoutingPolicy
{{ include "bitspan.metadata" (list . "policy" "") }}
{{ include "bitspan.spec" (list . "policy" "routingpolicies" $spec) }}
{{- end }}
{{- end }}
