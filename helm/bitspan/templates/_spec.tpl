{{/*
A resource's spec from its values. A field that the CRD lacks is an error, where Kubernetes might only drop it.
Call it with (list $ "key in values" "plural" spec).
*/}}
{{- define "bitspan.spec" -}}
{{- $key := index . 1 }}
{{- $crd := (first .).Files.Get (printf "crds/bitspan.dev_%s.yaml" (index . 2)) | fromYaml }}
{{- $fields := (first $crd.spec.versions).schema.openAPIV3Schema.properties.spec.properties }}
{{- $spec := omit (last .) "enabled" }}
{{- range keys $spec }}
  {{- if not (hasKey $fields .) }}
    {{- fail (printf "%s.%s is not a field of a %s, which has: %s" $key . $crd.spec.names.kind (keys $fields | sortAlpha | join ", ")) }}
  {{- end }}
{{- end -}}
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}

{{/* A redis.conf value as text. YAML reads yes and no as booleans, and Helm reads 1000000 as 1e+06. */}}
{{- define "bitspan.configValue" -}}
{{- if kindIs "bool" . }}{{ ternary "yes" "no" . }}
{{- else if kindIs "string" . }}{{ . }}
{{- else if or (kindIs "float64" .) (kindIs "int64" .) }}{{ toJson . }}
{{- else }}{{ fail (printf "cluster.config: %s is not one value; write several as one string" (toJson .)) }}
{{- end }}
{{- end }}
