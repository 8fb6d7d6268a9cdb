package rawjson

// Picker finds the values at many paths in one pass over a document. If an object has the same name twice, the last
// member wins. The zero Picker has no paths.
type Picker struct {
	root step
	// values holds what Pick found, indexed by slot. An element is nil if its path is missing.
	values [][]byte
}

// step is a node in the trie of a Picker's paths.
type step struct {
	name   string
	slot   int
	index  int  // in the parent's next
	wanted bool // a path ends here
	next   []*step
	byName map[string]*step
}

// find returns the child with the given name, or nil. It searches a few children in order, and many by map. Paths are
// often added in the order of the members, so among many it first tries the child at the index likely.
func (s *step) find(name []byte, likely int) *step {
	if len(s.next) > 8 {
		if likely < len(s.next) && s.next[likely].name == string(name) {
			return s.next[likely]
		}
		return s.byName[string(name)]
	}
	for _, next := range s.next {
		if next.name == string(name) {
			return next
		}
	}
	return nil
}

// Add registers a path, and returns its slot.
func (p *Picker) Add(path []string) int {
	at := &p.root
	for _, name := range path {
		next := at.byName[name]
		if next == nil {
			next = &step{name: name, slot: len(p.values), index: len(at.next)}
			if at.byName == nil {
				at.byName = map[string]*step{}
			}
			at.next = append(at.next, next)
			at.byName[name] = next
			p.values = append(p.values, nil)
		}
		at = next
	}
	at.wanted = true
	return at.slot
}

// Pick finds the values of all paths in a valid JSON document. A nil document stands for a value that is not JSON.
func (p *Picker) Pick(document []byte) {
	if len(p.values) > 0 {
		clear(p.values)
		p.descend(&p.root, Trim(document))
	}
}

func (p *Picker) descend(at *step, object []byte) {
	likely := 0
	for name, value := range Members(object) {
		if next := at.find(name, likely); next != nil {
			p.values[next.slot] = value
			likely = next.index + 1
		}
	}
	for _, next := range at.next {
		if len(next.next) > 0 {
			p.descend(next, p.values[next.slot])
		}
	}
}

// Value returns what Pick found for a slot, or nil if the path is missing.
func (p *Picker) Value(slot int) []byte { return p.values[slot] }

// AppendPicked appends a JSON object with the values that Pick found, nested as they were in the document.
func (p *Picker) AppendPicked(dst []byte) []byte { return p.appendObject(dst, &p.root) }

func (p *Picker) appendObject(dst []byte, at *step) []byte {
	dst = append(dst, '{')
	for _, next := range at.next {
		value := p.values[next.slot]
		if value == nil {
			continue
		}
		memberStart := len(dst)
		dst = AppendName(dst, next.name)
		if next.wanted {
			dst = append(dst, value...)
			continue
		}
		objectStart := len(dst)
		dst = p.appendObject(dst, next)
		if len(dst) == objectStart+len("{}") {
			// None of the selected paths below this member exists, so the member is left out.
			dst = dst[:memberStart]
		}
	}
	return append(dst, '}')
}
