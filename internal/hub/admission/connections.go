package admission

import (
	"container/list"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/freshet-hub/freshet/wire"
)

const (
	maxConnections = 10_000
	// spareConnections is how many connections are accepted beyond the limit. Half of them may carry urgent requests.
	spareConnections = 256
	// maxIdleBytes limits the total size of the unfinished headers that idle connections have sent.
	maxIdleBytes = 16 << 20
	// maxHeaderBytes is the most that one connection counts towards maxIdleBytes, since a server buffers no more.
	maxHeaderBytes = 68 << 10
)

// Connections limits the connections of all of a hub's listeners together.
//
// A connection is busy while it carries an authenticated request, and idle otherwise. The limit applies to busy
// connections. A new connection is always accepted, if need be by closing the one that has been idle longest. So
// clients without a token cannot lock others out, and clients with one cannot lock out an urgent request, such as
// the request that revokes their token.
type Connections struct {
	limit  int
	logger *slog.Logger
	// headers is the memory for unusually large URLs and headers.
	headers *Budget

	mu   sync.Mutex
	busy int
	// idle is a list of *Conn, which begins with the one that has been idle longest.
	idle list.List
	// idleBytes is the sum of the idleBytes of those connections.
	idleBytes   int
	lastWarning time.Time
}

// ConnectionLimit returns how many connections the process can serve and still have descriptors for its own files.
func ConnectionLimit() int { return int(min(maxConnections, openFileLimit()/2)) }

// NewConnections returns a Connections that allows limit busy connections.
func NewConnections(limit int, logger *slog.Logger) *Connections {
	return &Connections{limit: limit, logger: logger, headers: NewBudget("long URLs and headers", 32<<20)}
}

// Listen wraps a listener, so that its connections count towards the limit.
func (cs *Connections) Listen(l net.Listener) net.Listener { return listener{l, cs} }

type listener struct {
	net.Listener
	all *Connections
}

func (l listener) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &Conn{Conn: accepted, all: l.all, closed: make(chan struct{})}
	l.all.mu.Lock()
	c.idleEntry = l.all.idle.PushBack(c)
	l.all.unlockAndShed()
	return c, nil
}

// unlockAndShed releases cs.mu, and closes the oldest idle connections until the rest are within the limits.
func (cs *Connections) unlockAndShed() {
	var shed []*Conn
	for cs.busy+cs.idle.Len() > cs.limit+spareConnections || cs.idleBytes > maxIdleBytes {
		oldest := cs.idle.Front().Value.(*Conn)
		oldest.leaveIdle()
		shed = append(shed, oldest)
	}
	if shed != nil {
		cs.warn("too many connections are idle or have sent no token; closing the oldest")
	}
	cs.mu.Unlock()
	for _, c := range shed {
		c.Close()
	}
}

// warn logs a warning, at most once a minute. The caller holds cs.mu.
func (cs *Connections) warn(message string) {
	if time.Since(cs.lastWarning) > time.Minute {
		cs.lastWarning = time.Now()
		cs.logger.Warn(message, "busy", cs.busy, "idle", cs.idle.Len(), "limit", cs.limit)
	}
}

// Conn is a connection that counts towards the limit of a Connections. It is idle, busy or closed.
type Conn struct {
	net.Conn
	all    *Connections
	closed chan struct{}
	once   sync.Once
	busy   atomic.Bool
	// idleEntry is the connection's element of all.idle. It is nil unless the connection is idle.
	idleEntry *list.Element
	// idleBytes counts the bytes that have arrived since the connection became idle.
	idleBytes int
}

// localAddr lets a handler find the connection of its request. Both net/http and gRPC hand the local address to
// handlers unchanged, even through TLS.
type localAddr struct {
	net.Addr
	conn *Conn
}

// LocalAddr returns the local address, in a form from which ConnAt can recover the connection.
func (c *Conn) LocalAddr() net.Addr { return localAddr{c.Conn.LocalAddr(), c} }

// ConnAt returns the connection with the given local address. It must come from a listener of Connections.Listen.
func ConnAt(local net.Addr) *Conn { return local.(localAddr).conn }

// Reset ends the connection so that the client's reads fail, and do not see the end of the data. The connection must
// still be closed.
func (c *Conn) Reset() {
	if tcp, ok := c.Conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // This fails only if the connection is already closed.
	}
	_ = c.Conn.Close()
}

func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 && !c.busy.Load() {
		c.all.mu.Lock()
		if c.idleEntry != nil {
			counted := min(n, maxHeaderBytes-c.idleBytes)
			c.idleBytes += counted
			c.all.idleBytes += counted
		}
		c.all.unlockAndShed()
	}
	return n, err
}

func (c *Conn) leaveIdle() {
	if c.idleEntry != nil {
		c.all.idle.Remove(c.idleEntry)
		c.all.idleBytes -= c.idleBytes
		c.idleEntry = nil
		c.idleBytes = 0
	}
}

// Begin makes the connection busy until End or Close. It fails with wire.Overloaded if too many are busy. An urgent
// request may use some of the spare connections.
func (c *Conn) Begin(urgent bool) error {
	if c.busy.Load() {
		return nil
	}
	cs := c.all
	limit := cs.limit
	if urgent {
		limit += spareConnections / 2
	}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.busy >= limit {
		cs.warn("all connections are busy; refusing requests, except for health, status and tokens")
	}
	if cs.busy >= limit || c.idleEntry == nil {
		return wire.Errorf(wire.Overloaded, "the hub is at its limit of %d connections; try again shortly", cs.limit)
	}
	c.leaveIdle()
	c.busy.Store(true)
	cs.busy++
	return nil
}

// LeaseHeaders returns an empty lease for the URL and the headers of the connection's request.
func (c *Conn) LeaseHeaders() *Lease { return c.all.headers.Lease(nil) }

// End makes a busy connection idle.
func (c *Conn) End() {
	c.all.mu.Lock()
	defer c.all.mu.Unlock()
	if c.busy.Swap(false) {
		c.all.busy--
		c.idleEntry = c.all.idle.PushBack(c)
	}
}

// Close closes the connection, which then no longer counts towards the limit.
func (c *Conn) Close() error {
	c.once.Do(func() {
		c.all.mu.Lock()
		defer c.all.mu.Unlock()
		c.leaveIdle()
		if c.busy.Swap(false) {
			c.all.busy--
		}
		close(c.closed)
	})
	return c.Conn.Close()
}

// Closed returns a channel that is closed with the connection.
func (c *Conn) Closed() <-chan struct{} { return c.closed }
