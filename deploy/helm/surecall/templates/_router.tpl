{{/* One model's router. It is handed its engines' names, so it needs no access to the Kubernetes API. */}}
{{- define "surecall.router" -}}
{{- $labels := include "surecall.labels" (list .root "router" .id) -}}
{{- $router := .root.Values.router -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .name }}-router
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ int $router.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "surecall.pod" (list .root $router) | nindent 6 }}
      containers:
        - name: router
          {{- include "surecall.container" .root | nindent 10 }}
          command: [vllm-router]
          args:
            - --host=0.0.0.0
            - --port=8000
            - --policy={{ $router.policy }}
            - --request-timeout-secs={{ dig "limits" "request_seconds" 1800 .root.Values.config | ceil | int }}
            - --worker-startup-timeout-secs={{ int .engines.startupSeconds }}
            # By default it takes three minutes to miss an engine, and two to take it back.
            - --worker-startup-check-interval=5
            - --health-check-interval-secs=5
            - --worker-urls
            {{- range until (int .engines.replicas) }}
            - http://{{ $.name }}-engine-{{ . }}.{{ $.name }}-engine:8000
            {{- end }}
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
          resources: {{ toJson $router.resources }}
          # It listens only once an engine is up. Its /health is no probe, since that fails when any one is down.
          startupProbe:
            httpGet: {path: /liveness, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: {{ div (int .engines.startupSeconds) 5 }}
          livenessProbe:
            httpGet: {path: /liveness, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readiness, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts: {{- include "surecall.scratchMounts" . | nindent 12 }}
      volumes: {{- include "surecall.scratchVolumes" . | nindent 8 }}
{{- end }}
