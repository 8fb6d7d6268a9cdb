package hub

// This file prepares the filter of a query or a watch for the partitions, which know neither schemas nor callers.

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// errSecretsNeedAdmin is the same for every name, so it does not show which secrets exist.
var errSecretsNeedAdmin = errors.New("hmac() needs the admin right on **, because it could undo pseudonyms")

// secretsFor returns the secrets that the caller's expressions may use.
func (h *Hub) secretsFor(c *auth.Caller) query.Secrets {
	if isHubAdmin(c) {
		return h.partitions.Secrets
	}
	return func(string) ([]byte, error) { return nil, errSecretsNeedAdmin }
}

// bindFilter checks the expressions in q's filter, and computes their constants.
func bindFilter(q *query.Query, env query.Environment) (err error) {
	q.Filter, err = query.Bind(q.Filter, env)
	if errors.Is(err, errSecretsNeedAdmin) {
		return wire.AsProblem(err, wire.Forbidden)
	}
	return Invalid(err)
}

// takeQueryTime returns the value of now() in a query, and the text with which its next page token must start. All
// pages use the time of the first, so a query that has expressions carries that time in its tokens. The function
// removes it from q's token.
func (h *Hub) takeQueryTime(q *query.Query) (now time.Time, tokenPrefix string, err error) {
	if query.IsPlain(q.Filter) && !q.Computes() {
		return now, "", nil
	}
	now = h.Now()
	if q.Token != "" {
		written, rest, _ := strings.Cut(q.Token, ".")
		nanos, err := strconv.ParseInt(written, 36, 64)
		if err != nil || rest == "" {
			return now, "", Invalid(query.ErrToken)
		}
		now = time.Unix(0, nanos)
		q.Token = rest
	}
	return now, strconv.FormatInt(now.UnixNano(), 36) + ".", nil
}
