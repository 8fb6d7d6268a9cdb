package hubtest

import (
	"github.com/go-json-experiment/json"

	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/wire"
)

// AddView defines a view from its JSON, and waits until it is live.
func (h *Hub) AddView(name, definition string) {
	h.t.Helper()
	var view wire.View
	testkit.Must(h.t, json.Unmarshal([]byte(definition), &view))
	_, err := h.DefineView(h.t.Context(), name, view)
	testkit.Must(h.t, err)
	h.AwaitView(name, wire.Live)
}

// AwaitView waits until a view is in a state.
func (h *Hub) AwaitView(name string, state wire.State) (found wire.ViewInfo) {
	h.t.Helper()
	testkit.Eventually(h.t, "view "+name+" is "+string(state), func() bool {
		var err error
		found, err = h.View(h.t.Context(), name)
		return err == nil && found.State == state
	})
	return found
}
