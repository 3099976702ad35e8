package bitmap

// Every processor that Go runs on as arm64 has NEON.
func bestKernels() kernels {
	return kernels{andNEON, orNEON, xorNEON, andNotNEON, tallyNEON, countNEON, andCountNEON}
}

//go:noescape
func andNEON(dst, src []byte)

//go:noescape
func orNEON(dst, src []byte)

//go:noescape
func xorNEON(dst, src []byte)

//go:noescape
func andNotNEON(dst, src []byte)

//go:noescape
func tallyNEON(seen, twice, src []byte)

//go:noescape
func countNEON(a []byte) int

//go:noescape
func andCountNEON(a, b []byte) int
