// Package auth says who a caller is and what they may do.
package auth

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"slices"

	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

// Right is something that a caller may do with keys.
type Right int

// The rights. Admin includes the other two. Any is whichever the caller has.
const (
	Read Right = iota
	Write
	Admin
	Any
)

func (r Right) String() string {
	return [...]string{"the read right", "the write right", "the admin right", "any right"}[r]
}

// Caller is an identity that every call into the hub carries.
type Caller struct {
	// Name is that of the token, and empty on a hub that has none.
	Name   string
	Rights wire.Rights

	granted [Any + 1][]keyexpr.Expr
	valid   context.Context
	revoke  context.CancelCauseFunc
}

// Root returns the rights of an admin of every key.
func Root() wire.Rights { return wire.Rights{Admin: []keyexpr.Expr{keyexpr.MustParse("**")}} }

// NewCaller returns a caller with these rights. Admin on "**" is admin of the
// hub, and so covers keys with verbatim chunks too.
func NewCaller(name string, rights wire.Rights) *Caller {
	admin := rights.Admin
	if slices.ContainsFunc(admin, func(e keyexpr.Expr) bool { return e.String() == "**" }) {
		admin = []keyexpr.Expr{keyexpr.Everything()}
	}
	c := &Caller{Name: name, Rights: rights}
	c.granted = [...][]keyexpr.Expr{
		Read: slices.Concat(admin, rights.Read), Write: slices.Concat(admin, rights.Write),
		Admin: admin, Any: slices.Concat(admin, rights.Read, rights.Write),
	}
	c.valid, c.revoke = context.WithCancelCause(context.Background())
	return c
}

// May reports whether the caller has a right on a key.
func (c *Caller) May(right Right, key string) bool {
	for i := range c.granted[right] {
		if c.granted[right][i].Matches(key) {
			return true
		}
	}
	return false
}

// MayAll reports whether one of the caller's grants covers all of keys.
func (c *Caller) MayAll(right Right, keys keyexpr.Expr) bool {
	return slices.ContainsFunc(c.granted[right], func(e keyexpr.Expr) bool { return e.Includes(keys) })
}

// MaySome reports whether the caller has a right on any of keys.
func (c *Caller) MaySome(right Right, keys keyexpr.Expr) bool {
	return slices.ContainsFunc(c.granted[right], keys.Intersects)
}

// Readable returns the expressions that the caller may read. They must not be changed.
func (c *Caller) Readable() []keyexpr.Expr { return c.granted[Read] }

// Lacks returns the refusal for a right that the caller does not have on keys.
func (c *Caller) Lacks(right Right, keys string) *wire.Problem {
	return wire.Errorf(wire.Forbidden, "token %q lacks %s on %s", c.Name, right, keys)
}

// Revoke ends the caller's requests, and makes Revoked return why.
func (c *Caller) Revoke(why error) { c.revoke(why) }

// Revoked returns why the caller was revoked, or nil.
func (c *Caller) Revoked() error { return context.Cause(c.valid) }

// Bind returns a context that also ends when the caller is revoked.
func (c *Caller) Bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(c.valid, func() { cancel(c.Revoked()) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// NewSecret returns the secret of a new token.
func NewSecret() string { return "freshet_" + rand.Text() }

// Hash returns what is stored of a secret. Secrets are random and long, so a
// fast hash is enough.
func Hash(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}
