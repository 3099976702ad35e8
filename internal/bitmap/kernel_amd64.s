#include "textflag.h"

// Every length is a multiple of 128, and may be 0.

// COMBINE sets the CX bytes at DI to (those at SI) OP (themselves).
#define COMBINE(OP) \
	JMP     test           \
loop:                      \
	VMOVDQU (SI), Y0       \
	VMOVDQU 32(SI), Y1     \
	VMOVDQU 64(SI), Y2     \
	VMOVDQU 96(SI), Y3     \
	OP      (DI), Y0, Y0   \
	OP      32(DI), Y1, Y1 \
	OP      64(DI), Y2, Y2 \
	OP      96(DI), Y3, Y3 \
	VMOVDQU Y0, (DI)       \
	VMOVDQU Y1, 32(DI)     \
	VMOVDQU Y2, 64(DI)     \
	VMOVDQU Y3, 96(DI)     \
	ADDQ    $128, SI       \
	ADDQ    $128, DI       \
test:                      \
	SUBQ    $128, CX       \
	JGE     loop           \
	VZEROUPPER

// TALLY does 32 bytes, with seen at DI, twice at DX and src at SI.
#define TALLY(at) \
	VMOVDQU at(SI), Y0     \
	VMOVDQU at(DI), Y1     \
	VPAND   Y0, Y1, Y2     \
	VPXOR   Y0, Y1, Y1     \
	VPOR    at(DX), Y2, Y2 \
	VMOVDQU Y1, at(DI)     \
	VMOVDQU Y2, at(DX)

// The number of set bits in each of the 16 nibbles, then the low nibble's mask.
DATA nibbles<>+0(SB)/8, $0x0302020102010100
DATA nibbles<>+8(SB)/8, $0x0403030203020201
DATA nibbles<>+16(SB)/8, $0x0f0f0f0f0f0f0f0f
GLOBL nibbles<>(SB), RODATA|NOPTR, $24

// Counting keeps the table in Y8, the mask in Y9, zero in Y10 and four sums in Y11.
#define COUNT_START \
	VBROADCASTI128 nibbles<>+0(SB), Y8  \
	VPBROADCASTQ   nibbles<>+16(SB), Y9 \
	VPXOR          Y10, Y10, Y10        \
	VPXOR          Y11, Y11, Y11

// COUNT_BYTES replaces each byte of v with the number of its set bits.
#define COUNT_BYTES(v) \
	VPSRLW  $4, v, Y4  \
	VPAND   Y9, v, v   \
	VPAND   Y9, Y4, Y4 \
	VPSHUFB v, Y8, v   \
	VPSHUFB Y4, Y8, Y4 \
	VPADDB  Y4, v, v

// COUNT_STEP adds the set bits of Y0 to Y3 to the sums.
#define COUNT_STEP \
	COUNT_BYTES(Y0)     \
	COUNT_BYTES(Y1)     \
	COUNT_BYTES(Y2)     \
	COUNT_BYTES(Y3)     \
	VPADDB  Y1, Y0, Y0  \
	VPADDB  Y3, Y2, Y2  \
	VPADDB  Y2, Y0, Y0  \
	VPSADBW Y10, Y0, Y0 \
	VPADDQ  Y0, Y11, Y11

// COUNT_END leaves the total in AX.
#define COUNT_END \
	VEXTRACTI128 $1, Y11, X0 \
	VPADDQ       X11, X0, X0 \
	VPSRLDQ      $8, X0, X1  \
	VPADDQ       X1, X0, X0  \
	VMOVQ        X0, AX      \
	VZEROUPPER

// func andAVX2(dst, src []byte)
TEXT ·andAVX2(SB), NOSPLIT, $0-48
	MOVQ dst_base+0(FP), DI
	MOVQ src_base+24(FP), SI
	MOVQ src_len+32(FP), CX
	COMBINE(VPAND)
	RET

// func orAVX2(dst, src []byte)
TEXT ·orAVX2(SB), NOSPLIT, $0-48
	MOVQ dst_base+0(FP), DI
	MOVQ src_base+24(FP), SI
	MOVQ src_len+32(FP), CX
	COMBINE(VPOR)
	RET

// func xorAVX2(dst, src []byte)
TEXT ·xorAVX2(SB), NOSPLIT, $0-48
	MOVQ dst_base+0(FP), DI
	MOVQ src_base+24(FP), SI
	MOVQ src_len+32(FP), CX
	COMBINE(VPXOR)
	RET

// func andNotAVX2(dst, src []byte)
TEXT ·andNotAVX2(SB), NOSPLIT, $0-48
	MOVQ dst_base+0(FP), DI
	MOVQ src_base+24(FP), SI
	MOVQ src_len+32(FP), CX
	COMBINE(VPANDN)
	RET

// func tallyAVX2(seen, twice, src []byte)
TEXT ·tallyAVX2(SB), NOSPLIT, $0-72
	MOVQ seen_base+0(FP), DI
	MOVQ twice_base+24(FP), DX
	MOVQ src_base+48(FP), SI
	MOVQ src_len+56(FP), CX
	JMP  test

loop:
	TALLY(0)
	TALLY(32)
	TALLY(64)
	TALLY(96)
	ADDQ $128, SI
	ADDQ $128, DI
	ADDQ $128, DX

test:
	SUBQ $128, CX
	JGE  loop
	VZEROUPPER
	RET

// func countAVX2(a []byte) int
TEXT ·countAVX2(SB), NOSPLIT, $0-32
	MOVQ a_base+0(FP), SI
	MOVQ a_len+8(FP), CX
	COUNT_START
	JMP  test

loop:
	VMOVDQU (SI), Y0
	VMOVDQU 32(SI), Y1
	VMOVDQU 64(SI), Y2
	VMOVDQU 96(SI), Y3
	COUNT_STEP
	ADDQ    $128, SI

test:
	SUBQ $128, CX
	JGE  loop
	COUNT_END
	MOVQ AX, ret+24(FP)
	RET

// func andCountAVX2(a, b []byte) int
TEXT ·andCountAVX2(SB), NOSPLIT, $0-56
	MOVQ a_base+0(FP), SI
	MOVQ a_len+8(FP), CX
	MOVQ b_base+24(FP), DI
	COUNT_START
	JMP  test

loop:
	VMOVDQU (SI), Y0
	VMOVDQU 32(SI), Y1
	VMOVDQU 64(SI), Y2
	VMOVDQU 96(SI), Y3
	VPAND   (DI), Y0, Y0
	VPAND   32(DI), Y1, Y1
	VPAND   64(DI), Y2, Y2
	VPAND   96(DI), Y3, Y3
	COUNT_STEP
	ADDQ    $128, SI
	ADDQ    $128, DI

test:
	SUBQ $128, CX
	JGE  loop
	COUNT_END
	MOVQ AX, ret+48(FP)
	RET
