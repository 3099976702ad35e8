package bitop

import (
	"flag"
	"fmt"
	"hash/crc32"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

var kvrocks = flag.String("kvrocks", "", "the program kvrocks, to measure beside bitspan")

// startKvrocks runs Kvrocks with compression on at every level. disk is the size of its tables, once they are compacted.
func startKvrocks(b *testing.B) (c *harness.Client, disk func() int64) {
	addr, dir := harness.FreeAddr(b), b.TempDir()
	host, port, _ := net.SplitHostPort(addr)
	server := exec.Command(*kvrocks, "--bind", host, "--port", port, "--dir", dir, "--rocksdb.compression", "snappy", "--rocksdb.compression_start_level", "0")
	if err := server.Start(); err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})
	harness.Eventually(b, func() (err error) {
		c, err = harness.TryDial(b, addr)
		return err
	})
	return c, func() (total int64) {
		c.Must("COMPACT")
		harness.Until(b, "Kvrocks has compacted", func() bool { return strings.Contains(c.Must("INFO", "rocksdb").Text(), "is_compacting:no") })
		tables, _ := filepath.Glob(filepath.Join(dir, "db", "*.sst"))
		for _, table := range tables {
			if info, err := os.Stat(table); err == nil {
				total += info.Size()
			}
		}
		return total
	}
}

// setBits goes by BITFIELD, since Kvrocks keeps a string that SET has made as another type than a bitmap.
func setBits(c *harness.Client, key string, offsets []int64) {
	for batch := range slices.Chunk(offsets, 5000) {
		command := harness.Command{"BITFIELD", key}
		for _, offset := range batch {
			command = append(command, "SET", "u1", offset, 1)
		}
		c.Must(command...)
	}
}

func BenchmarkKvrocksMonth(b *testing.B) {
	if *kvrocks == "" {
		fmt.Println("Kvrocks is left out; see docs/performance.md")
		return
	}
	r := newRig(b)
	r.load(month)
	c, disk := startKvrocks(b)
	for _, key := range r.keys {
		var offsets []int64
		for i, value := range []byte(r.native.Must("GET", key).Text()) {
			for bit := 0; value != 0 && bit < 8; bit++ {
				if value&(0x80>>bit) != 0 {
					offsets = append(offsets, int64(8*i+bit))
				}
			}
		}
		setBits(c, key, offsets)
	}
	onDisk := disk()
	r.native = c
	table := fmt.Sprintf("\n| BITOP OR of %s | Kvrocks | bitspan |\n|---|--:|--:|\n", month)
	for _, changed := range []int{1, month.sources} {
		other, through := r.raceOr(changed, func() { r.or(r.proxy) })
		table += fmt.Sprintf("| %d changed | %s | %s |\n", changed, milliseconds(other), milliseconds(through))
	}
	fmt.Printf("%s| The days take | %s of disk | %s of memory |\n\n", table, size(onDisk), size(int64(month.sources*month.size)))
}

func BenchmarkKvrocksIDs(b *testing.B) {
	if *kvrocks == "" {
		return
	}
	active, offsets := activeOn(0, uuids()), []int64{}
	for _, member := range active {
		offsets = append(offsets, int64(crc32.ChecksumIEEE([]byte(member))))
	}
	slices.Sort(offsets)
	c, disk := startKvrocks(b)
	addAll(b, c, active, "SADD", "set")
	asSet := disk()
	setBits(c, "bitmap", offsets)
	fmt.Printf("\n| One day of 300,000 on Kvrocks | Disk |\n|---|--:|\n| UUIDs in a Set | %s |\n| 32-bit numbers as offsets | %s |\n\n", size(asSet), size(disk()-asSet))
}
