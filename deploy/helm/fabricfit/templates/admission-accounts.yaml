{{- if .Values.admission.guards }}
{{ include "fabricfit.confine" (dict
     "root" . "account" "plugin" "resources" (list "nodes") "ownNode" true
     "allows" "key in ['fabricfit.io/topology', 'fabricfit.io/status']"
     "told" "the annotations fabricfit.io/topology and fabricfit.io/status") }}
---
{{ include "fabricfit.confine" (dict
     "root" . "account" (include "fabricfit.host" .) "resources" (list "nodes" "pods/status")
     "label" (and (dig "nvlink" "url" "" .Values.extender.settings) "fabricfit.io/logical-partition")
     "allows" "key.startsWith('fabricfit.io/') && !(key.substring(13) in ['topology', 'status', 'withhold', 'movable'])"
     "told" "fabricfit.io annotations, and not topology, status, withhold or movable") }}
{{- if .Values.defrag.enabled }}
---
{{ include "fabricfit.confine" (dict
     "root" . "account" "defrag" "resources" (list "nodes")
     "allows" "key in ['fabricfit.io/hold', 'fabricfit.io/moves']"
     "told" "the annotations fabricfit.io/hold and fabricfit.io/moves") }}
{{- end }}
{{- end }}
