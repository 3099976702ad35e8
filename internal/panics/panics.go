// Package panics turns a panic into an error, so that a fault in one command ends one connection and not the process.
package panics

import (
	"errors"
	"log/slog"
	"runtime/debug"
)

// Err stands for a panic, which has been logged.
var Err = errors.New("internal error in the proxy, so the command may or may not have run; see its log")

// Catch sets *err to Err if the goroutine is panicking. It must be deferred directly.
func Catch(err *error) {
	if cause := recover(); cause != nil {
		*err = Report(cause)
	}
}

// Contain calls end if the goroutine is panicking, in place of ending the process. It must be deferred directly.
func Contain(end func()) {
	if cause := recover(); cause != nil {
		_ = Report(cause)
		end()
	}
}

// Report logs what recover gave, and returns Err.
func Report(cause any) error {
	slog.Error("a command panicked", "cause", cause, "stack", string(debug.Stack()))
	return Err
}

// Try calls f.
func Try(f func() error) (err error) {
	defer Catch(&err)
	return f()
}
