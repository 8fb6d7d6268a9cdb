package infer

// A new column may be a hidden field under another name, or hold a copy of it. That is ruled out only by a record that
// has a value in each of the two, and whose new value does not contain the hidden one.

import (
	"bytes"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

const (
	// minContained is the length from which a hidden value counts as copied if it is only a part of some text. A
	// shorter one, such as 1 or false, is there by chance.
	minContained = 6
	// maxCompared bounds the scalars of a hidden list that are looked for, so that two long lists take linear time.
	maxCompared = 16
)

// fieldPair is a new field and a watched one.
type fieldPair struct{ added, watched *fieldStats }

// hiddenWatch is the state of WatchHidden.
type hiddenWatch struct {
	paths  []string
	fields []*fieldStats
	// counted has the number of each field's values before the present record.
	counted map[*fieldStats]int
	// distinct has the pairs for which a rename is ruled out.
	distinct map[fieldPair]bool
}

// WatchHidden names, before any file is read, the fields of the prior plan that PossiblyExposed is about.
func (in *Inference) WatchHidden(paths []string) {
	in.hidden = hiddenWatch{counted: map[*fieldStats]int{}, distinct: map[fieldPair]bool{}}
	for _, path := range paths {
		s := in.root
		for name := range strings.SplitSeq(path, ".") {
			if s.element != nil {
				s = s.element
			}
			if s.freeForm {
				break
			}
			s = s.members[s.prior.Plan.Field(name).Index()]
		}
		in.hidden.paths = append(in.hidden.paths, path)
		in.hidden.fields = append(in.hidden.fields, s)
	}
}

// PossiblyExposed returns the path of a watched field that some new column may expose, or "". A new column with
// no values is suspect only if the watched field has none either.
func (in *Inference) PossiblyExposed() string {
	for _, added := range in.root.newFields(nil) {
		for i, field := range in.hidden.fields {
			suspect := added.values() > 0 || field.values() == 0
			if suspect && !in.hidden.distinct[fieldPair{added, field}] {
				return in.hidden.paths[i]
			}
		}
	}
	return ""
}

// endRecord is called after a record has been observed, while its text is still valid.
func (w *hiddenWatch) endRecord(root *fieldStats) {
	if len(w.fields) == 0 {
		return
	}
	added := w.filled(root.newFields(nil))
	for _, watched := range w.filled(w.fields) {
		for _, s := range added {
			pair := fieldPair{s, watched}
			if !w.distinct[pair] && !hasCopy(s.lastText, watched.lastText) {
				w.distinct[pair] = true
			}
		}
	}
}

// hasCopy reports whether a value has a hidden one, or a scalar of it, at any depth and in any case of the letters.
func hasCopy(value, hidden []byte) bool {
	texts := scalarsOf(bytes.ToLower(value))
	secrets := scalarsOf(bytes.ToLower(hidden))
	for _, secret := range secrets[:min(len(secrets), maxCompared)] {
		isCopy := func(text []byte) bool {
			return bytes.Equal(text, secret) || len(secret) >= minContained && bytes.Contains(text, secret)
		}
		if slices.ContainsFunc(texts, isCopy) {
			return true
		}
	}
	return false
}

// scalarsOf returns the texts of the scalars in a JSON object or array. Any other text is one scalar.
func scalarsOf(text []byte) [][]byte {
	if kind := rawjson.KindOf(text); kind != rawjson.Object && kind != rawjson.Array || !rawjson.Valid(text) {
		return [][]byte{text}
	}
	return appendScalars(nil, text)
}

func appendScalars(scalars [][]byte, value []byte) [][]byte {
	switch rawjson.KindOf(value) {
	case rawjson.Null:
	case rawjson.Object:
		for _, member := range rawjson.Members(value) {
			scalars = appendScalars(scalars, member)
		}
	case rawjson.Array:
		for element := range rawjson.Elements(value) {
			scalars = appendScalars(scalars, element)
		}
	case rawjson.String:
		if text := bytes.TrimSpace(rawjson.Unquote(value)); len(text) > 0 {
			scalars = append(scalars, text)
		}
	default:
		scalars = append(scalars, value)
	}
	return scalars
}

// filled returns those of some fields that have got a value since it was last asked about them.
func (w *hiddenWatch) filled(fields []*fieldStats) (filled []*fieldStats) {
	for _, s := range fields {
		if s.values() > w.counted[s] {
			w.counted[s] = s.values()
			filled = append(filled, s)
		}
	}
	return filled
}

func (s *fieldStats) values() int { return s.scalars + s.objects + s.arrays }

// newFields appends the members of the prior plan's messages under s that are not in that plan.
func (s *fieldStats) newFields(found []*fieldStats) []*fieldStats {
	if s.element != nil {
		return s.element.newFields(found)
	}
	for _, member := range s.members {
		if member.prior == nil {
			found = append(found, member)
		} else {
			found = member.newFields(found)
		}
	}
	return found
}
