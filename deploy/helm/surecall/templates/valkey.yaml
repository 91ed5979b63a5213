{{- if not .Values.config.state_url }}
{{- $name := print .Release.Name "-valkey" }}
{{- $labels := include "surecall.labels" (list . "valkey") }}
{{- $password := include "surecall.password" . }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
data:
  password: {{ b64enc $password | quote }}
  # In a file, since a command line shows in the node's list of processes.
  valkey.conf: {{ printf "requirepass %s\n" $password | b64enc | quote }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: 1
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        checksum/password: {{ sha256sum $password | quote }}
    spec:
      {{- include "surecall.pod" (list . .Values.valkey) | nindent 6 }}
      containers:
        - name: valkey
          image: {{ quote .Values.valkey.image }}
          {{- include "surecall.confined" . | nindent 10 }}
          command: [valkey-server]
          args: [
            /etc/valkey/valkey.conf, --dir, /data, --appendonly, "yes", --save, "",
            --maxmemory, {{ .Values.valkey.maxMemory }}, --maxmemory-policy, noeviction,
          ]
          ports: [{name: valkey, containerPort: 6379}]
          env:
            - name: REDISCLI_AUTH
              valueFrom: {secretKeyRef: {name: {{ $name }}, key: password}}
          resources: {{ toJson .Values.valkey.resources }}
          # It listens while it loads its data, but answers PING with an error until that is done.
          livenessProbe:
            tcpSocket: {port: valkey}
            failureThreshold: 6
          readinessProbe:
            exec: {command: [valkey-cli, -e, ping]}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - {name: config, mountPath: /etc/valkey, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - {name: config, secret: {secretName: {{ $name }}}}
  volumeClaimTemplates: {{- include "surecall.claim" (list "data" .Values.valkey) | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector: {{- $labels | nindent 4 }}
  ports: [{name: valkey, port: 6379, targetPort: valkey}]
---
{{ include "surecall.onlyFrom" (dict "name" $name "to" (list . "valkey") "from" (list . "gateway") "port" 6379) }}
{{- end }}
