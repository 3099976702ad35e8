package resp

import (
	"bytes"
	"encoding/hex"
	"strings"
)

const errUnbalanced = ProtocolError("unbalanced quotes in request")

// inline frames a command that is typed on one line.
func (f *Framer) inline(in []byte) (Request, int, error) {
	end := bytes.IndexByte(in[f.checked:], '\n')
	if end < 0 && len(in) > MaxLine || f.checked+end > MaxLine {
		return Request{}, 0, ProtocolError("too big inline request")
	}
	if end < 0 {
		f.checked = len(in)
		return Request{}, 0, nil
	}
	end += f.checked
	f.checked, f.args = 0, f.args[:0]

	line := bytes.TrimSuffix(in[:end], []byte("\r"))
	for {
		line = bytes.TrimLeft(line, spaces)
		if len(line) == 0 {
			break
		}
		arg, rest, err := word(line)
		if err != nil {
			return Request{}, 0, err
		}
		f.args, line = append(f.args, arg), rest
	}
	if len(f.args) == 0 {
		return Request{}, end + 1, nil
	}
	return Request{f.args, AppendCommand(nil, f.args)}, end + 1, nil
}

const spaces = " \t\n\v\f\r"

// word reads one argument by Redis's rules: a quote may open anywhere, and closing it ends the word.
func word(line []byte) (arg, rest []byte, err error) {
	i := bytes.IndexAny(line, " \t\n\r\"'")
	if i < 0 {
		return line, nil, nil
	}
	quote := line[i]
	if quote != '"' && quote != '\'' {
		return line[:i], line[i:], nil
	}
	arg = bytes.Clone(line[:i])
	for rest = line[i+1:]; len(rest) > 0; {
		if rest[0] == quote {
			if len(rest) > 1 && strings.IndexByte(spaces, rest[1]) < 0 {
				break
			}
			return arg, rest[1:], nil
		}
		c, size := unescape(rest, quote)
		arg, rest = append(arg, c), rest[size:]
	}
	return nil, nil, errUnbalanced
}

// unescape reads one byte of quoted text, and says how many bytes spelled it.
func unescape(text []byte, quote byte) (c byte, size int) {
	if text[0] != '\\' || len(text) < 2 || quote == '\'' && text[1] != '\'' {
		return text[0], 1
	}
	if text[1] == 'x' && len(text) >= 4 {
		var one [1]byte
		if _, err := hex.Decode(one[:], text[2:4]); err == nil {
			return one[0], 4
		}
	}
	if i := strings.IndexByte("nrtba", text[1]); i >= 0 {
		return "\n\r\t\b\a"[i], 2
	}
	return text[1], 2
}
