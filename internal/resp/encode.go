package resp

// Pairs is a map for [Proto.Encode]: its names and values in turn.
type Pairs []any

// Members is a set for [Proto.Encode].
type Members []any

// Encode makes a reply of Go values: strings, byte slices, integers, [Pairs] and [Members], and slices for arrays. A
// [Value] is encoded already. It allocates for each value, so large replies and frequent ones are appended by hand.
func (p Proto) Encode(value any) Value { return p.appendAny(nil, value) }

func (p Proto) appendAny(b []byte, value any) []byte {
	var elems []any
	switch v := value.(type) {
	case Value:
		return append(b, v...)
	case string:
		return AppendBulkString(b, v)
	case []byte:
		return AppendBulk(b, v)
	case int:
		return AppendInt(b, int64(v))
	case int64:
		return AppendInt(b, v)
	case []string:
		return AppendCommand(b, Command(v))
	case []Value:
		return AppendElems(b, v)
	case []any:
		b, elems = AppendArray(b, len(v)), v
	case Pairs:
		b, elems = p.AppendMap(b, len(v)/2), v
	case Members:
		b, elems = p.AppendSet(b, len(v)), v
	default:
		panic("resp: Encode does not know the type of a value")
	}
	for _, elem := range elems {
		b = p.appendAny(b, elem)
	}
	return b
}
