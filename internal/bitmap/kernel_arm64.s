#include "textflag.h"

// Every length is a multiple of 128, and may be 0.

// PAIRS sets V0 to V3 to themselves OP V4 to V7.
#define PAIRS(OP) \
	OP V4.B16, V0.B16, V0.B16 \
	OP V5.B16, V1.B16, V1.B16 \
	OP V6.B16, V2.B16, V2.B16 \
	OP V7.B16, V3.B16, V3.B16

// COMBINE runs STEP over the R2 bytes at R0, in V0 to V3, and at R1, in V4 to V7.
#define COMBINE(STEP) \
	CBZ    R2, done                                 \
loop:                                               \
	VLD1   (R0), [V0.B16, V1.B16, V2.B16, V3.B16]   \
	VLD1.P 64(R1), [V4.B16, V5.B16, V6.B16, V7.B16] \
	STEP                                            \
	VST1.P [V0.B16, V1.B16, V2.B16, V3.B16], 64(R0) \
	SUBS   $64, R2                                  \
	BNE    loop                                     \
done:

#define AND_NOT \
	PAIRS(VORR) \
	PAIRS(VEOR)

// COUNT_STEP adds the set bits of V0 to V3 to the low half of V16.
#define COUNT_STEP \
	VCNT    V0.B16, V0.B16         \
	VCNT    V1.B16, V1.B16         \
	VCNT    V2.B16, V2.B16         \
	VCNT    V3.B16, V3.B16         \
	VADD    V1.B16, V0.B16, V0.B16 \
	VADD    V3.B16, V2.B16, V2.B16 \
	VADD    V2.B16, V0.B16, V0.B16 \
	VUADDLV V0.B16, V0             \
	VADD    V0.D2, V16.D2, V16.D2

// func andNEON(dst, src []byte)
TEXT ·andNEON(SB), NOSPLIT, $0-48
	MOVD dst_base+0(FP), R0
	MOVD src_base+24(FP), R1
	MOVD src_len+32(FP), R2
	COMBINE(PAIRS(VAND))
	RET

// func orNEON(dst, src []byte)
TEXT ·orNEON(SB), NOSPLIT, $0-48
	MOVD dst_base+0(FP), R0
	MOVD src_base+24(FP), R1
	MOVD src_len+32(FP), R2
	COMBINE(PAIRS(VORR))
	RET

// func xorNEON(dst, src []byte)
TEXT ·xorNEON(SB), NOSPLIT, $0-48
	MOVD dst_base+0(FP), R0
	MOVD src_base+24(FP), R1
	MOVD src_len+32(FP), R2
	COMBINE(PAIRS(VEOR))
	RET

// func andNotNEON(dst, src []byte)
TEXT ·andNotNEON(SB), NOSPLIT, $0-48
	MOVD dst_base+0(FP), R0
	MOVD src_base+24(FP), R1
	MOVD src_len+32(FP), R2
	COMBINE(AND_NOT)
	RET

// func tallyNEON(seen, twice, src []byte)
TEXT ·tallyNEON(SB), NOSPLIT, $0-72
	MOVD seen_base+0(FP), R0
	MOVD twice_base+24(FP), R3
	MOVD src_base+48(FP), R1
	MOVD src_len+56(FP), R2
	CBZ  R2, done

loop:
	VLD1   (R0), [V0.B16, V1.B16]
	VLD1   (R3), [V2.B16, V3.B16]
	VLD1.P 32(R1), [V4.B16, V5.B16]
	VAND   V4.B16, V0.B16, V6.B16
	VAND   V5.B16, V1.B16, V7.B16
	VEOR   V4.B16, V0.B16, V0.B16
	VEOR   V5.B16, V1.B16, V1.B16
	VORR   V6.B16, V2.B16, V2.B16
	VORR   V7.B16, V3.B16, V3.B16
	VST1.P [V0.B16, V1.B16], 32(R0)
	VST1.P [V2.B16, V3.B16], 32(R3)
	SUBS   $32, R2
	BNE    loop

done:
	RET

// func countNEON(a []byte) int
TEXT ·countNEON(SB), NOSPLIT, $0-32
	MOVD a_base+0(FP), R0
	MOVD a_len+8(FP), R2
	VEOR V16.B16, V16.B16, V16.B16
	CBZ  R2, done

loop:
	VLD1.P 64(R0), [V0.B16, V1.B16, V2.B16, V3.B16]
	COUNT_STEP
	SUBS   $64, R2
	BNE    loop

done:
	VMOV V16.D[0], R0
	MOVD R0, ret+24(FP)
	RET

// func andCountNEON(a, b []byte) int
TEXT ·andCountNEON(SB), NOSPLIT, $0-56
	MOVD a_base+0(FP), R0
	MOVD a_len+8(FP), R2
	MOVD b_base+24(FP), R1
	VEOR V16.B16, V16.B16, V16.B16
	CBZ  R2, done

loop:
	VLD1.P 64(R0), [V0.B16, V1.B16, V2.B16, V3.B16]
	VLD1.P 64(R1), [V4.B16, V5.B16, V6.B16, V7.B16]
	PAIRS(VAND)
	COUNT_STEP
	SUBS   $64, R2
	BNE    loop

done:
	VMOV V16.D[0], R0
	MOVD R0, ret+48(FP)
	RET
