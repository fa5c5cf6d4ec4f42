// Goroutines call malloc on Go's own system stacks, under its preemption signals, and free on other threads.
package main

// #include <stdlib.h>
// #include <string.h>
import "C"

import (
	"fmt"
	"hash/crc32"
	"os/exec"
	"unsafe"
)

func main() {
	const goroutines, each = 32, 46
	blocks := make(chan []byte)
	for seed := 0; seed < goroutines; seed++ {
		go func(seed int) {
			for i := 0; i < each; i++ {
				size := 1<<(i/2) + seed
				block := C.memset(C.realloc(C.malloc(8), C.size_t(size)), C.int(i), C.size_t(size))
				blocks <- unsafe.Slice((*byte)(block), size)
			}
		}(seed)
	}
	var sum uint32
	for i := 0; i < goroutines*each; i++ {
		block := <-blocks
		sum += crc32.ChecksumIEEE(block)
		C.free(unsafe.Pointer(&block[0]))
	}
	fmt.Println(sum, exec.Command("true").Run())
}
