package harness

import (
	"os"
	"testing"

	"github.com/anishathalye/porcupine"
)

// CheckHistory fails unless the operations, which are by client, are linearizable. It then draws them in a file.
func CheckHistory(t testing.TB, name string, model porcupine.Model, clients [][]porcupine.Operation) {
	t.Helper()
	var all []porcupine.Operation
	for client, operations := range clients {
		for _, operation := range operations {
			operation.ClientId = client
			all = append(all, operation)
		}
	}
	if verdict := porcupine.CheckOperationsTimeout(model, all, Patience); verdict != porcupine.Ok {
		_, details := porcupine.CheckOperationsVerbose(model, all, Patience)
		picture, err := os.CreateTemp("", "history-*.html")
		must(t, err)
		defer picture.Close()
		must(t, porcupine.Visualize(model, details, picture))
		t.Fatalf("%s: the verdict is %s; see %s", name, verdict, picture.Name())
	}
}
