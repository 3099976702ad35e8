package bitmap

import "golang.org/x/sys/cpu"

func bestKernels() kernels {
	if !cpu.X86.HasAVX2 {
		return portable
	}
	return kernels{andAVX2, orAVX2, xorAVX2, andNotAVX2, tallyAVX2, countAVX2, andCountAVX2}
}

//go:noescape
func andAVX2(dst, src []byte)

//go:noescape
func orAVX2(dst, src []byte)

//go:noescape
func xorAVX2(dst, src []byte)

//go:noescape
func andNotAVX2(dst, src []byte)

//go:noescape
func tallyAVX2(seen, twice, src []byte)

//go:noescape
func countAVX2(a []byte) int

//go:noescape
func andCountAVX2(a, b []byte) int
