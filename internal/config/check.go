package config

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"

	"github.com/freshet-hub/freshet/wire"
)

var namePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,39}$`)

const nameRule = `up to 40 lower-case letters, digits, "-" and "_"`

// checker validates a Config, and keeps the first error that it finds.
type checker struct {
	config *Config
	root   ast.Node
	err    error
}

// require records an error unless ok is true. The error names the line of the setting at the YAML path at. If the file
// does not have that setting, it names the line of the nearest parent that the file has.
func (c *checker) require(ok bool, at string, format string, args ...any) {
	if ok || c.err != nil {
		return
	}
	c.err = atLine(c.lineOf(at), fmt.Sprintf(format, args...))
}

func (c *checker) lineOf(at string) int {
	for at != "" {
		if path, err := yaml.PathString("$." + at); err == nil {
			if node, err := path.FilterNode(c.root); err == nil && node != nil {
				return node.GetToken().Position.Line
			}
		}
		parentEnd := strings.LastIndexAny(at, ".[")
		at = at[:max(0, parentEnd)]
	}
	return 1
}

func (c *checker) check() error {
	_, _, err := net.SplitHostPort(c.config.Listen)
	c.require(err == nil, "listen", "listen must be a host and a port, such as 127.0.0.1:7400")
	c.require(c.config.Data != "", "data", "data must name a folder")
	c.require((c.config.TLS.Cert == "") == (c.config.TLS.Key == ""), "tls", "tls needs both cert and key")
	c.require(c.config.Memory.Value == 0 || c.config.Memory.Value >= MinMemory, "memory",
		"memory must be at least %dMiB", MinMemory>>20)
	c.require(c.config.LogBudget.Value >= 1<<20, "log_budget", "log_budget must be at least 1MiB")
	c.require(c.config.SpillLimit.Value >= 1<<20, "spill_limit", "spill_limit must be at least 1MiB")
	for _, name := range slices.Sorted(maps.Keys(c.config.Volumes)) {
		at := "volumes." + name
		c.require(namePattern.MatchString(name), at, "a volume's name is %s", nameRule)
		c.require(!builtIn(name), at, "the volume %q always exists, and cannot be declared", name)
		c.require(strings.Contains(c.config.Volumes[name], ":"), at,
			"volume %q must be a URL, such as postgres://host/db or sqlite:FILE", name)
	}
	c.volume("default_volume", c.config.DefaultVolume)
	for i := range c.config.Storages {
		c.storage(i)
	}
	for i, s := range c.config.Streams {
		at := fmt.Sprintf("streams[%d]", i)
		c.require(s.Name != "", at, "a stream needs a name")
		c.require(s.Schema != "" || len(s.ProtoPath) == 0, at, "proto_path goes with a schema")
		first := slices.IndexFunc(c.config.Streams, func(other Stream) bool { return other.Name == s.Name })
		c.require(first == i, at+".name", "two streams are named %q", s.Name)
	}
	for i := range c.config.Views {
		c.view(i)
	}
	c.cluster()
	checkPipes(c, "source", c.config.Sources, func(s *wire.Source) string { return s.Volume })
	for i := range c.config.Sources {
		c.capture(i)
	}
	checkPipes(c, "sink", c.config.Sinks, func(s *wire.Sink) string { return s.Volume })
	for i, app := range c.config.Dapr {
		at := fmt.Sprintf("dapr[%d]", i)
		c.require(app.AppID != "" && len(app.Stores) > 0 && app.HTTP+app.GRPC != "", at,
			"a Dapr app needs an app_id, stores, and an http or a grpc address")
		for _, store := range app.Stores {
			c.require(store.Name != "" && !strings.Contains(store.KeyPrefix, "||"), at+".stores",
				`a store needs a name, and its key_prefix may not hold "||"`)
		}
	}
	return c.err
}

func builtIn(volume string) bool { return volume == Embedded || volume == Memory || volume == None }

// volume checks that a volume is built in or declared.
func (c *checker) volume(at, name string) {
	_, declared := c.config.Volumes[name]
	c.require(declared || builtIn(name), at, "that volume is not declared; there are %s",
		strings.Join(append([]string{Embedded, Memory, None}, slices.Sorted(maps.Keys(c.config.Volumes))...), ", "))
}

// storage checks the ith storage, and fills in its defaults.
func (c *checker) storage(i int) {
	s := &c.config.Storages[i]
	at := fmt.Sprintf("storages[%d]", i)
	s.Volume = cmp.Or(s.Volume, c.config.DefaultVolume)
	definition := s.Definition()
	setting, err := CheckStorage(s.Name, &definition)
	s.StripPrefix = definition.StripPrefix
	c.require(err == nil, at+"."+setting, "%v", err)
	first := slices.IndexFunc(c.config.Storages, func(other Storage) bool { return other.Name == s.Name })
	c.require(first == i, at+".name", "two storages are named %q", s.Name)
	c.volume(at+".volume", s.Volume)
}
