package layout

import (
	"maps"
	"slices"

	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// Config declares one storage.
type Config struct {
	Name         string `json:"name"`
	wire.Storage `json:",inline"`
}

// Equal reports whether two declarations are the same.
func (c Config) Equal(other Config) bool {
	sameIndex := func(a, b wire.Index) bool { return query.Index(a).Equal(query.Index(b)) }
	return c.Name == other.Name && c.Volume == other.Volume && c.StripPrefix == other.StripPrefix &&
		c.History == other.History && sameText(c.Keys, other.Keys) &&
		slices.EqualFunc(c.Indexes, other.Indexes, sameIndex)
}

// Configs lists declarations in order of precedence.
type Configs []Config

// Has reports whether a storage of that name is in the list.
func (list Configs) Has(name string) bool { return list.index(name) >= 0 }

func (list Configs) index(name string) int {
	return slices.IndexFunc(list, func(c Config) bool { return c.Name == name })
}

// Overrides is what operators asked for at run time. Together with the hub's file it makes the configuration. A
// copy shares its lists with the original, and no method changes a list in place.
type Overrides struct {
	// Added has the storages that are not in the file, the oldest first.
	Added Configs `json:"added,omitempty"`
	// Promoted has the names of the promoted storages, the latest first.
	Promoted []string `json:"promoted,omitempty"`
	// Recovered names those of Added that an earlier hub added, and that this hub found on their volume.
	Recovered []string `json:"recovered,omitempty"`
}

// Define adds a storage, or replaces the added one of the same name.
func (o *Overrides) Define(c Config) {
	i := o.Added.index(c.Name)
	if i < 0 {
		o.Added = append(slices.Clip(o.Added), c)
		return
	}
	o.Added = slices.Clone(o.Added)
	o.Added[i] = c
}

// Recover adds a storage that an earlier hub had added.
func (o *Overrides) Recover(c Config) {
	o.Define(c)
	o.Recovered = with(o.Recovered, c.Name)
}

// Promote puts a storage before all others.
func (o *Overrides) Promote(name string) {
	o.Promoted = slices.Concat([]string{name}, withoutName(o.Promoted, name))
}

// Remove takes away an added storage.
func (o *Overrides) Remove(name string) {
	o.undefine(name)
	o.Promoted = withoutName(o.Promoted, name)
}

func (o *Overrides) undefine(name string) {
	o.Added = without(o.Added, func(c Config) bool { return c.Name == name })
	o.Recovered = withoutName(o.Recovered, name)
}

func withoutName(names []string, name string) []string {
	return without(names, func(other string) bool { return other == name })
}

// Wanted returns the configured storages in order of precedence: the promoted ones, the rest of the file's, the
// rest of the added ones, and the default storage. That is the last of file, and its Keys are ignored.
func (o Overrides) Wanted(file Configs) Assignments {
	last := len(file) - 1
	configs := slices.Concat(file[:last], o.Added, file[last:])
	for _, name := range slices.Backward(o.Promoted) {
		i := configs.index(name)
		promoted := configs[i]
		copy(configs[1:], configs[:i])
		configs[0] = promoted
	}
	wanted := make(Assignments, len(configs))
	declared := make([]keyexpr.Expr, len(configs))
	for i, c := range configs {
		wanted[i].Site = Site{Name: c.Name, Volume: c.Volume, StripPrefix: c.StripPrefix, History: c.History}
		wanted[i].Scope = Scope{Keys: c.Keys}
		for _, index := range c.Indexes {
			wanted[i].Indexes = append(wanted[i].Indexes, query.Index(index))
		}
		declared[i] = c.Keys
	}
	last = len(wanted) - 1
	wanted[last].Scope = Scope{Rest: true}.Without(declared[:last]...)
	return wanted
}

// Reconcile returns what is left of the overrides beside a file that may have changed. The file takes over an
// added storage by naming it, and removes one by no longer declaring its volume; those are returned as removed.
// A promotion ends with its storage, or once the order would give the same homes without it.
func (o Overrides) Reconcile(file Configs, hasVolume VolumeTest) (left Overrides, removed Configs) {
	for _, c := range o.Added {
		switch {
		case file.Has(c.Name):
			o.undefine(c.Name)
		case (Site{Volume: c.Volume}).Keeps() && !hasVolume(c.Volume):
			o.undefine(c.Name)
			removed = append(removed, c)
		}
	}
	o.Promoted = without(o.Promoted, func(name string) bool { return !o.Added.Has(name) && !file.Has(name) })
	for _, name := range slices.Backward(o.Promoted) {
		demoted := o
		demoted.Promoted = withoutName(o.Promoted, name)
		if maps.EqualFunc(o.Wanted(file).Regions(), demoted.Wanted(file).Regions(), Scope.Equal) {
			o = demoted
		}
	}
	return o, removed
}
