package expr

import "strings"

// kernel computes a call's result from its arguments, which it may overwrite. It keeps new strings in the scratch.
type kernel func(s *scratch, args []Value) Value

// strictness says which arguments a kernel is spared.
type strictness uint8

const (
	// strict makes the result null if an argument is null, and a failure if an argument is one.
	strict strictness = iota
	// takesNulls passes nulls on to the kernel.
	takesNulls
	// takesFailures passes every value on, unchecked.
	takesFailures
)

// function defines an operator or a function.
type function struct {
	// usage shows how a call is written.
	usage string
	// params has the kinds that each argument may have. The last few may be optional, and the last may be variadic.
	params   []kinds
	optional int
	variadic bool

	result     Kind
	strictness strictness
	kernel     kernel
	// prepare, if set, completes a step at compile time. It may check the arguments, or set the type or the kernel.
	prepare func(c *compiler, s *step) error
	// next, if set, returns the index of the argument to evaluate after argument i, so that those are skipped which
	// the kernel will not read.
	next func(args []Value, i int) int
	// batch, if set, computes a whole column at once where the columns of the arguments allow it.
	batch batchKernel
	// decides, if set, marks an associative operator with any number of operands. It removes from a selection the rows
	// whose result one operand decides.
	decides func(rows Bitmap, operand *Column)
}

func (f *function) param(i int) kinds { return f.params[min(i, len(f.params)-1)] }

// apply checks the arguments of a call, and runs its kernel.
func (s *step) apply(scratch *scratch, args []Value) (result Value) {
	s.applyInto(&result, scratch, args)
	return result
}

// applyInto is apply for a result that has its place already. Out may be one of the arguments.
func (s *step) applyInto(out *Value, scratch *scratch, args []Value) {
	if s.function.strictness == takesFailures || s.admits(out, args) {
		*out = s.kernel(scratch, args)
	}
	if out.kind == failure && out.n == 0 {
		out.n = s.number
	}
}

// admits reports whether the kernel is to get some arguments. If not, it sets out to the call's result.
func (s *step) admits(out *Value, args []Value) bool {
	f := s.function
	hasNull := false
	for i := range args {
		arg := &args[i]
		switch want := f.param(i); {
		case want.has(arg.kind):
		case arg.kind == Null:
			hasNull = true
		case arg.kind == failure:
			*out = *arg
			return false
		case !arg.becomeTime(want):
			*out = fail("argument %d is %s, but %s takes %s%s", i+1, arg.kind, s.title(), want, s.advice(want))
			return false
		}
	}
	if hasNull && f.strictness == strict {
		*out = Value{}
		return false
	}
	return true
}

// locate records in a new failure that it happened in this step.
func (s *step) locate(v Value) Value {
	if v.kind == failure && v.n == 0 {
		v.n = s.number
	}
	return v
}

// becomeTime replaces a String that spells a time of a wanted kind with that time, and reports whether it did. JSON
// without a schema has no other way to hold a time.
func (v *Value) becomeTime(want kinds) bool {
	if v.kind != String || want&instants == 0 {
		return false
	}
	read := asTime(*v, Date)
	if read.Failed() {
		read = parseDuration(v.text)
	}
	if !want.has(read.kind) {
		return false
	}
	*v = read
	return true
}

// asTime reads a String as a time that can be compared with one of a kind. It never drops a time of day.
func asTime(text Value, kind Kind) Value {
	if kind == Date && len(text.text) > len("2025-06-15") {
		kind = Timestamp
	}
	return parseAs(text.text, kind)
}

// name returns the name of a function, with which its usage starts.
func (f *function) name() string {
	name, _, _ := strings.Cut(f.usage, "(")
	return name
}

// scratch is the memory and the environment in which kernels run.
type scratch struct {
	// bytes holds the strings that were made for the current record. A slice of it stays valid when it grows.
	bytes []byte
	// searchWork is the work that regular expressions have done for the current record.
	searchWork int64
	// exhausted records that a kernel has failed for MaxScratchBytes or maxSearchWork.
	exhausted bool

	lookup func(key string) ([]byte, error)
	// lookupErr is the first error of lookup. It is no fault of the record, so no expression can ignore it.
	lookupErr error
}

// reset prepares for the next record or batch. It frees a large buffer that the last one has hardly used. Otherwise
// each of a query's many expressions could keep the memory that a different row has made it take.
func (s *scratch) reset() {
	if cap(s.bytes) > KeptBytes && len(s.bytes) < cap(s.bytes)/8 {
		s.bytes = nil
	}
	s.bytes = s.bytes[:0]
	s.searchWork = 0
	s.exhausted = false
	s.lookupErr = nil
}

// fits reports whether the string that starts at an offset of s.bytes may grow by more bytes.
func (s *scratch) fits(start, more int) bool {
	end := len(s.bytes) + more
	if end-start > MaxTextBytes {
		return false
	}
	if end > MaxScratchBytes {
		s.exhausted = true
		return false
	}
	return true
}

// abandon drops the string that starts at an offset because it does not fit, and returns the failure.
func (s *scratch) abandon(start int) Value {
	s.bytes = s.bytes[:start]
	return fail("the result is past a limit: a string may have %d MiB, and all that are made for a record %d MiB",
		MaxTextBytes>>20, MaxScratchBytes>>20)
}

// finish returns the string that starts at an offset of s.bytes.
func (s *scratch) finish(start int) Value {
	if !s.fits(start, 0) {
		return s.abandon(start)
	}
	return StringValue(s.bytes[start:len(s.bytes):len(s.bytes)])
}

// write extends the string that starts at an offset, and reports whether the text fitted.
func (s *scratch) write(start int, text []byte) bool {
	if !s.fits(start, len(text)) {
		return false
	}
	s.bytes = append(s.bytes, text...)
	return true
}
