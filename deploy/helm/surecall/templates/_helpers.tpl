{{/* Takes (list $ COMPONENT) or (list $ COMPONENT MODEL_ID). Selectors and network policies match on these. */}}
{{- define "surecall.labels" -}}
app.kubernetes.io/name: surecall
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ index . 1 }}
{{- if eq (len .) 3 }}
surecall/model: {{ last . | quote }}
{{- end }}
{{- end }}

{{- define "surecall.image" -}}
{{ required "Set `image` to the image that you built from Dockerfile.gpu." .Values.image | quote }}
{{- end }}

{{- define "surecall.drain" -}}
{{ dig "limits" "drain_seconds" 30 .Values.config | int }}
{{- end }}

{{/* What every pod has. Takes (list $ SETTINGS), where SETTINGS is its section of the values. */}}
{{- define "surecall.pod" -}}
automountServiceAccountToken: false
# A Service named vllm would otherwise set VLLM_PORT, which vLLM reads as its own.
enableServiceLinks: false
# Beside the drain, there is the pause before it and the time that a process takes to stop.
terminationGracePeriodSeconds: {{ include "surecall.drain" (first .) | int | add 30 }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with (first .).Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- range $key, $value := pick (last .) "nodeSelector" "tolerations" "affinity" "runtimeClassName" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{- define "surecall.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* What every container of Surecall's image has. */}}
{{- define "surecall.container" -}}
image: {{ include "surecall.image" . }}
ports: [{name: http, containerPort: 8000}]
{{ include "surecall.confined" . }}
lifecycle:
  # A Service goes on sending connections to a pod for a moment after it is told to stop.
  preStop: {exec: {command: [sleep, "5"]}}
{{- end }}

{{/* The root is read-only, and Triton, FlashInfer and CUDA keep their caches under HOME. */}}
{{- define "surecall.scratchMounts" -}}
- {name: home, mountPath: /home/surecall}
- {name: tmp, mountPath: /tmp}
{{- end }}

{{- define "surecall.scratchVolumes" -}}
- {name: home, emptyDir: {}}
- {name: tmp, emptyDir: {}}
{{- end }}

{{/* Takes (list NAME SETTINGS). */}}
{{- define "surecall.claim" -}}
- metadata: {name: {{ first . }}}
  spec:
    accessModes: [ReadWriteOnce]
    resources: {requests: {storage: {{ (last .).storage | quote }}}}
    {{- with (last .).storageClass }}
    storageClassName: {{ quote . }}
    {{- end }}
{{- end }}

{{/* Closes the pods with the labels `to` to all but those with the labels `from`. */}}
{{- define "surecall.onlyFrom" -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .name }}
  labels: {{- include "surecall.labels" .to | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "surecall.labels" .to | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: {{ .port }}}]
      from:
        - podSelector:
            matchLabels: {{- include "surecall.labels" .from | nindent 14 }}
{{- end }}

{{/* The first call settles it in the values, so that every template sees the same random one. */}}
{{- define "surecall.password" -}}
{{- if not .Values.valkey.password }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace (print .Release.Name "-valkey") | dig "data" "password" "" }}
{{- $_ := set .Values.valkey "password" (b64dec $kept | default (randAlphaNum 40)) }}
{{- end }}
{{- .Values.valkey.password }}
{{- end }}

{{- define "surecall.stateUrl" -}}
{{- if .Values.config.state_url }}
{{- .Values.config.state_url }}
{{- else }}
{{- printf "valkey://:%s@%s-valkey:6379/0" (include "surecall.password" .) .Release.Name }}
{{- end }}
{{- end }}

{{/* The gateway's models.yaml. */}}
{{- define "surecall.config" -}}
{{- if not (or .Values.keysSecret .Values.config.keys) }}
{{- fail "The gateway needs API keys. Set `keysSecret`, or list `config.keys`." }}
{{- end }}
{{- $models := list }}
{{- range $model := .Values.models }}
{{- range $key, $_ := pick $model "args" "speculation" "gpus" "command" "engine" }}
{{- fail (printf "%s has `%s`. Here, a model's `engines` says how its vLLM runs." $model.name $key) }}
{{- end }}
{{- $entry := omit $model "id" "engines" }}
{{- if not (or $model.url $model.base) }}
{{- $_ := set $entry "url" (printf "http://%s-%s-model:8000" $.Release.Name $model.id) }}
{{- else if or $model.id $model.engines }}
{{- fail (printf "%s has `url` or `base`, so it gets no pods. Remove its `id` and `engines`." $model.name) }}
{{- end }}
{{- $models = append $models $entry }}
{{- end }}
{{- $config := deepCopy .Values.config }}
{{- $_ := set $config "models" $models }}
{{- $_ := set $config "state_url" (include "surecall.stateUrl" .) }}
{{- if $config.tls }}
{{- fail "Set `gateway.tlsSecret` in place of `config.tls`, so that the probes speak HTTPS too." }}
{{- else if .Values.gateway.tlsSecret }}
{{- $_ := set $config "tls" (dict "certificate" "/etc/surecall-tls/tls.crt" "key" "/etc/surecall-tls/tls.key") }}
{{- end }}
{{- toYaml $config }}
{{- end }}
