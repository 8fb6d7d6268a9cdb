// Package schema compiles .proto text into plans, and by a plan turns cells, JSON
// and Protobuf into one typed JSON: members in field order under their .proto
// names, every digit of a number kept, and null for what was given no value.
package schema

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile"
	"google.golang.org/genproto/googleapis/type/date"
	"google.golang.org/genproto/googleapis/type/datetime"
	"google.golang.org/genproto/googleapis/type/dayofweek"
	"google.golang.org/genproto/googleapis/type/decimal"
	"google.golang.org/genproto/googleapis/type/interval"
	"google.golang.org/genproto/googleapis/type/latlng"
	"google.golang.org/genproto/googleapis/type/money"
	"google.golang.org/genproto/googleapis/type/postaladdress"
	"google.golang.org/genproto/googleapis/type/timeofday"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// MaxSourceBytes bounds a schema together with its imports.
const MaxSourceBytes = 1 << 20

const (
	mainFile = "schema"
	// maxBraces bounds the nesting of .proto text, which the compiler recurses on.
	maxBraces = 100
)

// builtIn reports whether an import has no use for a text.
func builtIn(path string) bool {
	_, err := resolver(nil).FindFileByPath(path)
	return err == nil && standIn(path) == ""
}

// standIn returns a text for one of the files that declare protoc-gen-bq-schema's
// options. Projects keep those in folders of their own choosing, so only the name counts.
func standIn(path string) string {
	const head = `syntax = "proto3"; package gen_bq_schema; import "google/protobuf/descriptor.proto";`
	switch path[strings.LastIndexByte(path, '/')+1:] {
	case "bq_field.proto":
		return head + `extend google.protobuf.FieldOptions { BigQueryFieldOptions bigquery = 1021; }
			message BigQueryFieldOptions { bool require = 1; string type_override = 2; bool ignore = 3; string description = 4;
				string name = 5; string policy_tags = 6; string default_value_expression = 7; }`
	case "bq_table.proto":
		return head + `extend google.protobuf.MessageOptions { BigQueryMessageOptions bigquery_opts = 1021; }
			message BigQueryMessageOptions { string table_name = 1; bool use_json_names = 2; repeated string extra_fields = 3; }`
	}
	return ""
}

// resolver knows the built-in files and the given texts, and never reads a disk.
func resolver(texts map[string]string) protocompile.Resolver {
	files := []protoreflect.FileDescriptor{
		date.File_google_type_date_proto, datetime.File_google_type_datetime_proto, dayofweek.File_google_type_dayofweek_proto,
		decimal.File_google_type_decimal_proto, interval.File_google_type_interval_proto, latlng.File_google_type_latlng_proto,
		money.File_google_type_money_proto, postaladdress.File_google_type_postal_address_proto, timeofday.File_google_type_timeofday_proto,
	}
	return protocompile.WithStandardImports(protocompile.ResolverFunc(func(path string) (protocompile.SearchResult, error) {
		if at := slices.IndexFunc(files, func(f protoreflect.FileDescriptor) bool { return f.Path() == path }); at >= 0 {
			return protocompile.SearchResult{Desc: files[at]}, nil
		}
		if text, ok := texts[path]; ok && !strings.HasPrefix(path, "google/protobuf/") {
			return protocompile.SearchResult{Source: strings.NewReader(text)}, nil
		}
		if text := standIn(path); text != "" {
			return protocompile.SearchResult{Source: strings.NewReader(text)}, nil
		}
		return protocompile.SearchResult{}, fmt.Errorf(`%q is not built in, and its text is not among the stream's "imports"`, path)
	}))
}

// Compile returns the plan of one message. Its name may be short, or empty if the
// schema has one message that no other uses.
func Compile(ctx context.Context, source string, imports map[string]string, message string) (*Plan, error) {
	texts, size := map[string]string{mainFile: source}, len(source)
	for path, text := range imports {
		texts[path], size = cmp.Or(texts[path], text), size+len(text)
	}
	if size > MaxSourceBytes {
		return nil, errors.New("the schema and its imports are past the limit of 1 MiB")
	}
	for path, text := range texts {
		if nesting(text) > maxBraces {
			return nil, fmt.Errorf("%s nests past the limit of %d", path, maxBraces)
		}
	}
	compiler := protocompile.Compiler{Resolver: resolver(texts), SourceInfoMode: protocompile.SourceInfoStandard}
	files, err := compiler.Compile(ctx, mainFile)
	if err != nil {
		return nil, err
	}
	root, err := pickMessage(files[0], message)
	if err != nil {
		return nil, err
	}
	b := &builder{types: map[protoreflect.FullName]*Type{}}
	t := b.messageType(root)
	if t.Kind != Message {
		return nil, fmt.Errorf("%s is a value, not a record", root.FullName())
	}
	if b.types[anyName] != nil {
		for _, m := range messagesOf(files[0], map[string]bool{}) {
			b.messageType(m)
		}
	}
	t.Plan.known = b.types
	return t.Plan, nil
}

func nesting(text string) (deepest int) {
	depth := 0
	for _, c := range []byte(text) {
		switch c {
		case '{', '[', '<':
			depth++
			deepest = max(deepest, depth)
		case '}', ']', '>':
			depth = max(0, depth-1)
		}
	}
	return deepest
}

// messagesOf lists the messages of a file and of those that it imports.
func messagesOf(file protoreflect.FileDescriptor, seen map[string]bool) []protoreflect.MessageDescriptor {
	if seen[file.Path()] {
		return nil
	}
	seen[file.Path()] = true
	all := nested(file.Messages())
	for i := range file.Imports().Len() {
		all = append(all, messagesOf(file.Imports().Get(i).FileDescriptor, seen)...)
	}
	return all
}

func nested(messages protoreflect.MessageDescriptors) (all []protoreflect.MessageDescriptor) {
	for i := range messages.Len() {
		all = append(append(all, messages.Get(i)), nested(messages.Get(i).Messages())...)
	}
	return all
}

func pickMessage(file protoreflect.FileDescriptor, name string) (protoreflect.MessageDescriptor, error) {
	var candidates []protoreflect.MessageDescriptor
	if name == "" {
		candidates = roots(file)
	}
	for _, m := range messagesOf(file, map[string]bool{}) {
		if string(m.FullName()) == name {
			return m, nil
		} else if strings.HasSuffix(string(m.FullName()), "."+name) {
			candidates = append(candidates, m)
		}
	}
	if len(candidates) == 1 {
		return candidates[0], nil
	}
	var names []string
	for i := range file.Messages().Len() {
		names = append(names, string(file.Messages().Get(i).FullName()))
	}
	if len(names) == 0 {
		return nil, errors.New("the schema has no message")
	}
	if name != "" {
		return nil, fmt.Errorf("the schema has no single message %q; it has %s", name, strings.Join(names, ", "))
	}
	return nil, fmt.Errorf(`say which message is the record, with "message" (--message): %s`, strings.Join(names, ", "))
}

// roots lists the top-level messages that no other message of the file uses.
func roots(file protoreflect.FileDescriptor) (unused []protoreflect.MessageDescriptor) {
	used := map[protoreflect.FullName]bool{}
	for _, m := range nested(file.Messages()) {
		for i := range m.Fields().Len() {
			if target := m.Fields().Get(i).Message(); target != nil && !strings.HasPrefix(string(m.FullName())+".", string(target.FullName())+".") {
				used[target.FullName()] = true
			}
		}
	}
	for i := range file.Messages().Len() {
		if m := file.Messages().Get(i); !used[m.FullName()] {
			unused = append(unused, m)
		}
	}
	return unused
}
