/* A ring of packets in GPU memory, ready for a network card to send from, as GPUNetIO senders build it. */
#include <cuda.h>
#include <hugefirst/hugefirst.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { slots = 16384, slot_bytes = 2048, packet_bytes = 1024, gpu_page_bytes = 65536 };

static void require(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "packet_ring: cannot %s\n", what);
  exit(1);
}

/* A sequence number, then a payload that depends on it. A real sender would put its headers here. */
static void write_packet(unsigned char* packet, uint32_t number) {
  memcpy(packet, &number, sizeof number);
  for (size_t i = sizeof number; i < packet_bytes; ++i) packet[i] = (unsigned char)(number + i);
}

int main(void) {
  const size_t ring_bytes = (size_t)slots * slot_bytes;
  CUcontext context = NULL;
  require(cuInit(0) == CUDA_SUCCESS && cuDevicePrimaryCtxRetain(&context, 0) == CUDA_SUCCESS &&
              cuCtxSetCurrent(context) == CUDA_SUCCESS,
          "use GPU 0");

  /* P2P: whole 64 KiB GPU pages, with SYNC_MEMOPS set so that the card sees finished copies. */
  void* ring = NULL;
  require(hugefirst_allocate(HUGEFIRST_DEVICE, ring_bytes, 0, HUGEFIRST_HUGE_FIRST_P2P, &ring) == HUGEFIRST_OK &&
              (uintptr_t)ring % gpu_page_bytes == 0,
          "allocate the ring");

  unsigned char* const packets = calloc(slots, slot_bytes);
  require(packets != NULL, "allocate the packets");
  for (uint32_t slot = 0; slot < slots; ++slot) write_packet(packets + (size_t)slot * slot_bytes, slot);
  require(cuMemcpyHtoD((CUdeviceptr)ring, packets, ring_bytes) == CUDA_SUCCESS, "fill the ring");

  hugefirst_dmabuf dmabuf;
  const int status = hugefirst_export_dmabuf(ring, ring_bytes, &dmabuf, sizeof dmabuf);
  if (status == HUGEFIRST_ERROR_DMABUF_UNSUPPORTED) {
    puts("no dma-buf here: register the ring with ibv_reg_mr, through nvidia-peermem");
  } else {
    require(status == HUGEFIRST_OK, "export the ring");
    /* ibv_reg_dmabuf_mr(domain, dmabuf.offset, dmabuf.length, (uint64_t)ring, dmabuf.descriptor, access) */
    printf("exported as a dma-buf: offset %" PRIu64 ", length %" PRIu64 "\n", dmabuf.offset, dmabuf.length);
    close(dmabuf.descriptor);
  }

  memset(packets, 0, ring_bytes);
  require(cuMemcpyDtoH(packets, (CUdeviceptr)ring, ring_bytes) == CUDA_SUCCESS, "read the ring back");
  for (uint32_t slot = 0; slot < slots; ++slot) {
    unsigned char expected[packet_bytes];
    write_packet(expected, slot);
    require(memcmp(packets + (size_t)slot * slot_bytes, expected, packet_bytes) == 0, "find a packet intact");
  }
  printf("%d packets of %d bytes read back intact\n", slots, packet_bytes);
  free(packets);
  return hugefirst_free(HUGEFIRST_DEVICE, ring);
}
