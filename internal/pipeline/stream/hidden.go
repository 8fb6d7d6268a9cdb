package stream

import (
	"fmt"
	"slices"

	"github.com/freshet-hub/freshet/internal/record/schema"
)

// checkMerge refuses to merge two fields of the input if the transform overwrites one and keeps the other. A merge does
// not run the steps on the stored records, so it would leave clear values in a masked field.
func (s *Stream) checkMerge(a, b string) error {
	if !s.Hides() || s.Program.Keeps(a) == s.Program.Keeps(b) {
		return nil
	}
	kept, changed := a, b
	if s.Program.Keeps(b) {
		kept, changed = b, a
	}
	if s.Output.Plan.PresentPath(changed) == "" {
		return nil
	}
	return fmt.Errorf("the transform overwrites %q but not %q, whose stored values a merge would leave as they are. "+
		"To delete those, run: freshet stream drop-field %s %[2]s. "+
		"To keep the field, give it the same step in the transform, and load its records again", changed, kept, s.Name)
}

// maxLeafPaths bounds leafPaths for a schema in which many paths lead to the same messages.
const maxLeafPaths = 10_000

// leafPaths returns the paths of the fields that are not messages. A map counts as such a field, and so does a message
// that is one of those around it.
func leafPaths(plan *schema.Plan, prefix string, enclosing []*schema.Plan) (paths []string) {
	enclosing = append(enclosing, plan)
	for _, f := range plan.Fields {
		if f.Plan == nil || f.MapKey != nil || slices.Contains(enclosing, f.Plan) || len(paths) > maxLeafPaths {
			paths = append(paths, prefix+f.Name)
		} else {
			paths = append(paths, leafPaths(f.Plan, prefix+f.Name+".", enclosing)...)
		}
	}
	return paths
}
