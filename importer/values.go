package importer

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"
)

// pageLength is how many elements of a value are compared at once.
const pageLength = 500

// errDiffers ends the comparison of a value.
var errDiffers = errors.New("the values differ")

// values compares one key's contents on both sides, a page at a time.
type values struct {
	*run
	db  database
	key string
}

func (v *values) compare(ctx context.Context) (verdict, error) {
	kind, err := v.same(ctx, nil, "TYPE", v.key)
	if err == nil {
		switch kind {
		case "none":
		case "string":
			err = v.comparePages(ctx, "STRLEN", pieceSize, nil, "GETRANGE")
		case "list":
			err = v.comparePages(ctx, "LLEN", pageLength, nil, "LRANGE")
		case "zset":
			err = v.comparePages(ctx, "ZCARD", pageLength, withParsedScores, "ZRANGE", "WITHSCORES")
		case "set":
			err = v.compareSet(ctx)
		case "hash":
			err = v.compareHash(ctx)
		case "stream":
			err = v.compareStream(ctx)
		default:
			return v.compareDumps(ctx)
		}
	}
	// The other replies come from a key that has changed or gone since its type was read.
	if errors.Is(err, errDiffers) || replyHas(err, "WRONGTYPE", "no such key", "NOGROUP") {
		return otherValue, nil
	}
	return equal, err
}

func (v *values) ask(ctx context.Context, s *server, command ...any) (any, error) {
	db := v.db.from
	if s == v.target {
		db = v.db.to
	}
	request := redis.NewCmd(ctx, command...)
	if command[0] == "XINFO" {
		request.SetFirstKeyPos(2)
	}
	err := s.keys(db).Process(ctx, request)
	return request.Val(), s.wrap(err)
}

// same runs a command on both sides, and gives errDiffers unless the replies agree in what essence keeps of them.
func (v *values) same(ctx context.Context, essence func(reply any) any, command ...any) (any, error) {
	var replies [2]any
	for i, s := range []*server{v.source, v.target} {
		var err error
		if replies[i], err = v.ask(ctx, s, command...); err != nil {
			return nil, err
		}
		if essence != nil {
			replies[i] = essence(replies[i])
		}
	}
	if !reflect.DeepEqual(replies[0], replies[1]) {
		return nil, errDiffers
	}
	return replies[0], nil
}

func elements(reply any) []any {
	list, _ := reply.([]any)
	return list
}

// comparePages is for the types whose elements have positions.
func (v *values) comparePages(ctx context.Context, measure string, page int64, essence func(any) any, read string, options ...any) error {
	reply, err := v.same(ctx, nil, measure, v.key)
	length, _ := reply.(int64)
	for first := int64(0); first < length && err == nil; first += page {
		_, err = v.same(ctx, essence, append([]any{read, v.key, first, first + page - 1}, options...)...)
	}
	return err
}

// withParsedScores is needed since versions spell the same score with more or fewer digits.
func withParsedScores(reply any) any {
	pairs := elements(reply)
	for i := 1; i < len(pairs); i += 2 {
		if score, err := strconv.ParseFloat(fmt.Sprint(pairs[i]), 64); err == nil {
			pairs[i] = score
		}
	}
	return pairs
}

// scanMembers is for the types without order. Two such values of one size are equal if the target has all that the source has.
func (v *values) scanMembers(ctx context.Context, measure, scan string, visit func(page []any) error) error {
	if _, err := v.same(ctx, nil, measure, v.key); err != nil {
		return err
	}
	for cursor, more := any("0"), true; more; more = cursor != "0" {
		reply, err := v.ask(ctx, v.source, scan, v.key, cursor, "COUNT", pageLength)
		if err != nil {
			return err
		}
		parts := elements(reply)
		if len(parts) != 2 {
			return fmt.Errorf("the source's reply to %s is not a cursor and a page", scan)
		}
		cursor = parts[0]
		if page := elements(parts[1]); len(page) > 0 {
			if err := visit(page); err != nil {
				return err
			}
		}
	}
	return nil
}

func (v *values) compareSet(ctx context.Context) error {
	return v.scanMembers(ctx, "SCARD", "SSCAN", func(members []any) error {
		found, err := v.ask(ctx, v.target, append([]any{"SMISMEMBER", v.key}, members...)...)
		if err == nil && slices.Contains(elements(found), any(int64(0))) {
			return errDiffers
		}
		return err
	})
}

func (v *values) compareHash(ctx context.Context) error {
	return v.scanMembers(ctx, "HLEN", "HSCAN", func(pairs []any) error {
		var names, wanted []any
		for pair := range slices.Chunk(pairs, 2) {
			names, wanted = append(names, pair[0]), append(wanted, pair[len(pair)-1])
		}
		found, err := v.ask(ctx, v.target, append([]any{"HMGET", v.key}, names...)...)
		if err != nil {
			return err
		}
		if !slices.Equal(elements(found), wanted) {
			return errDiffers
		}
		_, err = v.same(ctx, nil, append([]any{"HPEXPIRETIME", v.key, "FIELDS", len(names)}, names...)...)
		if isUnknownCommand(err) { // before Redis 7.4, fields do not expire
			return nil
		}
		return err
	})
}

func (v *values) compareStream(ctx context.Context) error {
	lastID := func(info any) any { return field(info, "last-generated-id") }
	if _, err := v.same(ctx, lastID, "XINFO", "STREAM", v.key); err != nil {
		return err
	}
	if err := v.compareByID(ctx, nil, func(from any) []any { return []any{"XRANGE", v.key, from, "+", "COUNT", pageLength} }); err != nil {
		return err
	}
	groups, err := v.same(ctx, eachRow(func(group []any) []any {
		return []any{field(group, "name"), field(group, "last-delivered-id"), field(group, "consumers")}
	}), "XINFO", "GROUPS", v.key)
	if err != nil {
		return err
	}
	// A pending entry is its ID, its consumer, its idle time and its count of deliveries.
	withoutIdleTime := eachRow(func(pending []any) []any { return slices.Delete(pending, min(2, len(pending)), min(3, len(pending))) })
	for _, group := range elements(groups) {
		err := v.compareByID(ctx, withoutIdleTime, func(from any) []any { return []any{"XPENDING", v.key, elements(group)[0], from, "+", pageLength} })
		if err != nil {
			return err
		}
	}
	return nil
}

func eachRow(essence func(row []any) []any) func(any) any {
	return func(reply any) any {
		rows := elements(reply)
		for i, row := range rows {
			rows[i] = essence(elements(row))
		}
		return rows
	}
}

// compareByID starts each page at the last ID of the one before, since Redis 6.0 has no exclusive ranges.
func (v *values) compareByID(ctx context.Context, essence func(any) any, command func(from any) []any) error {
	for from := any("-"); ; {
		reply, err := v.same(ctx, essence, command(from)...)
		rows := elements(reply)
		if len(rows) < pageLength {
			return err
		}
		from = elements(rows[len(rows)-1])[0]
	}
}

func (v *values) compareDumps(ctx context.Context) (verdict, error) {
	ours, err := v.source.digest(ctx, v.db.from, v.key)
	if err != nil {
		return equal, err
	}
	theirs, err := v.target.digest(ctx, v.db.to, v.key)
	if err != nil || ours == theirs {
		return equal, err
	}
	return undecided, nil
}

func (s *server) digest(ctx context.Context, db int, key string) (string, error) {
	hash := sha256.New()
	err := s.dump(ctx, db, key, func(size int64, dump io.Reader) error {
		_, err := io.Copy(hash, io.LimitReader(dump, size-dumpFooter))
		return err
	})
	return string(hash.Sum(nil)), err
}
