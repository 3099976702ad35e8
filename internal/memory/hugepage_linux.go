package memory

import "golang.org/x/sys/unix"

func adviseHugePages(buf []byte) {
	// A kernel without huge pages refuses, and the buffer works all the same.
	_ = unix.Madvise(buf, unix.MADV_HUGEPAGE)
}
