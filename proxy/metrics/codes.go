package metrics

import (
	"slices"
	"strings"
)

// nodeErrorCodes are the codes that have a series. A script can make up any other.
var nodeErrorCodes = strings.Fields("BUSY ERR EXECABORT MISCONF NOGROUP NOPERM NOREPLICAS NOSCRIPT OOM READONLY WRONGTYPE other")

var nodeErrors = counters("bitspan_node_errors_total", "Error replies of the nodes to clients' commands.", "code", nodeErrorCodes...)

// CountNodeError counts an error reply of a node. For a transaction that was discarded, its cause counts.
func CountNodeError(reply string) {
	if _, cause, discarded := strings.Cut(reply, "EXECABORT Transaction discarded because of: "); discarded {
		reply = cause
	}
	code, _, _ := strings.Cut(reply, " ")
	if !slices.Contains(nodeErrorCodes, code) {
		code = "other"
	}
	nodeErrors.WithLabelValues(code).Inc()
}
