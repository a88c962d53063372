{{- if .Values.admission.guards }}
{{ include "fabricfit.confine" (dict
     "root" . "account" "plugin" "resources" (list "nodes") "ownNode" true
     "allows" "key in ['fabricfit.io/topology', 'fabricfit.io/status'] || key in ['fabricfit.io/withhold', 'fabricfit.io/withheld-by'] && !oldObject.metadata.?annotations[?key].hasValue()"
     "told" "the annotations fabricfit.io/topology and fabricfit.io/status, and put back a withholding that its Node has lost") }}
---
{{ include "fabricfit.confine" (dict
     "root" . "account" (include "fabricfit.host" .) "resources" (list "nodes" "pods/status")
     "label" (and (dig "nvlink" "url" "" .Values.extender.settings) "fabricfit.io/logical-partition")
     "allows" "key.startsWith('fabricfit.io/') && !(key.substring(13) in ['topology', 'status', 'withhold', 'withheld-by', 'movable'])"
     "told" "fabricfit.io annotations, and not topology, status, withhold, withheld-by or movable") }}
{{- if .Values.defrag.enabled }}
---
{{ include "fabricfit.confine" (dict
     "root" . "account" "defrag" "resources" (list "nodes")
     "allows" "key in ['fabricfit.io/hold', 'fabricfit.io/moves']"
     "told" "the annotations fabricfit.io/hold and fabricfit.io/moves") }}
{{- end }}
{{- end }}
