package layout

import (
	"fmt"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/internal/config"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// ID identifies the data of one storage in one database. A storage that moves to another volume has two IDs
// until the move is over. The stored form is "VOLUME/NAME".
type ID struct {
	Volume string
	Name   string
}

func (id ID) String() string { return id.Volume + "/" + id.Name }

// MarshalText returns the stored form.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText reads the stored form.
func (id *ID) UnmarshalText(text []byte) error {
	slash := strings.LastIndexByte(string(text), '/')
	if slash < 0 {
		return fmt.Errorf("%q does not name a volume and a storage", text)
	}
	*id = ID{Volume: string(text[:slash]), Name: string(text[slash+1:])}
	return nil
}

// Site says where a storage's data is, and in what form.
type Site struct {
	Name        string        `json:"name"`
	Volume      string        `json:"volume"`
	StripPrefix string        `json:"strip_prefix,omitzero"`
	Indexes     []query.Index `json:"indexes,omitempty"`
	History     wire.Duration `json:"history,omitzero"`
}

// ID returns the identity of the site's data.
func (s Site) ID() ID { return ID{Volume: s.Volume, Name: s.Name} }

// String names the storage in a message.
func (s Site) String() string { return fmt.Sprintf("storage %q", s.Name) }

// Keeps reports whether the storage keeps anything, which one on the volume "none" does not.
func (s Site) Keeps() bool { return s.Volume != config.None }

// Persistent reports whether the storage's data survives a restart of the hub.
func (s Site) Persistent() bool { return s.Keeps() && s.Volume != config.Memory }

// External reports whether the data is outside the hub's data folder, where another hub could reach it.
func (s Site) External() bool { return s.Persistent() && s.Volume != config.Embedded }

// Equal reports whether two sites are the same in every field.
func (s Site) Equal(other Site) bool {
	return s.ID() == other.ID() && s.StripPrefix == other.StripPrefix && s.History == other.History &&
		slices.EqualFunc(s.Indexes, other.Indexes, query.Index.Equal)
}
