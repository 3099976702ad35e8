package policyfile

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"slices"
	"sort"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/bitspan/bitspan/policy"
	"github.com/bitspan/bitspan/proxy/nodes/replicas"
)

const (
	apiVersion = "bitspan.dev/v1alpha1"
	kind       = "RoutingPolicy"
)

// document is a RoutingPolicy resource. The fields of type any are Kubernetes'
// business, so that a manifest, or the output of kubectl get, loads as it is.
type document struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   any    `json:"metadata"`
	Spec       struct {
		ProxyRef any `json:"proxyRef"`
		policy.Spec
	} `json:"spec"`
	Status any `json:"status"`
}

// Parse compiles the text of a policy file. Its errors name the line and field.
func Parse(text []byte) (replicas.Snapshot, error) {
	root, err := onlyDocument(text)
	if err != nil {
		return replicas.Snapshot{}, locate(text, err)
	}
	var doc document
	at := lines{"": root.Line}
	if err := at.decode(root, "", reflect.ValueOf(&doc).Elem()); err != nil {
		return replicas.Snapshot{}, err
	}
	switch {
	case doc.APIVersion != apiVersion:
		return replicas.Snapshot{}, at.errorf("apiVersion", "must be %s", apiVersion)
	case doc.Kind != kind:
		return replicas.Snapshot{}, at.errorf("kind", "must be %s", kind)
	case at["spec"] == 0:
		return replicas.Snapshot{}, at.errorf("spec", "is missing; write spec: {} for the defaults")
	}
	compiled, err := policy.Compile(doc.Spec.Spec)
	if bad, ok := errors.AsType[*policy.FieldError](err); ok {
		return replicas.Snapshot{}, at.errorf("spec."+bad.Field, "%s", bad.Problem)
	}
	metadata, _ := doc.Metadata.(map[string]any)
	name, _ := metadata["name"].(string)
	sum := sha256.Sum256(text)
	return replicas.Snapshot{Policy: compiled, Name: cmp.Or(name, "unnamed"), Version: fmt.Sprintf("%x", sum[:4])}, err
}

func onlyDocument(text []byte) (*yaml.Node, error) {
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var next yaml.Node
		switch err := decoder.Decode(&next); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, errors.New("it is empty; it should hold a " + kind)
		case errors.Is(err, io.EOF):
			// The library's own decoding finds repeated keys and runaway aliases.
			return root, root.Decode(new(any))
		case err != nil:
			return nil, err
		case isNull(next.Content[0]):
		case root != nil:
			return nil, fmt.Errorf("line %d: a second document; the file should hold one %s", next.Content[0].Line, kind)
		default:
			root = next.Content[0]
		}
	}
}

// locate adds the line to an error that the library gives without one, as it does for anchors, bad bytes and
// the first line. That is the line at which a growing part of the text first gives the error.
func locate(text []byte, err error) error {
	problem, fromLibrary := strings.CutPrefix(err.Error(), "yaml: ")
	if !fromLibrary || strings.Contains(problem, "line ") {
		return err
	}
	all := bytes.SplitAfter(text, []byte("\n"))
	line := 1 + sort.Search(len(all), func(last int) bool {
		_, early := onlyDocument(bytes.Join(all[:last+1], nil))
		return early != nil && early.Error() == err.Error()
	})
	if strings.HasPrefix(problem, "unknown anchor") {
		problem += "; a pattern that starts with * needs quotes"
	}
	return fmt.Errorf("line %d: %s", line, problem)
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

// lines holds the line of each field read, by its path. The library's decoder
// knows neither json tags nor paths, so decode walks the tree itself.
type lines map[string]int

// errorf blames the field, or for a missing one the nearest field around it.
func (at lines) errorf(path, format string, args ...any) error {
	known := path
	for at[known] == 0 {
		known = known[:max(strings.LastIndexAny(known, ".["), 0)]
	}
	return fmt.Errorf("line %d: %s: %s", at[known], cmp.Or(path, "the document"), fmt.Sprintf(format, args...))
}

func (at lines) decode(node *yaml.Node, path string, into reflect.Value) error {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	switch into.Kind() {
	case reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		return at.decode(node, path, into.Elem())
	case reflect.Struct:
		return at.decodeFields(node, path, into)
	case reflect.Slice:
		return at.decodeList(node, path, into)
	case reflect.String:
		if node.Kind != yaml.ScalarNode || isNull(node) {
			return at.errorf(path, "needs one plain value")
		}
		into.SetString(node.Value)
	case reflect.Int64:
		var number float64
		if isNull(node) || node.Decode(&number) != nil || number != math.Trunc(number) || math.Abs(number) > 1<<53 {
			return at.errorf(path, "needs a whole number below 2^32, without quotes or units")
		}
		into.SetInt(int64(number))
	default:
		return node.Decode(into.Addr().Interface())
	}
	return nil
}

func (at lines) decodeList(node *yaml.Node, path string, into reflect.Value) error {
	if node.Kind != yaml.SequenceNode && !isNull(node) {
		return at.errorf(path, "needs a list, in [brackets] or with a - before each entry")
	}
	into.Set(reflect.MakeSlice(into.Type(), len(node.Content), len(node.Content)))
	for i, entry := range node.Content {
		entryPath := fmt.Sprintf("%s[%d]", path, i)
		at[entryPath] = entry.Line
		if err := at.decode(entry, entryPath, into.Index(i)); err != nil {
			return err
		}
	}
	return nil
}

func (at lines) decodeFields(node *yaml.Node, path string, into reflect.Value) error {
	fields := slices.DeleteFunc(reflect.VisibleFields(into.Type()), func(f reflect.StructField) bool { return f.Anonymous })
	names := make([]string, len(fields))
	for i, field := range fields {
		names[i], _, _ = strings.Cut(field.Tag.Get("json"), ",")
	}
	if node.Kind != yaml.MappingNode && !isNull(node) {
		return at.errorf(path, "needs fields below it, from: %s", strings.Join(names, ", "))
	}
	for pair := range slices.Chunk(entries(node), 2) {
		key, value := pair[0], pair[1]
		fieldPath := strings.TrimPrefix(path+"."+key.Value, ".")
		at[fieldPath] = key.Line
		i := slices.Index(names, key.Value)
		if i < 0 {
			return at.errorf(fieldPath, "unknown field; the fields here are %s", strings.Join(names, ", "))
		}
		field := into.FieldByIndex(fields[i].Index)
		field.SetZero()
		if err := at.decode(value, fieldPath, field); err != nil {
			return err
		}
	}
	return nil
}

// entries lists a mapping's keys and values in turn, with those that << merges in, as kubectl takes them. Of two
// equal keys, the later wins.
func entries(node *yaml.Node) (merged []*yaml.Node) {
	if node.Kind == yaml.AliasNode {
		return entries(node.Alias)
	}
	if node.Kind == yaml.SequenceNode {
		for _, source := range slices.Backward(node.Content) {
			merged = append(merged, entries(source)...)
		}
		return merged
	}
	var own []*yaml.Node
	for pair := range slices.Chunk(node.Content, 2) {
		if pair[0].ShortTag() == "!!merge" {
			merged = entries(pair[1])
		} else {
			own = append(own, pair...)
		}
	}
	return append(merged, own...)
}
