// Package config reads and validates the configuration file. Every error names the line at fault.
//
// config.go defines the settings, pipe.go those of sources and sinks, and view.go those of views. yaml.go parses the
// file, and value.go the settings that have a syntax of their own. check.go, storage.go, capture.go and cluster.go
// validate the result. The options of a source or a sink are validated later, by its adapter. template.go takes the
// secrets out of a URL.
package config

import (
	"path/filepath"
	"time"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"

	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// The names of the built-in volumes and of the built-in storage.
const (
	Embedded       = "embedded"
	Memory         = "memory"
	None           = "none"
	DefaultStorage = "default"
)

// MinMemory is the lowest valid value of the memory setting.
const MinMemory = 256 << 20

// Config is a hub's settings.
type Config struct {
	Listen string `json:"listen"`
	Data   string `json:"data"`
	TLS    TLS    `json:"tls"`
	// Volumes maps each volume's name to its URL, which may contain a password.
	Volumes       map[string]string   `json:"volumes"`
	DefaultVolume string              `json:"default_volume"`
	Storages      []Storage           `json:"storages"`
	Streams       []Stream            `json:"streams"`
	Views         []View              `json:"views"`
	Sources       []Pipe[wire.Source] `json:"sources"`
	Sinks         []Pipe[wire.Sink]   `json:"sinks"`
	Dapr          []DaprApp           `json:"dapr"`

	// Secrets has the keys of hmac(). All nodes of a cluster need the same ones.
	Secrets Secrets `json:"secrets"`

	// Log is the kafka:// URL of a cluster's log, and is empty for a single hub.
	Log        string      `json:"log"`
	Partitions Text[Count] `json:"partitions"`
	Spread     []string    `json:"spread"`
	Peers      Peers       `json:"peers"`

	// Memory is the amount from which the hub derives its budgets and cache sizes. Zero means a default that depends
	// on the machine.
	Memory Text[wire.Size] `json:"memory"`

	LogBudget    Text[wire.Size] `json:"log_budget"`
	LogKeep      Duration        `json:"log_keep"`
	Tombstones   Duration        `json:"tombstones"`
	QueryTimeout Duration        `json:"query_timeout"`
	// SpillLimit is how much disk space the temporary files of all queries may take together.
	SpillLimit Text[wire.Size] `json:"spill_limit"`
	// StorageTimeout is how long a request waits for a storage that is behind.
	StorageTimeout Duration `json:"storage_timeout"`
	// ClientTimeout is how long the hub waits for a client to send or receive the next bytes.
	ClientTimeout Duration `json:"client_timeout"`

	// File is the path of the configuration file, and Dir is the folder against which relative paths are resolved.
	File string `json:"-"`
	Dir  string `json:"-"`
	// unexpanded has the file's own spelling of each string that refers to a variable, by its value.
	unexpanded map[string]string
}

// Peers holds the addresses at which the other nodes of a cluster reach this one.
type Peers struct {
	// Listen defaults to a free port on the host that the hub's API listens on.
	Listen string `json:"listen"`
	// Address is the address that the other nodes dial, if it differs from Listen.
	Address string `json:"address"`
}

// TLS names the PEM files of the hub's certificate and key. Without them the hub serves plain HTTP.
type TLS struct {
	Cert string `json:"cert"`
	Key  string `json:"key"`
}

// Storage declares a storage.
type Storage struct {
	Name        string             `json:"name"`
	Keys        Text[keyexpr.Expr] `json:"keys"`
	Volume      string             `json:"volume"`
	StripPrefix string             `json:"strip_prefix"`
	Indexes     []Index            `json:"indexes"`
	History     Duration           `json:"history"`
}

// Index is the paths of a secondary index. In the file it is a single path or a list of paths.
type Index query.Index

// UnmarshalYAML reads either form.
func (ix *Index) UnmarshalYAML(unmarshal func(any) error) error {
	paths := make([]string, 1)
	if unmarshal(&paths[0]) != nil {
		if err := unmarshal(&paths); err != nil {
			return err
		}
	}
	for _, path := range paths {
		*ix = append(*ix, query.ParsePath(path))
	}
	return nil
}

// Stream declares a stream. Schema is the path of a .proto file, and ProtoPath lists the folders that are searched
// first for that file's imports.
type Stream struct {
	Name         string    `json:"name"`
	Schema       string    `json:"schema"`
	ProtoPath    []string  `json:"proto_path"`
	Message      string    `json:"message"`
	Key          string    `json:"key"`
	TTL          Duration  `json:"ttl"`
	Transform    Transform `json:"transform"`
	wire.Reading `json:",inline"`
}

// DaprApp is an application to which the hub serves Dapr's state API, on ports of its own.
type DaprApp struct {
	AppID string `json:"app_id"`
	// HTTP and GRPC are addresses. Either may be empty.
	HTTP string `json:"http"`
	GRPC string `json:"grpc"`
	// Token, if set, must be sent by the application as dapr-api-token.
	Token     string      `json:"token"`
	Namespace string      `json:"namespace"`
	Stores    []DaprStore `json:"stores"`
}

// DaprStore is a state store. In the file it may be just its name.
type DaprStore struct {
	Name string `json:"name"`
	// KeyPrefix has the same meaning as keyPrefix in Dapr.
	KeyPrefix string `json:"key_prefix"`
	// TTL is the time to live of keys that are saved without one.
	TTL Duration `json:"ttl"`

	// Type is the type of the Dapr component that the store was read from, if any. Existing then says where on Volume
	// to find the rows that Dapr itself wrote.
	Type     string `json:"-"`
	Volume   string `json:"-"`
	Existing string `json:"-"`
	// Version is the component's version, such as "v1".
	Version string `json:"-"`
}

// UnmarshalYAML reads either form.
func (s *DaprStore) UnmarshalYAML(unmarshal func(any) error) error {
	if unmarshal(&s.Name) == nil {
		return nil
	}
	type plain DaprStore
	return unmarshal((*plain)(s))
}

// Default returns the settings of a hub that has no configuration file.
func Default() *Config {
	return &Config{
		Listen:         "127.0.0.1:7400",
		Data:           "freshet-data",
		DefaultVolume:  Embedded,
		LogBudget:      Text[wire.Size]{10 << 30},
		LogKeep:        DurationOf(24 * time.Hour),
		Tombstones:     DurationOf(7 * 24 * time.Hour),
		QueryTimeout:   DurationOf(30 * time.Second),
		SpillLimit:     Text[wire.Size]{10 << 30},
		StorageTimeout: DurationOf(5 * time.Second),
		ClientTimeout:  DurationOf(30 * time.Second),
		Dir:            ".",
	}
}

// Path resolves a path from the configuration file against that file's folder.
func (c *Config) Path(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(c.Dir, path)
}

// Paths calls Path on each of several paths.
func (c *Config) Paths(paths []string) []string {
	resolved := make([]string, len(paths))
	for i, path := range paths {
		resolved[i] = c.Path(path)
	}
	return resolved
}

// Load reads and validates a configuration file.
func Load(path string) (*Config, error) {
	c := Default()
	c.File = path
	c.Dir = filepath.Dir(path)
	if err := ReadYAML(path, c.parse); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Config) parse(documents []ast.Node) error {
	if len(documents) == 0 {
		return nil
	}
	if len(documents) > 1 {
		return atLine(documents[1].GetToken().Position.Line, "a second document starts here; the file holds one")
	}
	root := documents[0]
	c.unexpanded = map[string]string{}
	for _, node := range ast.Filter(ast.StringType, root) {
		text := node.(*ast.StringNode)
		written := text.Value
		if err := expand(text); err != nil {
			return err
		}
		if text.Value != written {
			c.unexpanded[text.Value] = written
		}
	}
	if err := yaml.NodeToValue(root, c, yaml.Strict()); err != nil {
		return err
	}
	checks := &checker{config: c, root: root}
	checks.secrets()
	return checks.check()
}
