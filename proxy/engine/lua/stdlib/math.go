package stdlib

import (
	"fmt"
	"math"
	"math/bits"

	"github.com/bitspan/bitspan/proxy/engine/lua/vm"
)

func mathLibrary(t *vm.Thread, random *generator) *vm.Table {
	const radiansPerDegree = math.Pi / 180
	return fields{
		{"abs", unary(math.Abs)}, {"acos", unary(math.Acos)}, {"asin", unary(math.Asin)}, {"atan2", binary(math.Atan2)},
		{"atan", unary(math.Atan)}, {"ceil", unary(math.Ceil)}, {"cosh", unary(math.Cosh)}, {"cos", unary(math.Cos)},
		{"deg", unary(func(x float64) float64 { return x / radiansPerDegree })}, {"exp", unary(math.Exp)},
		{"floor", unary(math.Floor)}, {"fmod", binary(math.Mod)},
		{"frexp", func(t *vm.Thread) int {
			fraction, exponent := math.Frexp(t.Number(1))
			return t.Return(fraction, float64(exponent))
		}},
		{"ldexp", func(t *vm.Thread) int { return t.Return(math.Ldexp(t.Number(1), t.Int(2))) }},
		{"log10", unary(log10)}, {"log", unary(math.Log)},
		{"max", extreme(func(a, b float64) bool { return a > b })}, {"min", extreme(func(a, b float64) bool { return a < b })},
		{"modf", func(t *vm.Thread) int {
			whole, fraction := math.Modf(t.Number(1))
			if math.IsInf(whole, 0) {
				fraction = math.Copysign(0, whole)
			}
			return t.Return(whole, fraction)
		}},
		{"pow", binary(vm.Pow)}, {"rad", unary(func(x float64) float64 { return x * radiansPerDegree })},
		{"random", random.draw},
		{"randomseed", func(t *vm.Thread) int {
			random.seed(int32(t.Int(1)))
			return 0
		}},
		{"sinh", unary(math.Sinh)}, {"sin", unary(math.Sin)}, {"sqrt", unary(math.Sqrt)}, {"tanh", unary(math.Tanh)},
		{"tan", unary(math.Tan)}, {"pi", math.Pi}, {"huge", math.Inf(1)}, {"mod", binary(math.Mod)},
	}.table(t)
}

func unary(f func(float64) float64) vm.Native {
	return func(t *vm.Thread) int { return t.Return(f(t.Number(1))) }
}

func binary(f func(a, b float64) float64) vm.Native {
	return func(t *vm.Thread) int {
		b := t.Number(2) // Redis's build checks the second one first
		return t.Return(f(t.Number(1), b))
	}
}

// log10 is whole for a power of ten, as C's is. Go's gives 2.9999999999999996 for 1000.
func log10(x float64) float64 {
	result := math.Log10(x)
	if whole := math.Round(result); math.Abs(whole) < 400 && math.Pow10(int(whole)) == x {
		return whole
	}
	return result
}

func extreme(beats func(a, b float64) bool) vm.Native {
	return func(t *vm.Thread) int {
		best := t.Number(1)
		for i := 2; i <= t.ArgCount(); i++ {
			if n := t.Number(i); beats(n, best) {
				best = n
			}
		}
		return t.Return(best)
	}
}

// generator is POSIX's lrand48, which Redis uses on every platform.
type generator struct{ state uint64 }

func (g *generator) seed(seed int32) { g.state = uint64(uint32(seed))<<16 | 0x330e }

func (g *generator) draw(t *vm.Thread) int {
	g.state = (g.state*0x5deece66d + 0xb) & (1<<48 - 1)
	r := float64(g.state>>17%math.MaxInt32) / math.MaxInt32
	low := 1
	switch t.ArgCount() {
	case 0:
		return t.Return(r)
	case 1:
	case 2:
		low = t.Int(1)
	default:
		t.Errorf("wrong number of arguments")
	}
	high := t.Int(t.ArgCount())
	t.CheckArg(low <= high, t.ArgCount(), "interval is empty")
	return t.Return(math.Floor(r*float64(int32(high-low+1))) + float64(low))
}

func bitLibrary(t *vm.Thread) *vm.Table {
	result := func(t *vm.Thread, x uint32) int { return t.Return(float64(int32(x))) }
	one := func(f func(x uint32) uint32) vm.Native {
		return func(t *vm.Thread) int { return result(t, f(bitArg(t, 1))) }
	}
	fold := func(f func(a, b uint32) uint32) vm.Native {
		return func(t *vm.Thread) int {
			x := bitArg(t, 1)
			for i := t.ArgCount(); i > 1; i-- {
				x = f(x, bitArg(t, i))
			}
			return result(t, x)
		}
	}
	shift := func(f func(x uint32, n int) uint32) vm.Native {
		return func(t *vm.Thread) int { return result(t, f(bitArg(t, 1), int(bitArg(t, 2)%32))) }
	}
	return fields{
		{"tobit", one(func(x uint32) uint32 { return x })},
		{"bnot", one(func(x uint32) uint32 { return ^x })},
		{"band", fold(func(a, b uint32) uint32 { return a & b })},
		{"bor", fold(func(a, b uint32) uint32 { return a | b })},
		{"bxor", fold(func(a, b uint32) uint32 { return a ^ b })},
		{"lshift", shift(func(x uint32, n int) uint32 { return x << n })},
		{"rshift", shift(func(x uint32, n int) uint32 { return x >> n })},
		{"arshift", shift(func(x uint32, n int) uint32 { return uint32(int32(x) >> n) })},
		{"rol", shift(bits.RotateLeft32)},
		{"ror", shift(func(x uint32, n int) uint32 { return bits.RotateLeft32(x, -n) })},
		{"bswap", one(bits.ReverseBytes32)},
		{"tohex", toHex},
	}.table(t)
}

// bitArg rounds an argument to its low 32 bits. The addition moves them to the end of the mantissa.
func bitArg(t *vm.Thread, i int) uint32 {
	return uint32(math.Float64bits(t.Number(i) + (1<<52 + 1<<51)))
}

func toHex(t *vm.Thread) int {
	x, digits, format := bitArg(t, 1), 8, "%08x"
	if t.ArgCount() > 1 {
		digits = int(int32(bitArg(t, 2)))
	}
	if digits < 0 {
		digits, format = -digits, "%08X"
	}
	return t.Return(t.Substring(fmt.Sprintf(format, x)[8-min(digits, 8):]))
}
