package stdlib

import "github.com/bitspan/bitspan/proxy/engine/lua/vm"

func tableLibrary(t *vm.Thread) *vm.Table {
	return fields{
		{"concat", concat}, {"foreach", forEach}, {"foreachi", forEachItem},
		{"getn", func(t *vm.Thread) int { return t.Return(float64(t.Table(1).Len())) }},
		{"maxn", maxIndex}, {"insert", insert}, {"remove", remove},
		{"setn", func(t *vm.Thread) int {
			t.Table(1)
			t.Errorf("'setn' is obsolete")
			return 0
		}},
		{"sort", sortTable},
	}.table(t)
}

func concat(t *vm.Thread) int {
	separator, table, b := t.OptionalText(2, ""), t.Table(1), t.NewBuffer()
	for i, last := t.Int(3, 1), t.Int(4, table.Len()); i <= last; i++ {
		text, ok := vm.ToString(table.At(i))
		if !ok {
			t.Errorf("invalid value (%s) at index %d in table for 'concat'", vm.TypeName(table.At(i)), i)
		}
		b.Add(text)
		if i < last {
			b.Add(separator)
		}
	}
	return t.Return(b.String())
}

func forEach(t *vm.Thread) int {
	table, fn := t.Table(1), t.Function(2)
	for key, value := range t.Pairs(table) {
		if result := t.Call(fn, key, value); result != nil {
			return t.Return(result)
		}
	}
	return 0
}

func forEachItem(t *vm.Thread) int {
	table, fn := t.Table(1), t.Function(2)
	for i := range table.Len() {
		if result := t.Call(fn, float64(i+1), table.At(i+1)); result != nil {
			return t.Return(result)
		}
	}
	return 0
}

func maxIndex(t *vm.Thread) int {
	highest := 0.0
	for key := range t.Pairs(t.Table(1)) {
		if n, ok := key.(float64); ok {
			highest = max(highest, n)
		}
	}
	return t.Return(highest)
}

func insert(t *vm.Thread) int {
	table := t.Table(1)
	end := table.Len() + 1
	at := end
	if t.ArgCount() == 3 {
		at = t.Int(2)
	} else if t.ArgCount() != 2 {
		t.Errorf("wrong number of arguments to 'insert'")
	}
	for i := end; i > at; i-- {
		t.Work(1)
		t.SetAt(table, i, table.At(i-1))
	}
	t.SetAt(table, at, t.Arg(t.ArgCount()))
	return 0
}

func remove(t *vm.Thread) int {
	table := t.Table(1)
	last := table.Len()
	at := t.Int(2, last)
	if at < 1 || at > last {
		return 0
	}
	t.Push(table.At(at))
	for ; at < last; at++ {
		t.Work(1)
		t.SetAt(table, at, table.At(at+1))
	}
	t.SetAt(table, last, nil)
	return 1
}

// sorter is a quicksort that compares and swaps as Lua's does, since scripts can see where it leaves equal items.
type sorter struct {
	t       *vm.Thread
	table   *vm.Table
	compare *vm.Function
}

func sortTable(t *vm.Thread) int {
	s := sorter{t: t, table: t.Table(1)}
	if t.Arg(2) != nil {
		s.compare = t.Function(2)
	}
	s.sort(1, s.table.Len())
	return 0
}

func (s sorter) less(a, b vm.Value) bool {
	s.t.Work(1)
	if s.compare == nil {
		return s.t.Less(a, b)
	}
	return vm.IsTrue(s.t.Call(s.compare, a, b))
}

func (s sorter) swap(i, j int) {
	a, b := s.table.At(i), s.table.At(j)
	s.t.SetAt(s.table, i, b)
	s.t.SetAt(s.table, j, a)
}

// order swaps two items if the second is less, and reports whether it did.
func (s sorter) order(i, j int) bool {
	swapped := s.less(s.table.At(j), s.table.At(i))
	if swapped {
		s.swap(i, j)
	}
	return swapped
}

func (s sorter) sort(low, high int) {
	for low < high {
		s.order(low, high)
		if high-low == 1 {
			return
		}
		middle := (low + high) / 2
		if !s.order(low, middle) {
			s.order(middle, high)
		}
		if high-low == 2 {
			return
		}
		// Recursing into the smaller side keeps the stack short.
		if split := s.partition(low, middle, high); split-low < high-split {
			s.sort(low, split-1)
			low = split + 1
		} else {
			s.sort(split+1, high)
			high = split - 1
		}
	}
}

func (s sorter) partition(low, middle, high int) int {
	pivot := s.table.At(middle)
	s.t.Push(pivot) // it counts as memory even if the comparison takes it out of the table
	s.swap(middle, high-1)
	within := func(ok bool) {
		if !ok {
			s.t.Errorf("invalid order function for sorting")
		}
	}
	for i, j := low+1, high-2; ; i, j = i+1, j-1 {
		for ; s.less(s.table.At(i), pivot); i++ {
			within(i <= high)
		}
		for ; s.less(pivot, s.table.At(j)); j-- {
			within(j >= low)
		}
		if j < i {
			s.t.Pop()
			s.swap(high-1, i)
			return i
		}
		s.swap(i, j)
	}
}
