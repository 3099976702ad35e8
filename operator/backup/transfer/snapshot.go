package transfer

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/bitspan/bitspan/internal/agentapi"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/operator/node"
)

const (
	// catchUpTime is the most that a replica may be behind. The cluster's writes will wait for as long.
	catchUpTime = 500 * time.Millisecond
	catchUpPoll = time.Millisecond
	readBuffer  = 256 << 10
	// markSize is the length of the random text that ends a snapshot whose size is not known ahead.
	markSize = 40
)

// snapshot is a link on which the agent poses as a replica that wants the data and no later writes.
type snapshot struct {
	client *redis.Client
	conn   net.Conn
	in     *bufio.Reader
	close  func()
}

// prepare does all that can be done ahead, and fails unless the server could begin a snapshot at once.
func prepare(ctx context.Context, client *redis.Client, at *agentapi.Position) (*snapshot, error) {
	info, err := catchUp(ctx, client, at)
	if err != nil {
		return nil, err
	}
	if info.Number("rdb_bgsave_in_progress")+info.Number("aof_rewrite_in_progress")+info.Number("module_fork_in_progress") > 0 {
		return nil, status.Error(codes.Unavailable, "the server is writing another snapshot")
	}
	delay, err := client.ConfigGet(ctx, "repl-diskless-sync-delay").Result()
	if err != nil {
		return nil, err
	}
	options := client.Options()
	greeting := [][]any{{"replconf", "rdb-only", "1"}}
	if options.Password != "" {
		greeting = append([][]any{{"auth", options.Username, options.Password}}, greeting...)
	}
	// A snapshot that goes straight to the link waits out that delay, and one that goes by the disk does not.
	if delay["repl-diskless-sync-delay"] == "0" {
		greeting = append(greeting, []any{"replconf", "capa", "eof"})
	}
	// Valkey would otherwise write an old format, which has no room for the expiry of a hash's fields.
	if version := info["valkey_version"]; version != "" && !strings.HasPrefix(version, "7.") {
		greeting = append(greeting, []any{"replconf", "version", version})
	}

	conn, err := options.Dialer(ctx, options.Network, options.Addr)
	if err != nil {
		return nil, err
	}
	forget := context.AfterFunc(ctx, func() { _ = conn.Close() })
	s := &snapshot{client: client, conn: conn, in: bufio.NewReaderSize(conn, readBuffer), close: func() { forget(); _ = conn.Close() }}
	for _, command := range greeting {
		if _, err := s.do(command...); err != nil {
			s.close()
			return nil, err
		}
	}
	return s, nil
}

// catchUp returns the server's INFO, once it has come to the position, if one is given.
func catchUp(ctx context.Context, client *redis.Client, at *agentapi.Position) (node.Fields, error) {
	for deadline := time.Now().Add(catchUpTime); ; time.Sleep(catchUpPoll) {
		text, err := client.Info(ctx, "server", "memory", "persistence", "replication", "keyspace").Result()
		if err != nil {
			return nil, status.Error(codes.Unavailable, err.Error())
		}
		info := node.ParseInfo(text)
		if reached(at, info["master_replid"], info.Number("master_repl_offset")) {
			return info, nil
		}
		if time.Now().After(deadline) {
			return nil, status.Errorf(codes.FailedPrecondition, "this replica is more than %s behind its primary", catchUpTime)
		}
	}
}

func reached(at *agentapi.Position, replicationID string, offset int64) bool {
	return at == nil || replicationID == at.GetReplicationId() && offset >= at.GetOffset()
}

// begin returns once the snapshot's content is fixed: the server answers PSYNC and forks with no command
// between the two.
func (s *snapshot) begin(ctx context.Context, at *agentapi.Position) (*agentapi.File, error) {
	info, err := catchUp(ctx, s.client, at)
	if err != nil {
		return nil, err
	}
	reply, err := s.do("psync", "?", "-1")
	if err != nil {
		return nil, err
	}
	var (
		replicationID string
		offset        int64
	)
	if _, err := fmt.Sscanf(reply, "+FULLRESYNC %s %d", &replicationID, &offset); err != nil {
		return nil, fmt.Errorf("the server answered PSYNC with %q", reply)
	}
	// A server may let the link share a snapshot that it had begun for another replica.
	if !reached(at, replicationID, offset) || offset < info.Number("master_repl_offset") {
		return nil, errors.New("the server gave an older snapshot than was asked for")
	}
	file := &agentapi.File{Memory: info.Number("used_memory_dataset"), Server: "Redis " + info["redis_version"]}
	if version := info["valkey_version"]; version != "" {
		file.Server = "Valkey " + version
	}
	for _, database := range info.Group("db") {
		file.Keys += database.Number("keys")
	}
	return file, nil
}

// data returns the RDB file that follows begin. It ends in io.EOF only if it was whole.
func (s *snapshot) data() (io.Reader, error) {
	header, err := s.readLine()
	if err != nil {
		return nil, fmt.Errorf("the server could not make a snapshot, and its log says why: %w", err)
	}
	if mark, found := strings.CutPrefix(header, "$EOF:"); found && len(mark) == markSize {
		return &markedReader{in: s.in, mark: []byte(mark)}, nil
	}
	size, err := strconv.ParseInt(strings.TrimPrefix(header, "$"), 10, 64)
	if err != nil {
		return nil, fmt.Errorf("the server began its snapshot with %q", header)
	}
	return &sizedReader{io.LimitedReader{R: s.in, N: size}}, nil
}

func (s *snapshot) do(command ...any) (string, error) {
	if _, err := s.conn.Write(resp.AppendCommand(nil, resp.Command(command...))); err != nil {
		return "", err
	}
	return s.readLine()
}

// readLine passes over the empty lines by which a server keeps a waiting replica's link alive.
func (s *snapshot) readLine() (string, error) {
	for {
		line, err := s.in.ReadString('\n')
		line = strings.TrimSpace(line)
		switch {
		case err != nil:
			return "", err
		case strings.HasPrefix(line, "-"):
			return "", errors.New(line[1:])
		case line != "":
			return line, nil
		}
	}
}

// sizedReader reads a snapshot whose size was given ahead.
type sizedReader struct{ io.LimitedReader }

func (r *sizedReader) Read(p []byte) (int, error) {
	n, err := r.LimitedReader.Read(p)
	if errors.Is(err, io.EOF) && r.N > 0 {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

// markedReader reads up to the mark, which is the last thing that the server sends.
type markedReader struct {
	in   *bufio.Reader
	mark []byte
}

func (r *markedReader) Read(p []byte) (int, error) {
	if next, _ := r.in.Peek(markSize); bytes.Equal(next, r.mark) {
		return 0, io.EOF
	}
	// The last bytes may be the start of the mark, so they stay in the buffer.
	if _, err := r.in.Peek(markSize + 1); errors.Is(err, io.EOF) {
		return 0, io.ErrUnexpectedEOF
	} else if err != nil {
		return 0, err
	}
	return r.in.Read(p[:min(len(p), r.in.Buffered()-markSize)])
}
