/* A library with static data. */
__attribute__((visibility("default"))) char large_array[64 << 20];
