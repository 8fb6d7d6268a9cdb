package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"

	"github.com/freshet-hub/freshet/wire"
)

// Pipe declares a source or a sink, whose further settings are a T.
type Pipe[T any] struct {
	Name string `json:"name"`
	// URL may have a password in it. It is empty if the settings name a volume.
	URL      string `json:"url"`
	Settings T
	Line     int
}

// UnmarshalYAML implements yaml.NodeUnmarshaler.
func (p *Pipe[T]) UnmarshalYAML(node ast.Node) error {
	var settings map[string]ast.Node
	if err := yaml.NodeToValue(node, &settings); err != nil {
		return err
	}
	p.Line = node.GetToken().Position.Line
	for name, value := range settings {
		if value == nil || value.Type() == ast.NullType {
			continue
		}
		texts := make([]string, 1)
		if yaml.NodeToValue(value, &texts[0]) != nil {
			if err := yaml.NodeToValue(value, &texts); err != nil {
				return err
			}
		}
		known, err := wire.SetParam(p, name, texts)
		if !known {
			known, err = wire.SetParam(&p.Settings, name, texts)
		}
		if line := value.GetToken().Position.Line; !known {
			return atLine(line, fmt.Sprintf("unknown setting %q", name))
		} else if err != nil {
			return atLine(line, fmt.Sprintf("%s: %v", name, err))
		}
	}
	return nil
}

// Fault returns an error of the source or sink, with its place in the file.
func (p *Pipe[T]) Fault(c *Config, what string, err error) error {
	return fmt.Errorf("%s line %d: %s %q: %w", c.File, p.Line, what, p.Name, err)
}

func checkPipes[T any](c *checker, what string, pipes []Pipe[T], volume func(*T) string) {
	for i, p := range pipes {
		at, named := fmt.Sprintf("%ss[%d]", what, i), volume(&p.Settings)
		c.require(namePattern.MatchString(p.Name), at+".name", "a %s needs a name of %s", what, nameRule)
		c.require(slices.IndexFunc(pipes, func(other Pipe[T]) bool { return other.Name == p.Name }) == i, at+".name", "two %ss are named %q", what, p.Name)
		c.require((p.URL == "") != (named == ""), at, "%s %q needs either a url or a volume", what, p.Name)
		c.require(p.URL == "" || strings.Contains(p.URL, ":"), at+".url", "the url of %s %q must start with its kind, such as file:FOLDER or kafka://", what, p.Name)
		_, declared := c.Volumes[named]
		c.require(declared || named == "", at+".volume", "that volume is not declared under volumes")
	}
}

// CheckName says what is wrong with a name that is given at run time.
func CheckName(what, name string) error {
	if !namePattern.MatchString(name) {
		return fmt.Errorf("%.60q cannot name %s; use %s", name, what, nameRule)
	}
	return nil
}
