package commands_test

import (
	"flag"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/planner"
)

var update = flag.Bool("update", false, "rewrite the generated part of docs/commands.md")

// generatedMark starts the part of the page that comes from the table.
const generatedMark = "<!-- The rest is generated from the command table: go test ./e2e/commands -run Manual -update -->\n"

func TestTheManualListsEveryCommandInItsClass(t *testing.T) {
	commands := map[string]*planner.Command{}
	for _, engine := range harness.Engines {
		for _, command := range tableOf(t, harness.StartStandalone(t, harness.Options{Engine: engine})).Commands() {
			if !command.IsContainer() {
				commands[command.Name] = command
			}
		}
	}
	var byClass [planner.ClassCount][]string
	byReason := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(commands)) {
		command := commands[name]
		byClass[command.Class] = append(byClass[command.Class], command.Title())
		if command.Class == planner.ClassRefused {
			byReason[command.Reason] = append(byReason[command.Reason], command.Title())
		}
	}

	file := filepath.Join(harness.Root(), "docs", "commands.md")
	page, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	prose, _, _ := strings.Cut(string(page), generatedMark)
	want := prose + generatedMark + "\n| Class | Commands |\n|---|---|\n"
	for class, titles := range byClass {
		name := "`" + planner.Class(class).String() + "`"
		if !strings.Contains(prose, "| "+name+" |") {
			t.Errorf("the page does not say what the class %s promises", name)
		}
		if planner.Class(class) != planner.ClassRefused {
			want += "| " + name + " | " + strings.Join(titles, ", ") + " |\n"
		}
	}
	want += "\n### Refused commands\n\n| Why | Commands |\n|---|---|\n"
	for _, reason := range slices.Sorted(maps.Keys(byReason)) {
		want += "| " + strings.ToUpper(reason[:1]) + reason[1:] + " | " + strings.Join(byReason[reason], ", ") + " |\n"
	}

	if *update {
		if err := os.WriteFile(file, []byte(want), 0o600); err != nil {
			t.Fatal(err)
		}
	} else if string(page) != want {
		t.Error("docs/commands.md is stale; run go test ./e2e/commands -run Manual -update")
	}
}
