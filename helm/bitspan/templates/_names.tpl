{{- define "bitspan.image" -}}
{{- $tag := .Values.image.tag }}
{{- if or (kindIs "float64" $tag) (kindIs "int64" $tag) }}
  {{- /* Helm would print 20270101 as 2.0270101e+07. */}}
  {{- $tag = toJson $tag }}
  {{- if not (regexMatch "^[0-9]{1,15}$" $tag) }}
    {{- fail (printf "image.tag was read as the number %s; put it in quotes, or use --set-string" $tag) }}
  {{- end }}
{{- end -}}
{{ .Values.image.repository }}:{{ $tag | default .Chart.AppVersion }}
{{- end }}

{{/* The labels of one component. Call it with (list $ "component"). */}}
{{- define "bitspan.labels" -}}
app.kubernetes.io/name: bitspan
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* An object's metadata, to which more labels can be added. Call it with (list $ "component" "suffix"). */}}
{{- define "bitspan.metadata" -}}
metadata:
  name: {{ print (first .).Release.Name (last .) | quote }}
  namespace: {{ (first .).Release.Namespace | quote }}
  labels:
    {{- include "bitspan.labels" (initial .) | nindent 4 }}
{{- end }}

{{/* Not empty if the release has a RedisProxy. */}}
{{- define "bitspan.hasProxy" -}}
{{ if and .Values.proxy.enabled (or .Values.cluster.enabled .Values.proxy.clusterRef .Values.proxy.external) }}true{{ end }}
{{- end }}

{{/* The Secret with the certificate that clients see, or nothing without TLS. */}}
{{- define "bitspan.clientTLSSecret" -}}
{{ if or .Values.tls.enabled (hasKey .Values.proxy "tls") -}}
{{ (.Values.proxy.tls).secretName | default (print .Release.Name "-proxy-tls") }}
{{- end }}
{{- end }}

{{- define "bitspan.authSecret" -}}
{{ (.Values.proxy.clusterRef).name | default .Release.Name }}-auth
{{- end }}

{{/* With the next, this meets the "restricted" Pod Security level. Call it with the values of a `pod`. */}}
{{- define "bitspan.podSecurity" -}}
{{- $context := dict "runAsUser" 65532 "runAsGroup" 65532 }}
{{- if and (kindIs "map" .) (hasKey . "securityContext") }}{{ $context = deepCopy .securityContext }}{{ end }}
{{- range $key, $value := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
  {{- if not (hasKey $context $key) }}{{ $_ := set $context $key $value }}{{ end }}
{{- end -}}
enableServiceLinks: false
securityContext: {{ toJson $context }}
{{- end }}

{{/* Call it with a list of the Secrets' names. */}}
{{- define "bitspan.pullSecrets" -}}
{{- with . -}}
imagePullSecrets:
  {{- range uniq . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "bitspan.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
