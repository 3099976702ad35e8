// Command reference prints the CRDs in the files that it is given as one
// Markdown page.
package main

import (
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"strings"

	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"
)

const header = `# Resource reference

<!-- Generated from operator/api by make generate. -->

The group is ` + "`bitspan.dev/v1alpha1`. `kubectl explain`" + ` prints the same text, and [kubernetes.md](kubernetes.md) shows it in use.
[Terms](terms.md) explains the words.
`

// Kubernetes documents what is inside these fields.
var kubernetesOwn = []string{
	"resources", "nodeAffinity", "tolerations", "conditions", "imagePullSecrets",
	"securityContext", "containerSecurityContext", "podAffinity", "podAntiAffinity", "topologySpreadConstraints", "binding",
}

func main() {
	fmt.Print(header)
	for _, path := range os.Args[1:] {
		text, err := os.ReadFile(path)
		if err != nil {
			log.Fatal(err)
		}
		var crd apiextensions.CustomResourceDefinition
		if err := yaml.UnmarshalStrict(text, &crd); err != nil {
			log.Fatalf("%s: %v", path, err)
		}
		names, schema := crd.Spec.Names, crd.Spec.Versions[0].Schema.OpenAPIV3Schema
		fmt.Printf("\n## %s\n\n%s\n\nShort name: `%s`.\n", names.Kind, schema.Description, strings.Join(names.ShortNames, "`, `"))
		for _, part := range []string{"spec", "status"} {
			fmt.Printf("\n### %s %s\n\n| Field | Type | Default | Meaning |\n|---|---|---|---|\n", names.Kind, part)
			printFields("", schema.Properties[part])
		}
	}
}

func printFields(prefix string, parent apiextensions.JSONSchemaProps) {
	for _, name := range slices.Sorted(maps.Keys(parent.Properties)) {
		field, byDefault := parent.Properties[name], ""
		if field.Default != nil {
			byDefault = "`" + string(field.Default.Raw) + "`"
		} else if slices.Contains(parent.Required, name) {
			byDefault = "required"
		}
		meaning := strings.NewReplacer("\n", " ", "|", `\|`).Replace(field.Description)
		fmt.Printf("| `%s%s` | %s | %s | %s |\n", prefix, name, describeType(field), byDefault, meaning)
		switch {
		case slices.Contains(kubernetesOwn, name):
		case field.Items != nil:
			printFields(prefix+name+"[].", *field.Items.Schema)
		default:
			printFields(prefix+name+".", field)
		}
	}
}

func describeType(field apiextensions.JSONSchemaProps) string {
	switch {
	case field.XIntOrString:
		return "quantity"
	case field.Items != nil:
		return "list of " + describeType(*field.Items.Schema)
	case field.AdditionalProperties != nil:
		return "map of " + describeType(*field.AdditionalProperties.Schema)
	case field.Minimum != nil && field.Maximum != nil:
		return fmt.Sprintf("%s, %.0f to %.0f", field.Type, *field.Minimum, *field.Maximum)
	case field.Minimum != nil:
		return fmt.Sprintf("%s, from %.0f", field.Type, *field.Minimum)
	}
	return field.Type
}
