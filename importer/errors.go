package importer

import (
	"context"
	"crypto/tls"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/redis/go-redis/v9"

	"github.com/bitspan/bitspan/internal/resp"
)

const (
	// checkRetryFor is short, so that a mistake is said while the user still looks on.
	checkRetryFor  = 3 * time.Second
	firstRetryWait = 50 * time.Millisecond
	maxRetryWait   = 3 * time.Second
)

// serverError is a failure of one side, or of the way to it.
type serverError struct {
	side string
	err  error
}

func (s *server) wrap(err error) error {
	if err == nil {
		return nil
	}
	return &serverError{s.name + " (" + s.Addr + ")", err}
}

// Error leaves out the arguments that Redis repeats for an unknown command, as they can be a password or a value.
func (e *serverError) Error() string {
	text, _, _ := strings.Cut(e.err.Error(), ", with args beginning with")
	return e.side + ": " + text
}

func (e *serverError) Unwrap() error { return e.err }

// replyText is the text of the error reply that err wraps, if it wraps one.
func replyText(err error) string {
	if reply, ok := errors.AsType[redis.Error](err); ok {
		return reply.Error()
	}
	reply, _ := errors.AsType[resp.Error](err)
	return string(reply)
}

func isReply(err error) bool { return replyText(err) != "" }

func replyHas(err error, phrases ...string) bool {
	text := replyText(err)
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(text, phrase) })
}

func isUnknownCommand(err error) bool {
	return replyHas(err, "unknown command", "unknown subcommand", "Unknown subcommand")
}

func isUnreadableDump(err error) bool { return replyHas(err, "DUMP payload", "Bad data format") }

// mayPass reports whether trying again can help.
func mayPass(err error) bool {
	if _, ok := errors.AsType[*serverError](err); !ok {
		return false
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return false
	}
	switch code, _, _ := strings.Cut(replyText(err), " "); code {
	case "", "LOADING", "CLUSTERDOWN", "TRYAGAIN", "MOVED", "ASK", "MASTERDOWN", "BUSY", "READONLY", "NOREPLICAS":
		return true
	case "ERR": // a proxy's timeouts have this code too
		return !isUnknownCommand(err) && !isUnreadableDump(err) && !replyHas(err, "DB index", "SELECT is not allowed", "Protocol error", "syntax error",
			"already exists", "Error compiling", "Error registering", "Engine '")
	}
	return false
}

// retry repeats work that is safe to repeat while its failure may pass.
func (r *run) retry(ctx context.Context, work func() error) error {
	return r.retryFor(ctx, r.RetryFor, work)
}

// retryFor counts its limit from the first failure, since the work itself may take longer.
func (r *run) retryFor(ctx context.Context, limit time.Duration, work func() error) error {
	waits := backoff.NewExponentialBackOff()
	waits.InitialInterval, waits.MaxInterval = firstRetryWait, maxRetryWait
	var failingSince time.Time
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		if ctx.Err() != nil {
			return struct{}{}, backoff.Permanent(context.Cause(ctx))
		}
		err := work()
		switch {
		case err == nil:
		case ctx.Err() != nil:
			err = backoff.Permanent(context.Cause(ctx))
		case !mayPass(err) || !failingSince.IsZero() && time.Since(failingSince) > limit:
			err = backoff.Permanent(err)
		case failingSince.IsZero():
			failingSince = time.Now()
			r.out.Printf("trying again: %v", err)
		}
		return struct{}{}, err
	}, backoff.WithBackOff(waits), backoff.WithMaxElapsedTime(0))
	return err
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(duration):
		return nil
	}
}

// every calls work after each interval, until that fails or ctx ends.
func every(ctx context.Context, interval time.Duration, work func() error) error {
	for {
		if err := sleep(ctx, interval); err != nil {
			return err
		}
		if err := work(); err != nil {
			return err
		}
	}
}
