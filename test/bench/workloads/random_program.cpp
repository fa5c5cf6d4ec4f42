// A program that nobody tuned for, drawn from a seed. It checks its blocks' contents as it goes.
//
// It prints each phase with its time, then "metric=<seconds>", and idles until its standard input ends.
#include <malloc.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <semaphore>
#include <thread>
#include <utility>
#include <vector>

#include "drawn_phase.hpp"

using namespace drawn;

namespace {

struct Block {
  char* start = nullptr;
  std::size_t size = 0;
  char mark = 0;  // In its first byte.
  bool is_mapped = false;
};

void check(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "random_program: %s\n", what);
  std::abort();
}

// One call site for everything, as far up as anyone looks. Language runtimes are like this.
template <int depth = 6>
[[gnu::noipa]] char* obtain(void* old, std::size_t size, std::size_t alignment, bool is_zeroed) {
  void* block = nullptr;
  if constexpr (depth != 0) {
    block = obtain<depth - 1>(old, size, alignment, is_zeroed);
  } else {
    block = alignment != 0 ? memalign(alignment, size) : is_zeroed ? std::calloc(1, size) : std::realloc(old, size);
    check(block != nullptr && reinterpret_cast<std::uintptr_t>(block) % std::max<std::size_t>(alignment, 16) == 0,
          "no block, or a misaligned one");
  }
  asm volatile("" : : "r"(block) : "memory");
  return static_cast<char*>(block);
}

char* checked(void* mapping) {
  check(mapping != MAP_FAILED, "mmap or mremap failed");
  return static_cast<char*>(mapping);
}

char* map(std::size_t size, Source source) {
  const int protection = source == Source::committed ? PROT_NONE : PROT_READ | PROT_WRITE;
  char* const start = checked(mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (source == Source::committed) check(mprotect(start, size, PROT_READ | PROT_WRITE) == 0, "mprotect failed");
  if (source == Source::purged) check(madvise(std::memset(start, 1, size), size, MADV_DONTNEED) == 0, "madvise failed");
  return start;
}

void release(Block& block) {
  check(block.start == nullptr || *block.start == block.mark, "a block has changed");
  block.is_mapped ? check(munmap(block.start, block.size) == 0, "munmap failed") : std::free(block.start);
  block = {};
}

class Worker {
 public:
  Worker(const Phase& phase, std::uint64_t seed)
      : phase_(phase), random_(seed), live_(std::max<std::size_t>(1, phase.live_blocks() / phase.thread_count)) {
    for (std::size_t& size : sizes_) size = static_cast<std::size_t>(random_.between(phase.min_bytes, phase.max_bytes));
  }

  Block make() {
    Block block{nullptr, any_size(), static_cast<char>(1 + random_.below(100)), phase_.source != Source::malloc};
    const std::size_t alignment = random_.happens(phase_.align_chance) ? random_.one_of(64U, 64U, 256U, 4096U) : 0;
    const bool is_zeroed = alignment == 0 && random_.happens(phase_.calloc_chance);
    const Touch touch = phase_.touch == Touch::mixed ? static_cast<Touch>(random_.below(5)) : phase_.touch;
    const Resize resize = random_.happens(phase_.resize_chance) ? phase_.resize : Resize::none;
    const std::size_t whole = block.size;
    if (resize == Resize::doubling) block.size = whole / 16 + 1;
    block.start = block.is_mapped ? map(block.size, phase_.source) : obtain(nullptr, block.size, alignment, is_zeroed);
    check(!(is_zeroed || block.is_mapped) || (block.start[0] == 0 && block.start[block.size / 2] == 0),
          "a new block holds more than zeros");
    use(block, 0, touch);
    if (resize == Resize::halving) change(block, whole / 2 + 1, touch);
    if (resize == Resize::any_size) change(block, any_size(), touch);
    for (int step = 0; resize == Resize::small_steps && step < 16; ++step) change(block, block.size + 24, touch);
    while (resize == Resize::doubling && block.size < whole) change(block, std::min(whole, 2 * block.size), touch);
    return block;
  }

  void keep(Block block) { live_[make_room()] = block; }

  void run(std::size_t blocks) {
    for (std::size_t i = 0; i < blocks; ++i) {
      Block& slot = live_[make_room()];
      slot = make();
    }
  }

  void finish() {
    for (Block& block : live_) {
      if (!random_.happens(phase_.kept_share)) release(block);
    }
  }

 private:
  std::size_t any_size() { return sizes_[random_.below(sizes_.size())]; }

  void use(const Block& block, std::size_t from, Touch touch) const {
    std::size_t end = block.size;
    if (touch == Touch::share) end = static_cast<std::size_t>(static_cast<double>(end) * phase_.touched_share);
    if (touch == Touch::first_kilobyte) end = std::min<std::size_t>(end, 1024);
    if (touch == Touch::strided) {
      for (std::size_t at = from; at < end; at += 40'000) block.start[at] = 1;
    } else if (touch != Touch::later && from < end) {
      std::memset(block.start + from, touch == Touch::zeros ? 0 : 1, end - from);
    }
    *block.start = block.mark;
  }

  void change(Block& block, std::size_t size, Touch touch) const {
    const std::size_t old_size = std::exchange(block.size, size);
    block.start = block.is_mapped ? checked(mremap(block.start, old_size, size, MREMAP_MAYMOVE))
                                  : obtain(block.start, size, 0, false);
    check(*block.start == block.mark, "realloc lost the contents");
    use(block, old_size, touch);
  }

  // Returns an empty slot.
  std::size_t make_room() {
    const std::size_t count = live_.size();
    if (next_ == count) {
      for (const Block& block : live_) {
        if (phase_.touch == Touch::later) use(block, 0, Touch::all);
      }
      next_ = phase_.life == Life::stack ? random_.below(count) : 0;
      for (std::size_t i = count; phase_.life == Life::stack && i-- > next_;) release(live_[i]);
      for (std::size_t i = 0; phase_.life == Life::batch && i < count; ++i) release(live_[i]);
    }
    std::size_t slot = next_++;
    if (phase_.life == Life::random && live_[slot].start != nullptr) slot = random_.below(count);
    release(live_[slot]);
    return slot;
  }

  const Phase& phase_;
  Random random_;
  std::array<std::size_t, 251> sizes_{};
  std::vector<Block> live_;
  std::size_t next_ = 0;
};

void run_alone(const Phase& phase, std::uint64_t seed) {
  Worker worker(phase, seed);
  for (std::size_t part = 0; part <= phase.forks; ++part) {
    if (part != 0 && phase.threads == Threads::one) {
      const pid_t child = fork();
      if (child == 0) worker.run(10), _exit(0);
      int status = 1;
      check(waitpid(child, &status, 0) == child && status == 0, "a child failed");
    }
    worker.run(phase.blocks() / phase.thread_count / (phase.forks + 1) + 1);
  }
  worker.finish();
}

void hand_off(const Phase& phase, std::uint64_t seed) {
  const std::size_t batch = std::clamp<std::size_t>(phase.live_blocks() / 8, 1, 256), batches = phase.blocks() / batch;
  std::vector<Block> ring(4 * batch);
  std::atomic<std::size_t> written = 0, read = 0;
  Worker maker(phase, seed), keeper(phase, seed + 1);
  const std::jthread consumer([&] {
    for (std::size_t done = 0; done < batches; read = ++done) {
      while (written == done) std::this_thread::yield();
      for (std::size_t i = 0; i < batch; ++i) keeper.keep(ring[done % 4 * batch + i]);
    }
    keeper.finish();
  });
  for (std::size_t done = 0; done < batches; written = ++done) {
    while (done - read == 4) std::this_thread::yield();
    for (std::size_t i = 0; i < batch; ++i) ring[done % 4 * batch + i] = maker.make();
  }
}

void run(const Phase& phase, std::uint64_t seed) {
  if (phase.threads == Threads::one) return run_alone(phase, seed);
  if (phase.threads == Threads::handing_off) return hand_off(phase, seed);
  static std::counting_semaphore<> has_finished(0);
  std::vector<std::jthread> busy;
  for (std::size_t i = 0; i < phase.thread_count; ++i) {
    if (phase.threads == Threads::busy || phase.threads == Threads::short_lived) {
      if (phase.threads == Threads::short_lived) busy.clear();
      busy.emplace_back(run_alone, phase, seed + i);
      continue;
    }
    std::thread([phase, own_seed = seed + i] {
      run_alone(phase, own_seed);
      has_finished.release();
      while (true) pause();
    }).detach();
    has_finished.acquire();
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return std::fputs("usage: random_program SEED\n", stderr), 2;
  Random random(std::strtoull(argv[1], nullptr, 10));
  std::vector<Phase> phases;
  for (std::size_t count = 1 + random.below(4); phases.size() < count;) phases.emplace_back(random);
  // Some programs go back and forth between their phases.
  const int laps = phases.size() == 2 && random.happens(0.5) ? 3 : 1;
  double total = 0;
  for (int lap = 0; lap < laps; ++lap) {
    for (Phase& phase : phases) {
      // Or a crowd would keep a large block each.
      if (phase.live_blocks() < phase.thread_count || laps > 1) phase.kept_share = 0;
      const auto start = std::chrono::steady_clock::now();
      run(phase, random.next());
      const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
      std::printf("%.3f s: ", seconds);
      phase.print();
      total += seconds;
    }
  }
  std::printf("metric=%.4f\n", total);
  std::fflush(stdout);
  for (char ignored = 0; read(STDIN_FILENO, &ignored, 1) > 0;) {
  }
  _exit(0);
}
