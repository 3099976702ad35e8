{{- if .Values.operator.enabled }}
{{- /* files/role.yaml is generated from the controllers. Only what has no namespace is granted outside this one. */}}
{{- $local := list
  (dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "verbs" (list "get" "create" "update"))
  (dict "apiGroups" (list "") "resources" (list "events") "verbs" (list "create" "patch")) }}
{{- $global := list }}
{{- range $rule := (.Files.Get "files/role.yaml" | fromYaml).rules }}
  {{- range $rule.resources }}
    {{- $one := set (deepCopy $rule) "resources" (list .) }}
    {{- if or $.Values.operator.allNamespaces (eq . "nodes") }}
      {{- $global = append $global $one }}
    {{- else }}
      {{- $local = append $local $one }}
    {{- end }}
  {{- end }}
{{- end }}
{{- /* With one fixed name, Helm refuses a second release for all namespaces. */}}
{{- $globalName := ternary "bitspan-operator-for-all-namespaces" (printf "bitspan:%s:%s" .Release.Namespace .Release.Name) .Values.operator.allNamespaces }}
apiVersion: v1
kind: ServiceAccount
{{ include "bitspan.metadata" (list . "operator" "-operator") }}
{{- range list (list "Role" (print .Release.Name "-operator") $local) (list "ClusterRole" $globalName $global) }}
{{- $kind := first . }}
{{- $metadata := dict "name" (index . 1) "labels" (include "bitspan.labels" (list $ "operator") | fromYaml) }}
{{- if eq $kind "Role" }}{{ $_ := set $metadata "namespace" $.Release.Namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- range last . }}
  - {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $metadata.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $.Release.Name }}-operator, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
