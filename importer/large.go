package importer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/bitspan/bitspan/internal/resp"
)

// pieceSize is how much of a large value is held at once.
const pieceSize = 256 << 10

func (r *run) syncLarge(ctx context.Context, db database, key string) error {
	r.limits.large.Lock()
	defer r.limits.large.Unlock()
	entries, err := r.source.read(ctx, db.from, []string{key}, false)
	if err != nil {
		return err
	}
	size := int64(-1)
	if entries[0].expiry != noKey {
		if size, err = r.stream(ctx, db, key, key, max(entries[0].expiry, 0)); err != nil {
			return err
		}
	}
	if size < 0 {
		return r.target.wrap(r.target.keys(db.to).Unlink(ctx, key).Err())
	}
	return r.countCopied(ctx, []string{key}, int(size))
}

// stream passes a key's DUMP on to a RESTORE as it arrives, and gives its size, or -1 if there is no such key.
func (r *run) stream(ctx context.Context, db database, key, as string, expiry int64) (size int64, err error) {
	err = r.source.dump(ctx, db.from, key, func(length int64, dump io.Reader) error {
		size = length
		if size < 0 {
			return nil
		}
		if err := r.checkSize(size); err != nil {
			return err
		}
		return r.target.restore(ctx, db.to, as, expiry, size, dump)
	})
	if err != nil {
		return 0, keyError(key, err)
	}
	return size, nil
}

// locate finds the node that has a key, and whether it must be sent ASKING. go-redis redirects no streamed command.
func (s *server) locate(ctx context.Context, db int, key string) (addr string, asking bool, err error) {
	if !s.clustered {
		return s.Addr, false, nil
	}
	owner, err := s.cluster(db).MasterForKey(ctx, key)
	if err != nil {
		return "", false, s.wrap(err)
	}
	addr = owner.Options().Addr
	err = s.node(addr, db).Exists(ctx, key).Err()
	if words := strings.Fields(replyText(err)); len(words) == 3 && words[0] == "ASK" {
		return words[2], true, nil
	}
	if err != nil {
		s.cluster(db).ReloadState(ctx)
	}
	return addr, false, s.wrap(err)
}

// dump gives use a key's DUMP as it arrives. The size is -1 if there is no such key.
func (s *server) dump(ctx context.Context, db int, key string, use func(size int64, dump io.Reader) error) error {
	addr, asking, err := s.locate(ctx, db, key)
	if err != nil {
		return err
	}
	out, in := io.Pipe()
	var sender errgroup.Group
	sender.Go(func() error {
		pipeline := s.node(addr, db).Pipeline()
		if asking {
			pipeline.Do(ctx, "ASKING")
		}
		_ = pipeline.Process(ctx, redis.NewRawWriteToCmd(ctx, in, "DUMP", key)) // only queues it
		return in.CloseWithError(s.send(ctx, pipeline))
	})
	defer sender.Wait() //nolint:errcheck // its error comes through the pipe
	defer out.Close()
	defer context.AfterFunc(ctx, func() { _ = out.Close() })()

	reply := resp.NewReader(out)
	kind, err := reply.Peek()
	if err != nil {
		return err
	}
	if kind != resp.Bulk {
		return s.wrap(readOK(reply))
	}
	size, err := reply.Header()
	if err != nil {
		return err
	}
	if err := use(size, io.LimitReader(reply, size)); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, reply) // the line end, so that the connection can be used again
	return err
}

// restore has a connection of its own, since go-redis sends only arguments that are whole in memory.
// If it fails half way, the server drops the unfinished command.
func (s *server) restore(ctx context.Context, db int, key string, expiry, size int64, dump io.Reader) error {
	addr, asking, err := s.locate(ctx, db, key)
	if err != nil {
		return err
	}
	conn, err := s.dial(ctx, "tcp", addr)
	if err != nil {
		return s.wrap(err)
	}
	defer conn.Close()
	replies := resp.NewReader(conn)
	if err := s.logIn(conn, replies, db, asking); err != nil {
		return s.wrap(err)
	}
	at := fmt.Sprint(expiry)
	request := io.MultiReader(
		strings.NewReader(fmt.Sprintf("*6\r\n$7\r\nRESTORE\r\n$%d\r\n%s\r\n$%d\r\n%s\r\n$%d\r\n", len(key), key, len(at), at, size)),
		dump,
		strings.NewReader("\r\n$7\r\nREPLACE\r\n$6\r\nABSTTL\r\n"))
	if _, err := io.CopyBuffer(conn, struct{ io.Reader }{request}, make([]byte, pieceSize)); err != nil {
		if _, fromSource := errors.AsType[*serverError](err); fromSource {
			return err
		}
		return s.wrap(err)
	}
	return s.wrap(readOK(replies))
}

func (s *server) logIn(conn net.Conn, replies *resp.Reader, db int, asking bool) error {
	var commands [][]any
	if s.User != "" {
		commands = append(commands, []any{"AUTH", s.User, s.Password})
	} else if s.Password != "" {
		commands = append(commands, []any{"AUTH", s.Password})
	}
	if db != 0 {
		commands = append(commands, []any{"SELECT", db})
	}
	if asking {
		commands = append(commands, []any{"ASKING"})
	}
	for _, words := range commands {
		if _, err := conn.Write(resp.AppendCommand(nil, resp.Command(words...))); err != nil {
			return err
		}
		if err := readOK(replies); err != nil {
			return err
		}
	}
	return nil
}

func readOK(replies *resp.Reader) error {
	reply, err := replies.Value(nil)
	if err != nil || reply.Kind() == resp.Simple {
		return err
	}
	if err := reply.Err(); err != nil {
		return err
	}
	return fmt.Errorf("unexpected reply of the kind %q", reply.Kind())
}
