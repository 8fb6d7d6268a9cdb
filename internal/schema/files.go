package schema

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/bufbuild/protocompile/ast"
	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ReadFiles returns the text of a .proto file and of all that it imports. An import
// is looked for in the file's folder, and then in each folder above that.
//
// It is for the command line and the configuration file. A schema that comes over
// the API is never given a way to a disk.
func ReadFiles(path string) (source string, imports map[string]string, err error) {
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return "", nil, err
	}
	imports = map[string]string{}
	source, err = readFile(path, dir, imports)
	return source, imports, err
}

func readFile(path, root string, imports map[string]string) (string, error) {
	data, err := os.ReadFile(path)
	if err == nil {
		data, _, err = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	}
	if err != nil {
		return "", err
	}
	file, err := parser.Parse(path, bytes.NewReader(data), reporter.NewHandler(nil))
	if err != nil {
		return "", err
	}
	for _, declaration := range file.Decls {
		node, ok := declaration.(*ast.ImportNode)
		if !ok {
			continue
		}
		name := node.Name.AsString()
		if _, seen := imports[name]; seen || builtIn(name) {
			continue
		}
		found := findImport(root, name)
		if found == "" && standIn(name) != "" {
			continue
		} else if found == "" {
			return "", fmt.Errorf("%s: import %q is not in %s or a folder above it", file.NodeInfo(node).Start(), name, root)
		}
		imports[name] = "" // an import of itself ends here
		if imports[name], err = readFile(found, root, imports); err != nil {
			return "", err
		}
	}
	return string(data), nil
}

func findImport(dir, name string) string {
	for ; strings.HasSuffix(name, ".proto"); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
			return filepath.Join(dir, name)
		} else if dir == filepath.Dir(dir) {
			break
		}
	}
	return ""
}
