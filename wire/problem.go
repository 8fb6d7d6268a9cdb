// Package wire holds what the hub and its clients say to each other: the bodies
// of the HTTP API, its events and its error codes.
package wire

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
)

// Code names a kind of error. Codes are stable; the words that come with them are not.
type Code string

// The codes. Status gives the HTTP status of each.
const (
	// Invalid: the request is malformed, or names something that cannot be.
	Invalid Code = "invalid"
	// LimitExceeded: a key, a filter, a page or a nesting is past its limit.
	LimitExceeded Code = "limit_exceeded"
	// TooLarge: a value, a commit or a body is past its limit.
	TooLarge Code = "too_large"
	// Unauthenticated: the hub wants a token, and got none or a bad one.
	Unauthenticated Code = "unauthenticated"
	// Forbidden: the token lacks the right, or the request came from another origin.
	Forbidden Code = "forbidden"
	// NotFound: no such key, stream, storage, token or route.
	NotFound Code = "not_found"
	// MethodNotAllowed: the route does not take this method.
	MethodNotAllowed Code = "method_not_allowed"
	// SlowClient: the request's body stopped coming.
	SlowClient Code = "slow_client"
	// Conflict: the request does not fit what exists, such as a schema that would misread stored data.
	Conflict Code = "conflict"
	// PositionGone: the position was trimmed from the log, or belongs to another log.
	PositionGone Code = "position_gone"
	// ConditionFailed: a key was not at the version that the write asked for.
	ConditionFailed Code = "condition_failed"
	// UnsupportedFormat: an upload's content type, charset or encoding is not one that the hub reads.
	UnsupportedFormat Code = "unsupported_format"
	// Unreadable: an upload is wrong as a whole, or cannot be read past some point.
	Unreadable Code = "unreadable"
	// Ambiguous: an upload that asked to stop at a cell with two readings met one.
	Ambiguous Code = "ambiguous"
	// Overloaded: the hub's memory for such requests is taken. Nothing was done; try again.
	Overloaded Code = "overloaded"
	// Unavailable: a storage is down or behind, or the hub is stopping. Nothing was logged; try again.
	Unavailable Code = "unavailable"
	// LogFull: a storage lags so far that the log's budget is spent. Nothing was logged.
	LogFull Code = "log_full"
	// DiskFull: the disk has no room. Nothing was logged.
	DiskFull Code = "disk_full"
	// DeadlineExceeded: a query ran for longer than the hub allows.
	DeadlineExceeded Code = "deadline_exceeded"
	// OutcomeUnknown: the write may or may not be logged. Repeat it with the same commit id.
	OutcomeUnknown Code = "outcome_unknown"
	// Internal: a fault of the hub.
	Internal Code = "internal"
)

// Status returns the HTTP status that goes with c.
func (c Code) Status() int {
	switch c {
	case Invalid, LimitExceeded, Unreadable, Ambiguous:
		return http.StatusBadRequest
	case Unauthenticated:
		return http.StatusUnauthorized
	case Forbidden:
		return http.StatusForbidden
	case NotFound:
		return http.StatusNotFound
	case MethodNotAllowed:
		return http.StatusMethodNotAllowed
	case SlowClient:
		return http.StatusRequestTimeout
	case Conflict:
		return http.StatusConflict
	case PositionGone:
		return http.StatusGone
	case ConditionFailed:
		return http.StatusPreconditionFailed
	case TooLarge:
		return http.StatusRequestEntityTooLarge
	case UnsupportedFormat:
		return http.StatusUnsupportedMediaType
	case Overloaded:
		return http.StatusTooManyRequests
	case Unavailable, LogFull, DiskFull:
		return http.StatusServiceUnavailable
	case DeadlineExceeded:
		return http.StatusGatewayTimeout
	default:
		return http.StatusInternalServerError
	}
}

// Passing reports whether the same request may well succeed a little later.
// Such answers carry Retry-After.
func (c Code) Passing() bool {
	return c.Status() == http.StatusTooManyRequests || c.Status() == http.StatusServiceUnavailable
}

// Problem is an error as the API reports it: a problem document of RFC 9457.
type Problem struct {
	Title  string `json:"title"`
	Status int    `json:"status"`
	Code   Code   `json:"code"`
	// Detail names the place, the cause and the next step.
	Detail string `json:"detail"`
	// Key is the key that a condition failed on, or that a token may not touch.
	Key string `json:"key,omitzero"`
	// Upload is what an upload had done before it stopped.
	Upload *Upload `json:"upload,omitzero"`

	// public is the detail of a fault without the words of outside systems. See Public.
	public string
}

// Errorf returns a problem with a formatted detail.
func Errorf(code Code, format string, args ...any) *Problem {
	p := &Problem{Title: http.StatusText(code.Status()), Status: code.Status(), Code: code, Detail: fmt.Sprintf(format, args...)}
	if code.mayQuoteOutside() {
		args = slices.Clone(args)
		for i, arg := range args {
			if problem, ok := arg.(*Problem); ok {
				args[i] = problem.Public()
			} else if _, ok := arg.(error); ok {
				args[i] = Withheld
			}
		}
		p.public = fmt.Sprintf(format, args...)
	}
	return p
}

// Withheld stands for the error of a database or a broker, which may name its host and its user.
const Withheld = "an admin of ** can see the cause with freshet status, or in the hub's log"

// mayQuoteOutside reports whether the code is that of a fault, whose cause may lie outside the hub.
func (c Code) mayQuoteOutside() bool { return c == Unavailable || c == OutcomeUnknown || c == Internal }

// Public returns p for a caller who is not admin of the whole hub. A fault keeps the hub's own words,
// and Withheld replaces each error that Errorf was given. Of a fault that came from another node,
// only the code is kept.
func (p *Problem) Public() *Problem {
	if !p.Code.mayQuoteOutside() {
		return p
	}
	public := *p
	public.Detail = cmp.Or(p.public, string(p.Code)+": "+Withheld)
	return &public
}

// About returns p with its key set.
func (p *Problem) About(key string) *Problem {
	p.Key = key
	return p
}

func (p *Problem) Error() string { return p.Detail }

// Is reports whether target is a problem that says the same.
func (p *Problem) Is(target error) bool {
	other, ok := target.(*Problem)
	return ok && other.Code == p.Code && other.Detail == p.Detail
}

// CodeOf returns the code of the problem in err's chain, or "" if there is none.
func CodeOf(err error) Code {
	if p, ok := errors.AsType[*Problem](err); ok {
		return p.Code
	}
	return ""
}

// AsProblem returns the problem in err's chain, or makes one with code.
func AsProblem(err error, code Code) *Problem {
	if p, ok := errors.AsType[*Problem](err); ok {
		return p
	}
	return Errorf(code, "%v", err)
}
