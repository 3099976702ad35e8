{{- /*
An operator that is uninstalled loses its rights before it can give up the leader's lease, and the next install would
wait for that to run out. So the lease goes with the release, unless another in this namespace has made it.
*/}}
{{- if .Values.operator.enabled }}
{{- $name := ternary "bitspan-operator-all-namespaces" "bitspan-operator" .Values.operator.allNamespaces }}
{{- $found := lookup "coordination.k8s.io/v1" "Lease" .Release.Namespace $name }}
{{- if or (not $found) (eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $found) .Release.Name) }}
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "bitspan.labels" (list . "operator") | nindent 4 }}
{{- end }}
{{- end }}
