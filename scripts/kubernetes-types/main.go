// Prints the descriptors of Kubernetes' built-in kinds, from the Go types in releases of k8s.io/api.
//
// The .proto files do not say how a field is spelled in JSON, or when it is left out. The struct tags say both.
// The first release that is named wins. Later ones add the kinds and fields that have been removed since.
package main

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"log"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

var scalars = []string{"string", "bool", "int32", "int64", "uint32", "uint64", "float64"}

// These have encodings of their own, which the decoder knows.
var special = []string{
	"meta/v1.Time", "meta/v1.MicroTime", "meta/v1.FieldsV1", "api/resource.Quantity", "util/intstr.IntOrString",
	"pkg/runtime.RawExtension",
}

type declaration struct {
	expression ast.Expr
	// The short name of the package, and of each that its file imports.
	home    string
	imports map[string]string
}

type release struct {
	types map[string]declaration
	// The named lists that protobuf wraps in a message.
	wrapped map[string]bool
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// short turns k8s.io/api/apps/v1 into apps/v1.
func short(importPath string) string {
	return path.Base(path.Dir(importPath)) + "/" + path.Base(importPath)
}

func download(module, version string) string {
	output, err := exec.Command("go", "mod", "download", "-json", module+"@"+version).Output()
	if err != nil {
		log.Fatalf("cannot download %s@%s: %s", module, version, output)
	}
	var downloaded struct{ Dir string }
	check(json.Unmarshal(output, &downloaded))
	return downloaded.Dir
}

func (r release) read(root string) {
	check(filepath.WalkDir(root, func(name string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") || strings.Contains(name, "/testapigroup/") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution)
		if err == nil {
			r.add(file, short(path.Dir(name)))
		}
		return err
	}))
}

func (r release) add(file *ast.File, home string) {
	imports := map[string]string{}
	for _, spec := range file.Imports {
		importPath := strings.Trim(spec.Path.Value, `"`)
		name := path.Base(importPath)
		if spec.Name != nil {
			name = spec.Name.Name
		}
		imports[name] = short(importPath)
	}
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.TypeSpec:
			r.types[home+"."+node.Name.Name] = declaration{node.Type, home, imports}
		case *ast.FuncDecl:
			if node.Recv != nil && node.Name.Name == "MarshalTo" {
				if receiver, isValue := node.Recv.List[0].Type.(*ast.Ident); isValue {
					r.wrapped[home+"."+receiver.Name] = true
				}
			}
			return false
		}
		return true
	})
}

// spell gives a type as words, the outermost first, and passes each message in it to found.
func (r release) spell(expression ast.Expr, in declaration, found func(string)) string {
	var name string
	switch expression := expression.(type) {
	case *ast.StarExpr:
		return "pointer " + r.spell(expression.X, in, found)
	case *ast.MapType:
		return "map " + r.spell(expression.Value, in, found)
	case *ast.ArrayType:
		if element, _ := expression.Elt.(*ast.Ident); element != nil && element.Name == "byte" {
			return "bytes"
		}
		return "list " + r.spell(expression.Elt, in, found)
	case *ast.SelectorExpr:
		name = in.imports[expression.X.(*ast.Ident).Name] + "." + expression.Sel.Name
	case *ast.Ident:
		if slices.Contains(scalars, expression.Name) {
			return expression.Name
		}
		name = in.home + "." + expression.Name
	}
	named, isKnown := r.types[name]
	_, isStruct := named.expression.(*ast.StructType)
	switch {
	case slices.Contains(special, name):
		return name[strings.Index(name, ".")+1:]
	case !isKnown:
		log.Fatalf("%s has the unknown type %q", in.home, name)
	case isStruct:
		found(name)
		return name
	case r.wrapped[name]:
		return "wrapped " + r.spell(named.expression, named, found)
	}
	return r.spell(named.expression, named, found)
}

// describe adds the fields of a message, and of all that it holds, to those that are known.
func (r release) describe(name string, messages map[string]map[int]string, seen map[string]bool) {
	if seen[name] {
		return
	}
	seen[name] = true
	isRemoved := messages[name] != nil
	if !isRemoved {
		messages[name] = map[int]string{}
	}
	for _, field := range r.types[name].expression.(*ast.StructType).Fields.List {
		if field.Tag == nil {
			continue
		}
		tag := reflect.StructTag(strings.Trim(field.Tag.Value, "`"))
		protobuf, options := strings.Split(tag.Get("protobuf")+",", ","), strings.Split(tag.Get("json"), ",")
		number, err := strconv.Atoi(protobuf[1])
		if err != nil {
			continue
		}
		jsonName, omission := options[0], "always"
		if jsonName == "" && len(field.Names) > 0 && !slices.Contains(options, "inline") {
			jsonName = field.Names[0].Name
		} else if jsonName == "" {
			jsonName = "(inline)"
		}
		if slices.Contains(options, "omitzero") {
			omission = "omitzero"
		} else if slices.Contains(options, "omitempty") || isRemoved {
			omission = "omitempty"
		}
		spelled := r.spell(field.Type, r.types[name], func(inner string) { r.describe(inner, messages, seen) })
		if messages[name][number] == "" {
			messages[name][number] = fmt.Sprint(jsonName, " ", omission, " ", spelled)
		}
	}
}

func isKind(structure *ast.StructType) bool {
	return slices.ContainsFunc(structure.Fields.List, func(field *ast.Field) bool {
		embedded, _ := field.Type.(*ast.SelectorExpr)
		return embedded != nil && len(field.Names) == 0 && embedded.Sel.Name == "TypeMeta"
	})
}

func main() {
	messages := map[string]map[int]string{}
	for _, version := range os.Args[1:] {
		r, seen := release{map[string]declaration{}, map[string]bool{}}, map[string]bool{}
		r.read(download("k8s.io/api", version))
		own := slices.Sorted(maps.Keys(r.types))
		r.read(download("k8s.io/apimachinery", version))
		for _, name := range own {
			if structure, _ := r.types[name].expression.(*ast.StructType); structure != nil && isKind(structure) {
				r.describe(name, messages, seen)
			}
		}
	}
	fmt.Printf("# Written by `make kubernetes-types` from k8s.io/api and k8s.io/apimachinery %s.\n", strings.Join(os.Args[1:], ", "))
	fmt.Println("# Those are Copyright The Kubernetes Authors, under the Apache License 2.0.")
	fmt.Println("# Each message, and then for each field: its number, its name in JSON, when that leaves it out, and its type.")
	for _, name := range slices.Sorted(maps.Keys(messages)) {
		fmt.Println(name)
		for _, number := range slices.Sorted(maps.Keys(messages[name])) {
			fmt.Printf(" %d %s\n", number, messages[name][number])
		}
	}
}
