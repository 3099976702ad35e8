//go:build !amd64 && !arm64

package bitmap

func bestKernels() kernels { return portable }
