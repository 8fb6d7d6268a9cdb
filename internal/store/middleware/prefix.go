package middleware

import (
	"context"
	"strings"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/storage"
)

// prefixItself is the stored form of the key that equals the prefix. No key has a control character, so no other
// key is stored so, and it sorts before all others, as that key does.
const prefixItself = "\x01"

// StripPrefix returns a driver whose database holds the keys without a prefix, which is the setting strip_prefix.
// Every key that the driver is given must be the prefix or lie under it.
func StripPrefix(driver storage.Driver, prefix string) storage.Driver {
	if prefix == "" {
		return driver
	}
	return prefixDriver{Driver: driver, prefix: prefix}
}

type prefixDriver struct {
	storage.Driver
	prefix string
}

func (d prefixDriver) strip(key string) string {
	if key == d.prefix {
		return prefixItself
	}
	return key[len(d.prefix)+1:]
}

func (d prefixDriver) restore(stored string) string {
	if stored == prefixItself {
		return d.prefix
	}
	return d.prefix + "/" + stored
}

func (d prefixDriver) stripAll(keys []string) []string {
	stored := make([]string, len(keys))
	for i, key := range keys {
		stored[i] = d.strip(key)
	}
	return stored
}

// bound converts a bound of a range of keys to the stored form. It returns false if all keys lie below the bound.
func (d prefixDriver) bound(text string) (string, bool) {
	switch under := d.prefix + "/"; {
	case text <= d.prefix:
		return prefixItself, true
	case text <= under:
		return " ", true
	case strings.HasPrefix(text, under):
		return text[len(under):], true
	}
	return "", false
}

func (d prefixDriver) Apply(ctx context.Context, batch storage.Batch) error {
	changes := make([]change.Change, len(batch.Changes))
	pointers := make([]*change.Change, len(batch.Changes))
	for i, c := range batch.Changes {
		changes[i] = *c
		changes[i].Key = d.strip(c.Key)
		pointers[i] = &changes[i]
	}
	batch.Changes = pointers
	batch.Drop = d.stripAll(batch.Drop)
	return d.Driver.Apply(ctx, batch)
}

func (d prefixDriver) Get(ctx context.Context, keys []string) ([]change.Change, storage.Marks, error) {
	rows, marks, err := d.Driver.Get(ctx, d.stripAll(keys))
	for i := range rows {
		if rows[i].Key != "" {
			rows[i].Key = keys[i]
		}
	}
	return rows, marks, err
}

func (d prefixDriver) Scan(
	ctx context.Context, plan storage.Plan, yield func(*change.Change) bool,
) (storage.Report, error) {
	from, some := d.bound(plan.From)
	plan.From = from
	if plan.To != "" {
		plan.To, _ = d.bound(plan.To)
	}
	if !some || plan.To != "" && plan.From >= plan.To {
		marks, err := d.Marks(ctx)
		return storage.Report{Marks: marks}, err
	}
	// A page token may name a row of another storage. The scan then starts at the beginning, and the hub skips
	// the rows up to the token.
	if plan.Resume != nil {
		if resume := *plan.Resume; d.holds(resume.Key) {
			plan.Resume = &query.Resume{IndexKey: resume.IndexKey, Key: d.strip(resume.Key)}
		} else {
			plan.Resume = nil
		}
	}
	plan.Goal = d.pushdown(plan.Goal)
	var restored change.Change
	report, err := d.Driver.Scan(ctx, plan, func(row *change.Change) bool {
		restored = *row
		restored.Key = d.restore(row.Key)
		return yield(&restored)
	})
	for i, stored := range report.Splits {
		report.Splits[i] = d.restore(stored)
	}
	return report, err
}

func (d prefixDriver) holds(key string) bool {
	return key == d.prefix || strings.HasPrefix(key, d.prefix+"/")
}

// pushdown converts the keys of a pushdown to the stored form. It returns nil if that cannot be done.
func (d prefixDriver) pushdown(goal *storage.Goal) *storage.Goal {
	if goal == nil {
		return nil
	}
	next := *goal
	var under bool
	next.Keys.Prefix, under = strings.CutPrefix(goal.Keys.Prefix, d.prefix+"/")
	if !under {
		return nil
	}
	switch key := goal.Order.AfterKey; {
	case d.holds(key):
		next.Order.AfterKey = d.strip(key)
	case key != "":
		return nil
	}
	return &next
}
