{{/* One model's engines. A StatefulSet gives each a volume of its own, and a name for the router to list. */}}
{{- define "surecall.engines" -}}
{{- $labels := include "surecall.labels" (list .root "engine" .id) -}}
{{- $resources := deepCopy (.engines.resources | default dict) -}}
{{- $_ := set $resources "limits" (set ($resources.limits | default dict) "nvidia.com/gpu" (int .engines.gpus)) -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ .name }}-engine
  labels: {{- $labels | nindent 4 }}
spec:
  clusterIP: None
  # The router checks health itself, and a name that came and went would linger in DNS caches as missing.
  publishNotReadyAddresses: true
  selector: {{- $labels | nindent 4 }}
  ports: [{name: http, port: 8000, targetPort: http}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .name }}-engine
  labels: {{- $labels | nindent 4 }}
spec:
  serviceName: {{ .name }}-engine
  replicas: {{ int .engines.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "surecall.pod" (list .root .engines) | nindent 6 }}
      containers:
        - name: engine
          {{- include "surecall.container" .root | nindent 10 }}
          command: [surecall, vllm]
          args:
            - {{ .model.source | default .model.name | quote }}
            - --task={{ .model.task | default "chat" }}
            {{- /* YAML reads a bare `off` as false. */}}
            - --speculation={{ .engines.speculation | default "off" }}
            - --host=0.0.0.0
            - --port=8000
            - --shutdown-timeout={{ include "surecall.drain" .root }}
            {{- with .model.context_length }}
            - --max-model-len={{ int . }}
            {{- end }}
            {{- with .model.revision }}
            - {{ print "--revision=" . | quote }}
            - {{ print "--tokenizer-revision=" . | quote }}
            {{- end }}
            {{- if .model.trust_remote_code }}
            - --trust-remote-code
            {{- end }}
            {{- if gt (int .engines.gpus) 1 }}
            - --tensor-parallel-size={{ int .engines.gpus }}
            {{- end }}
            {{- range .engines.args }}
            - {{ quote . }}
            {{- end }}
          {{- if or .root.Values.hubSecret .engines.env }}
          env:
            {{- with .root.Values.hubSecret }}
            - name: HF_TOKEN
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: HF_TOKEN}}
            {{- end }}
            {{- range .engines.env }}
            - {{ toJson . }}
            {{- end }}
          {{- end }}
          resources: {{ toJson $resources }}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: {{ div (int .engines.startupSeconds) 10 }}
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
          volumeMounts:
            - {name: weights, mountPath: /weights}
            - {name: shm, mountPath: /dev/shm}
            {{- include "surecall.scratchMounts" . | nindent 12 }}
      volumes:
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: {{ quote .engines.sharedMemory }}}}
        {{- include "surecall.scratchVolumes" . | nindent 8 }}
  {{- if .root.Values.weightsClaim }}
        - {name: weights, persistentVolumeClaim: {claimName: {{ quote .root.Values.weightsClaim }}}}
  {{- else }}
  volumeClaimTemplates: {{- include "surecall.claim" (list "weights" .engines) | nindent 4 }}
  {{- end }}
{{- end }}
