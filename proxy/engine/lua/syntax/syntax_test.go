package syntax

import (
	"fmt"
	"strings"
	"testing"
)

// Redis 8.8 refuses each of these, at that line.
func TestWhatRedisCannotCompileIsRefused(t *testing.T) {
	for source, line := range map[string]int{
		"x = = 1": 1, "\nreturn 'a": 2, "\n\nbreak": 3, "goto a ::a::": 1, "local function f()\nreturn ... end": 2, "if true then\n": 2,
		"return 1 1": 1, "f(\n": 2, "\x1bLua": 1, "local " + strings.Repeat("a,", 200) + "b": 1,
		"return " + strings.Repeat("{", 5000) + strings.Repeat("}", 5000): 1,
	} {
		if _, err := Parse(source, "name"); err == nil || !strings.HasPrefix(err.Error(), fmt.Sprintf("name:%d: ", line)) {
			t.Errorf("%.40q gives %v", source, err)
		}
	}
}

func TestASourceMayHaveTwoMebibytes(t *testing.T) {
	longest := strings.Repeat(" ", 2<<20)
	if _, err := Parse(longest, "name"); err != nil {
		t.Error(err)
	}
	if _, err := Parse(longest+" ", "name"); err == nil {
		t.Error("a longer one is parsed")
	}
}

// Each source uses x once. A variable's slot is the number of those that were in scope at its declaration.
func TestANameMeansTheVariableThatLuaGivesIt(t *testing.T) {
	for source, want := range map[string]string{
		"local x = x":                                "global",
		"local x local x = x":                        "slot 0",
		"local x local x return x":                   "slot 1",
		"do local x end return x":                    "global",
		"repeat local x until x":                     "slot 0",
		"for x = 1, x do end":                        "global",
		"for _, x in f() do return x end":            "slot 1",
		"local x = function() return x end":          "global",
		"local function x() return x end":            "slot 0, captured",
		"local a, x function f() return {x} end":     "slot 1, captured",
		"local x function t:method(x) return x end ": "slot 1",
	} {
		chunk, err := Parse(source, "name")
		if err != nil {
			t.Fatal(err)
		}
		got := "global"
		for _, local := range chunk.Uses {
			got = fmt.Sprint("slot ", local.Slot)
			if local.Captured {
				got += ", captured"
			}
		}
		if got != want {
			t.Errorf("in %q, x is %s", source, got)
		}
	}
}
