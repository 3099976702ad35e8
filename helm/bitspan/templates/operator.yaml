{{- if .Values.operator.enabled }}
apiVersion: apps/v1
kind: Deployment
{{ include "bitspan.metadata" (list . "operator" "-operator") }}
    {{- /* An operator for all namespaces leaves alone one that has this label with the value "namespace". */}}
    bitspan.dev/operator-scope: {{ ternary "all" "namespace" .Values.operator.allNamespaces }}
spec:
  replicas: {{ .Values.operator.replicas }}
  selector:
    matchLabels:
      {{- include "bitspan.labels" (list . "operator") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "bitspan.labels" (list . "operator") | fromYaml) ((.Values.operator.pod).labels | default dict) | toYaml | nindent 8 }}
      {{- with (.Values.operator.pod).annotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ .Release.Name }}-operator
      {{- include "bitspan.podSecurity" .Values.operator.pod | nindent 6 }}
      {{- with include "bitspan.pullSecrets" .Values.image.pullSecrets }}{{ nindent 6 . }}{{ end }}
      {{- range $field := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $.Values.operator $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: manager
          image: {{ include "bitspan.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/bitspan-operator, manager]
          args:
            - {{ print "--image=" (include "bitspan.image" .) | quote }}
            - --image-pull-policy={{ .Values.image.pullPolicy }}
            {{- range .Values.image.pullSecrets }}
            - {{ print "--image-pull-secrets=" . | quote }}
            {{- end }}
            {{- if not .Values.operator.allNamespaces }}
            - --namespace={{ .Release.Namespace }}
            {{- end }}
            - --log-level={{ .Values.operator.logLevel }}
          env:
            - {name: BITSPAN_DEPLOYMENT, value: {{ printf "%s/%s-operator" .Release.Namespace .Release.Name | quote }}}
            {{- with .Values.operator.clusterDomain }}
            - {name: BITSPAN_CLUSTER_DOMAIN, value: {{ quote . }}}
            {{- end }}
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
            {{- toYaml .Values.operator.resources | nindent 12 }}
          {{- include "bitspan.containerSecurity" . | nindent 10 }}
{{- end }}
