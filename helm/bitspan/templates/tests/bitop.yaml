{{- /* The chart knows no client's password for an external cluster. */}}
{{- if and (include "bitspan.hasProxy" .) (not .Values.proxy.external) }}
{{- $tlsSecret := include "bitspan.clientTLSSecret" . }}
{{- /* It is a client of the proxies, so a platform and a mesh are to treat it as they do those. */}}
{{- $pod := .Values.proxy.pod | default .Values.cluster.pod | default dict }}
apiVersion: v1
kind: Pod
{{ include "bitspan.metadata" (list . "test" "-test") }}
  annotations:
    {{- with omit ($pod.annotations | default dict) "helm.sh/hook" "helm.sh/hook-delete-policy" }}{{ toYaml . | nindent 4 }}{{ end }}
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  {{- with $pod.serviceAccountName }}
  serviceAccountName: {{ quote . }}
  {{- end }}
  {{- include "bitspan.podSecurity" $pod | nindent 2 }}
  {{- /* It runs the nodes' image, so it needs their Secrets, and goes where they go. */}}
  {{- $secrets := .Values.image.pullSecrets | default list }}
  {{- range .Values.cluster.imagePullSecrets }}{{ $secrets = append $secrets .name }}{{ end }}
  {{- with include "bitspan.pullSecrets" $secrets }}{{ nindent 2 . }}{{ end }}
  {{- $placement := .Values.cluster.placement | default .Values.proxy.placement | default dict }}
  {{- with omit $placement "nodeAffinity" }}{{ toYaml . | nindent 2 }}{{ end }}
  {{- /* Anti-affinity keeps a resource's own pods apart, and could leave no host for this one. */}}
  {{- with merge (pick $placement "nodeAffinity") (pick ($pod.affinity | default dict) "podAffinity") }}
  affinity: {{ toJson . }}
  {{- end }}
  containers:
    - name: bitop
      image: {{ quote .Values.cluster.image }}
      {{- with $pod.containerSecurityContext }}
      securityContext: {{ toJson . }}
      {{- else }}
      {{- include "bitspan.containerSecurity" . | nindent 6 }}
      {{- end }}
      resources:
        requests: {cpu: 10m, memory: 32Mi}
        limits: {memory: 64Mi}
      env:
        - name: REDISCLI_AUTH
          valueFrom:
            secretKeyRef: {name: {{ include "bitspan.authSecret" . | quote }}, key: password}
      command:
        - /bin/sh
        - -ec
        - |
          cli="$(command -v valkey-cli || command -v redis-cli) -h {{ .Release.Name }} -p {{ (.Values.proxy.service).port | default 6379 }}"
          {{- if $tlsSecret }}
          cli="$cli --tls"
          [ ! -e /tls/ca.crt ] || cli="$cli --cacert /tls/ca.crt"
          {{- if (.Values.proxy.tls).requireClientCertificate }}
          cli="$cli --cert /tls/tls.crt --key /tls/tls.key"
          {{- end }}
          {{- end }}
          for _ in $(seq 90); do [ "$($cli PING 2>&1)" != PONG ] || break; sleep 1; done

          # The three tags are in three slots.
          run=$(cat /proc/sys/kernel/random/uuid)
          a="helm-test:{a}:$run" b="helm-test:{b}:$run" c="helm-test:{c}:$run"
          trap '$cli DEL "$a" "$b" "$c" >/dev/null' EXIT
          $cli SET "$a" foobar EX 600
          $cli SET "$b" abcdef EX 600
          $cli BITOP OR "$c" "$a" "$b"
          result=$($cli GET "$c")
          echo "BITOP OR of foobar and abcdef, across slots: $result"
          [ "$result" = goofev ]
  {{- if $tlsSecret }}
      volumeMounts:
        - {name: tls, mountPath: /tls, readOnly: true}
  volumes:
    - name: tls
      secret: {secretName: {{ quote $tlsSecret }}}
  {{- end }}
{{- end }}
