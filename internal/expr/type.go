package expr

import "strings"

// Kind is the kind of a value, or of the values that an expression can have.
type Kind uint8

// The kinds. An enum is a String that holds the name, and a bytes field is a String that holds base64.
// Views store these numbers.
const (
	// Null is the kind of the value null. As a type it means that no other value is possible.
	Null Kind = iota
	Bool
	// Int is a signed integer of 64 bits.
	Int
	// Decimal is an exact number. It also holds the integers that Int cannot, and so is the kind of a uint64 field.
	Decimal
	Double
	String
	Date
	Timestamp
	Duration
	List
	Object
	// Any is a type only. It means that the kind differs from record to record, as in JSON without a schema.
	Any
	// failure is the kind of the value of an expression that has failed.
	failure
)

var kindNames = [...]string{
	"null", "a boolean", "an integer", "a decimal", "a double", "a string", "a date", "a timestamp", "a duration",
	"a list", "an object", "any value", "a failure",
}

// String names the kind with its article, for a message.
func (k Kind) String() string { return kindNames[k] }

// kinds is a set of kinds.
type kinds uint16

const (
	booleans kinds = 1 << Bool
	integers kinds = 1 << Int
	exacts   kinds = 1<<Int | 1<<Decimal
	numbers  kinds = exacts | 1<<Double
	texts    kinds = 1 << String
	instants kinds = 1<<Date | 1<<Timestamp
	times    kinds = instants | 1<<Duration
	scalars  kinds = booleans | numbers | texts | times
	anything kinds = scalars | 1<<List | 1<<Object
)

func (s kinds) has(k Kind) bool { return s&(1<<k) != 0 }

func (s kinds) String() string {
	var names []string
	if s&numbers == numbers {
		names = append(names, "a number")
		s &^= numbers
	}
	for k := range Any {
		if s.has(k) {
			names = append(names, k.String())
		}
	}
	return strings.Join(names, " or ")
}

// Type is what is known of a value before any record is read. A value of any type may be null.
type Type struct {
	Kind Kind
	// Element is the kind of the elements of a List.
	Element Kind
	// Origin is the caller's own description of a field, and must be comparable. A result has the Origin of a field if
	// it can only be that field's value or null, as in coalesce(a, null). The caller thus recovers what Kind omits,
	// such as the enum, the message or the width of an integer.
	Origin any
	// Respell, if set, converts a literal that is compared with the field, or with an element of the List, to the way
	// in which the field is stored. Both are JSON. It lets users write dates and enum names as they would in a file.
	Respell func(literal string) (string, error)
}

// Fields describes the records that an expression reads.
type Fields interface {
	// Resolve returns the stored spelling of a path and the type of its values. Its error is a whole sentence, such
	// as `field "emial" is not in the schema; did you mean "email"?`.
	Resolve(path []string) ([]string, Type, error)
}

// common returns the kind to which values of two kinds are converted when either may be the result. It returns false
// if there is none.
func common(a, b Kind) (Kind, bool) {
	switch {
	case a == b || b == Null:
		return a, true
	case a == Null:
		return b, true
	case a == Any || b == Any:
		return Any, true
	case numbers.has(a) && numbers.has(b), instants.has(a) && instants.has(b):
		return max(a, b), true
	}
	return Null, false
}
