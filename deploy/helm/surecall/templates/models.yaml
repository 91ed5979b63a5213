{{- $ids := list }}
{{- range $model := .Values.models }}
{{- if not (or $model.url $model.base) }}
{{- $id := required (printf "%s needs an `id`, a short name for its pods." $model.name) $model.id | toString }}
{{- if has $id $ids }}
{{- fail (printf "Two models have the id %s." $id) }}
{{- end }}
{{- $ids = append $ids $id }}
{{- $name := printf "%s-%s" $.Release.Name $id }}
{{- /* Kubernetes adds a hash to a StatefulSet's name to make a label, which has at most 63 characters. */}}
{{- if gt (len $name) 45 }}
{{- fail (printf "%s is over 45 characters. Shorten the release's name or the model's id." $name) }}
{{- end }}
{{- $engines := deepCopy $.Values.engines }}
{{- range $key, $value := $model.engines }}
{{- $_ := set $engines $key $value }}
{{- end }}
{{- /* The router drops `cache_salt` and `truncate_prompt_tokens` from embedding requests, and rewrites reranking. */}}
{{- $routed := not (has $model.task (list "embed" "rerank")) }}
{{- $front := list $ (ternary "router" "engine" $routed) $id }}
{{- $context := dict "root" $ "model" $model "id" $id "name" $name "engines" $engines }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-model
  labels: {{- include "surecall.labels" $front | nindent 4 }}
spec:
  selector: {{- include "surecall.labels" $front | nindent 4 }}
  ports: [{name: http, port: 8000, targetPort: http}]
---
{{ include "surecall.onlyFrom" (dict "name" (print $name "-model") "to" $front "from" (list $ "gateway") "port" 8000) }}
---
{{ include "surecall.engines" $context }}
{{- if $routed }}
---
{{ include "surecall.router" $context }}
---
{{ include "surecall.onlyFrom" (dict "name" (print $name "-engine") "to" (list $ "engine" $id) "from" $front "port" 8000) }}
{{- end }}
{{- end }}
{{- end }}
