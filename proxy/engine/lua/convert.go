package lua

import (
	"bytes"
	"errors"
	"math"
	"strconv"
	"strings"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/engine/lua/vm"
)

// formatArgument spells a number as Redis does for a command: with all the digits that it takes to read it back.
func formatArgument(n float64) string {
	if math.IsInf(n, 0) || math.IsNaN(n) {
		return vm.FormatNumber(n, 1)
	} else if n == math.Trunc(n) && math.Abs(n) <= 1<<62 {
		return strconv.FormatInt(int64(n), 10)
	}
	mantissa, power, _ := strings.Cut(strconv.FormatFloat(n, 'e', -1, 64), "e")
	exponent, _ := strconv.Atoi(power)
	_, fraction, _ := strings.Cut(mantissa, ".")
	// Up to seven zeros are written out, and so is a fraction that is short or near 1.
	zeros := exponent - len(fraction)
	if zeros >= 0 && zeros < 8 || zeros < 0 && (zeros > -7 || exponent > -4 && exponent < 4) {
		return strconv.FormatFloat(n, 'f', -1, 64)
	}
	return mantissa + "e" + power[:1] + strings.TrimPrefix(power[1:], "0")
}

// replyReader turns a command's reply into Lua values, in one pass.
type replyReader struct {
	t    *vm.Thread
	rest []byte
}

var errBadReply = errors.New("a script's command got a malformed reply")

func (r *replyReader) take(size int) []byte {
	if size < 0 || size+len("\r\n") > len(r.rest) {
		r.t.Stop(errBadReply)
	}
	taken := r.rest[:size]
	r.rest = r.rest[size+len("\r\n"):]
	return taken
}

func (r *replyReader) value() vm.Value {
	t := r.t
	t.Work(1)
	line := r.take(bytes.IndexByte(r.rest, '\r'))
	kind := resp.Value(line).Kind()
	line = line[min(len(line), 1):]
	n, _ := resp.ParseInt(line)
	if n < 0 && (kind == resp.Bulk || kind == resp.Array) {
		return false
	}
	switch kind {
	case resp.Integer:
		return float64(n)
	case resp.Bulk:
		return t.NewString(r.take(int(n)))
	case resp.Simple:
		return t.Record("ok", t.NewString(line))
	case resp.SimpleError:
		return commandError(t, string(line))
	case resp.BulkError:
		return commandError(t, string(r.take(int(n))))
	case resp.Null:
		return nil
	case resp.Boolean:
		return string(line) == "t"
	case resp.Double:
		number, _ := vm.ScanNumber(string(line))
		return t.Record("double", number)
	case resp.BigNumber:
		return t.Record("big_number", t.NewString(line))
	case resp.Verbatim:
		format, text, _ := bytes.Cut(r.take(int(n)), []byte(":"))
		inner := t.Record("string", t.NewString(text))
		t.Set(inner, "format", t.NewString(format))
		return t.Record("verbatim_string", inner)
	case resp.Array:
		list := t.NewTable(int(n), 0)
		for i := range int(n) {
			t.SetAt(list, i+1, r.value())
		}
		return list
	case resp.Map:
		return t.Record("map", r.entries(n, r.value))
	case resp.Set:
		return t.Record("set", r.entries(n, func() vm.Value { return true }))
	case resp.Attribute:
		r.entries(n, r.value)
		return r.value()
	}
	t.Stop(errBadReply)
	return nil
}

func (r *replyReader) entries(count int64, value func() vm.Value) *vm.Table {
	table := r.t.NewTable(0, int(count))
	for range count {
		r.t.Set(table, r.value(), value())
	}
	return table
}

// replyWriter turns a script's result into the client's reply.
type replyWriter struct {
	*vm.Buffer
	m *machine
}

var lineBreaks = strings.NewReplacer("\r", " ", "\n", " ")

func (w replyWriter) line(kind resp.Kind, text string) {
	w.AddBytes(byte(kind))
	w.Add(lineBreaks.Replace(text), "\r\n")
}

func (w replyWriter) header(kind resp.Kind, length int) {
	var scratch [24]byte
	w.AddBytes(resp.AppendHeader(scratch[:0], kind, length)...)
}

func (w replyWriter) bulk(text string) {
	w.header(resp.Bulk, len(text))
	w.Add(text, "\r\n")
}

// typed writes a line of a kind that RESP2 lacks, and has a string for.
func (w replyWriter) typed(kind resp.Kind, text string) {
	if w.m.Proto == resp.RESP3 {
		w.line(kind, text)
	} else {
		w.bulk(lineBreaks.Replace(text))
	}
}

// value writes v. slots is how much of Lua's stack Redis would be using, which ends a table that contains itself.
func (w replyWriter) value(v vm.Value, slots int) {
	const reserved = 6
	if slots+reserved > vm.MaxResults {
		w.line(resp.SimpleError, "ERR reached lua stack limit")
		return
	}
	switch v := v.(type) {
	case string:
		w.bulk(v)
	case float64:
		w.header(resp.Integer, int(vm.Int64(v)))
	case bool:
		w.boolean(v)
	case *vm.Table:
		if !w.special(v, slots) {
			w.list(v, slots)
		}
	default:
		w.AddBytes(w.m.Proto.AppendNull(nil)...)
	}
}

func (w replyWriter) boolean(b bool) {
	switch {
	case w.m.scriptProto == resp.RESP3 && w.m.Proto == resp.RESP3:
		w.line(resp.Boolean, strconv.FormatBool(b)[:1])
	case b:
		w.header(resp.Integer, 1)
	case w.m.scriptProto == resp.RESP3:
		w.header(resp.Integer, 0)
	default:
		w.value(nil, 0)
	}
}

func (w replyWriter) list(table *vm.Table, slots int) {
	length := 0
	for table.At(length+1) != nil {
		length++
	}
	w.header(resp.Array, length)
	for i := range length {
		w.value(table.At(i+1), slots+1)
	}
}

// special writes a table that stands for a reply of another kind than an array, and reports whether it is one.
func (w replyWriter) special(table *vm.Table, slots int) bool {
	if text, ok := table.Get("err").(string); ok {
		w.line(resp.SimpleError, strings.TrimRight(vm.CString(text), "\r\n"))
	} else if text, ok := table.Get("ok").(string); ok {
		w.line(resp.Simple, vm.CString(text))
	} else if n, ok := table.Get("double").(float64); ok {
		w.typed(resp.Double, formatDouble(n))
	} else if text, ok := table.Get("big_number").(string); ok {
		w.typed(resp.BigNumber, text)
	} else if format, text, ok := verbatim(table); ok {
		w.verbatim(format, text)
	} else if entries, ok := table.Get("map").(*vm.Table); ok {
		w.AddBytes(w.m.Proto.AppendMap(nil, w.count(entries))...)
		for key, value := range w.m.Main.Pairs(entries) {
			w.value(key, slots+4)
			w.value(value, slots+3)
		}
	} else if members, ok := table.Get("set").(*vm.Table); ok {
		w.AddBytes(w.m.Proto.AppendSet(nil, w.count(members))...)
		for member := range w.m.Main.Pairs(members) {
			w.value(member, slots+3)
		}
	} else {
		return false
	}
	return true
}

func formatDouble(n float64) string {
	switch {
	case math.IsNaN(n):
		return "nan"
	case n == 0 && math.Signbit(n):
		return "-0"
	}
	return formatArgument(n)
}

func (w replyWriter) count(table *vm.Table) (n int) {
	for range w.m.Main.Pairs(table) {
		n++
	}
	return n
}

func verbatim(table *vm.Table) (format, text string, ok bool) {
	inner, ok := table.Get("verbatim_string").(*vm.Table)
	if !ok {
		return "", "", false
	}
	format, hasFormat := inner.Get("format").(string)
	text, hasText := inner.Get("string").(string)
	return vm.CString(format), text, hasFormat && hasText
}

func (w replyWriter) verbatim(format, text string) {
	if w.m.Proto != resp.RESP3 {
		w.bulk(text)
		return
	}
	const size = len("txt")
	w.header(resp.Verbatim, size+len(":")+len(text))
	w.Add((format[:min(len(format), size)] + "   ")[:size], ":", text, "\r\n")
}
