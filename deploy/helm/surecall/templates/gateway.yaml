{{- $name := print .Release.Name "-gateway" }}
{{- $labels := include "surecall.labels" (list . "gateway") }}
{{- $gateway := .Values.gateway }}
{{- $scheme := empty $gateway.tlsSecret | ternary "HTTP" "HTTPS" }}
# A Secret, since `state_url` holds a password.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
data:
  models.yaml: {{ include "surecall.config" . | b64enc | quote }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ int $gateway.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        # The gateway reloads the rest of its file by itself. Only a new `state_url` needs new pods.
        checksum/state-url: {{ include "surecall.stateUrl" . | sha256sum | quote }}
        {{- with $gateway.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "surecall.pod" (list . $gateway) | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $labels | nindent 14 }}
      containers:
        - name: gateway
          {{- include "surecall.container" . | nindent 10 }}
          command: [surecall, serve]
          args: [--config=/etc/surecall/models.yaml, --host=0.0.0.0, --port=8000]
          env:
            # The image asks for all of a node's GPUs, which some runtimes grant to a pod that requested none.
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            {{- with .Values.keysSecret }}
            - name: SURECALL_API_KEY
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: SURECALL_API_KEY}}
            {{- end }}
            {{- with .Values.hubSecret }}
            - name: HF_TOKEN
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: HF_TOKEN}}
            {{- end }}
            {{- range $gateway.env }}
            - {{ toJson . }}
            {{- end }}
          resources: {{ toJson $gateway.resources }}
          startupProbe:
            httpGet: {path: /health/live, port: http, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /health/live, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /health/ready, port: http, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
            # It is ready with its first model. This gives a new pod time to attach to the others.
            successThreshold: 3
          volumeMounts:
            # The whole folder: a file mounted by subPath never changes, and so is never reloaded.
            - {name: config, mountPath: /etc/surecall, readOnly: true}
            - {name: weights, mountPath: /weights}
            {{- include "surecall.scratchMounts" . | nindent 12 }}
            {{- if $gateway.tlsSecret }}
            - {name: tls, mountPath: /etc/surecall-tls, readOnly: true}
            {{- end }}
            {{- range $gateway.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: config, secret: {secretName: {{ $name }}}}
        {{- with .Values.weightsClaim }}
        - {name: weights, persistentVolumeClaim: {claimName: {{ quote . }}}}
        {{- else }}
        # The gateway downloads tokenizers and templates, which are small.
        - {name: weights, emptyDir: {}}
        {{- end }}
        {{- include "surecall.scratchVolumes" . | nindent 8 }}
        {{- with $gateway.tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- range $gateway.volumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  type: {{ $gateway.serviceType }}
  selector: {{- $labels | nindent 4 }}
  ports: [{name: {{ lower $scheme }}, port: 8000, targetPort: http}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- $labels | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8000}]
      {{- with $gateway.allowFrom }}
      from: {{ toJson . }}
      {{- end }}
