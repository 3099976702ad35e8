// Package pause lets a goroutine sleep for no longer than its context lasts.
package pause

import (
	"context"
	"time"
)

// For reports whether the whole time passed before ctx ended.
func For(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
