package view

// This file compiles one view against the schema of its input.

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"strconv"

	"github.com/go-json-experiment/json"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/aggregate"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/pipeline/viewrunner"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/internal/record/transform"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// compiler is the state of compiling one view.
type compiler struct {
	view    *View
	secrets query.Secrets
	// input has no Plan if the input has no schema.
	input   transform.Schema
	reading wire.Reading
	// environment and kinds become those of the view's viewrunner.Basis. They get only what can change the rows, and so
	// not the input's whole schema.
	environment hash.Hash
	kinds       map[string]expr.Kind
}

// compile sets stream and work, and sets Fault if the definition does not fit the input.
func (v *View) compile(secrets query.Secrets) {
	c := &compiler{view: v, secrets: secrets, environment: sha256.New(), kinds: map[string]expr.Kind{}}
	v.work = &viewrunner.View{
		Name:        v.Name,
		From:        v.Input,
		Keys:        v.Keys,
		Retired:     v.stored.Retired,
		KeepExpired: v.Definition.Expiry == "keep",
		Removing:    v.stored.Removing,
	}
	switch s := v.source; {
	case s == nil || s.Untyped():
	case s.AwaitsSchema():
		v.fail(fmt.Errorf("%w until %s has a schema", ErrWaiting, s.Name))
	default:
		c.input = s.Output
		c.reading = wire.Reading{TimeZone: s.TimeZone}
		if len(s.Former) > 0 {
			v.work.NewRenamer = s.NewRenamer
		}
	}
	rows := stream.ViewRows{
		Template: &schema.Template{Text: v.template.text, Keys: v.Keys},
		TimeZone: c.reading.TimeZone,
	}
	// A view that waits is compiled without a schema, which finds the mistakes that no schema can put right.
	if v.Fault == nil || errors.Is(v.Fault, ErrWaiting) {
		var err error
		if rows.Output, err = c.compile(); err != nil {
			v.Fault = err
		}
	}
	if v.Fault == nil {
		c.setBasis()
	} else {
		v.work.Broken = v.Fault
		rows.Output = transform.Schema{}
		rows.Unknown = true
	}
	v.stream = stream.OfView(v.Name, rows)
	v.stream.EarlierKeys = v.stored.Earlier
}

func (c *compiler) setBasis() {
	v := c.view
	fmt.Fprintln(c.environment, v.Input, c.reading.TimeZone)
	v.work.Basis = viewrunner.Basis{
		Definition:  v.stored.Version.String(),
		Environment: fmt.Sprintf("%x", c.environment.Sum(nil)[:16]),
		Kinds:       c.kinds,
	}
	text, _ := json.Marshal(v.work.Basis, json.Deterministic(true), rawjson.Lenient) // Every field can be encoded.
	v.work.Fingerprint = fmt.Sprintf("%.16x", sha256.Sum256(text))
}

// compile returns the schema of the view's rows.
func (c *compiler) compile() (transform.Schema, error) {
	d := c.view.Definition
	aggregates, err := aggregate.Aggregates(aggregate.Spec{GroupBy: d.GroupBy, Select: d.Select})
	switch {
	case err != nil:
		return transform.Schema{}, err
	case aggregates:
		return c.compileAggregate()
	case d.Having != "":
		return transform.Schema{}, errHavingInCopy
	}
	return c.compileCopy()
}

// functions offers neither now() nor lookup(), since a row would then have to change while its input does not.
func (c *compiler) functions() expr.Options {
	return expr.Options{Place: "a view", Key: true, ChangedAt: true, Secret: c.secret}
}

func (c *compiler) secret(name string) ([]byte, error) {
	c.view.callsHMAC = true
	if c.view.stored.Restricted {
		return nil, errRestrictedHMAC
	}
	key, err := c.secrets(name)
	c.environment.Write(key)
	return key, err
}

var errRestrictedHMAC = errors.New("hmac() needs the admin right on **, because it could undo pseudonyms")

func (c *compiler) compileAggregate() (transform.Schema, error) {
	v := c.view
	d := v.Definition
	options := c.functions()
	if c.input.Plan != nil {
		options.Fields = &usedFields{fields: c.input.Plan.ExprFields(c.reading), kinds: c.kinds}
	}
	spec := aggregate.Spec{Where: d.Where, GroupBy: d.GroupBy, Select: d.Select, Having: d.Having, Retractable: true}
	plan, err := aggregate.Compile(spec, options)
	if err != nil {
		return transform.Schema{}, err
	}
	var columns []transform.Column
	for _, output := range plan.Outputs() {
		columns = append(columns, transform.Column{Name: output.Name, Kind: output.Type.Kind})
	}
	fmt.Fprintln(c.environment, aggregate.Version)
	if err := v.template.bindGroups(columns[:len(d.GroupBy)]); err != nil {
		return transform.Schema{}, err
	}
	v.work.Plan = plan
	v.work.GroupKey = v.template.groupKey
	return transform.SchemaOf(context.Background(), columns)
}

// usedFields is an expr.Fields that notes the kind of each path, as the definition spells it.
type usedFields struct {
	fields expr.Fields
	kinds  map[string]expr.Kind
	// prefix is put before each path in kinds.
	prefix string
}

func (u *usedFields) Resolve(path []string) ([]string, expr.Type, error) {
	stored, typ, err := u.fields.Resolve(path)
	u.kinds[u.prefix+expr.JoinPath(path)] = typ.Kind
	return stored, typ, err
}

func (c *compiler) compileCopy() (transform.Schema, error) {
	v := c.view
	options := transform.Options{Input: c.input, Reading: c.reading, Functions: c.functions(), HashNumbers: true}
	program, err := transform.Compile(context.Background(), copySteps(v.Definition), options)
	if err != nil {
		return transform.Schema{}, c.restate(err)
	}
	var fields expr.Fields
	if output := program.Output.Plan; output != nil {
		fields = &usedFields{fields: output.ExprFields(c.reading), kinds: c.kinds, prefix: "key:"}
		for _, column := range v.Definition.Select {
			c.kinds[column.Name] = output.Field(column.Name).Kind.ExprKind()
		}
	}
	for path, kind := range program.InputKinds {
		c.kinds["input:"+path] = kind
	}
	if err := v.template.bindCopy(fields); err != nil {
		return transform.Schema{}, err
	}
	v.work.NewCopier = func() func(*change.Change) (string, []byte, error) {
		return (&copier{compiler: c, runner: program.NewRunner(), reshapes: program.Reshapes()}).copy
	}
	return program.Output, nil
}

// columnPrefix starts the names under which a copy computes its columns. They get their own names last, so that every
// expression reads the input, and so that they come in the order of select.
const columnPrefix = "freshet_view_column_"

// copySteps returns the transform that makes the rows of a copy.
func copySteps(d wire.View) (steps wire.Transform) {
	if d.Where != "" {
		steps = append(steps, wire.Step{Where: d.Where})
	}
	if len(d.Select) == 0 {
		return steps
	}
	var set, keep, rename wire.Step
	for i, column := range d.Select {
		name := columnPrefix + strconv.Itoa(i)
		set.Set = append(set.Set, wire.Assignment{Field: name, Value: column.Expr})
		keep.Keep = append(keep.Keep, name)
		rename.Rename = append(rename.Rename, wire.Assignment{Field: name, Value: column.Name})
	}
	return append(steps, set, keep, rename)
}

// restate names the place of a transform's error as the view's author knows it.
func (c *compiler) restate(err error) error {
	fault, ok := errors.AsType[*transform.Error](err)
	if !ok {
		return err
	}
	if fault.Action == transform.Where {
		return fmt.Errorf("where: %w", fault.Cause)
	}
	for i, column := range c.view.Definition.Select {
		if fault.Field == columnPrefix+strconv.Itoa(i) {
			return fmt.Errorf("select %s: %w", column.Name, fault.Cause)
		}
	}
	return fault.Cause
}

// copier makes the rows of a copy, on one goroutine.
type copier struct {
	compiler *compiler
	runner   *transform.Runner
	reshapes bool
	record   expr.Record
	key      []byte
	value    []byte
}

// copy is the function that viewrunner.View.NewCopier describes.
func (c *copier) copy(row *change.Change) (key string, value []byte, err error) {
	c.key = append(c.key[:0], row.Key...)
	c.record = expr.Record{Document: row.Document(), Key: c.key, ChangedAt: row.Version.Wall()}
	var outputs []transform.Output
	c.value, outputs, err = c.runner.Run(c.value[:0], &c.record)
	if err != nil || len(outputs) == 0 {
		return "", nil, c.compiler.restate(err)
	}
	key, err = c.compiler.view.template.rowKey(outputs[0].Value)
	if !c.reshapes {
		return key, nil, err
	}
	return key, outputs[0].Value, err
}
