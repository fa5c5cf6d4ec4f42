#include "test/calls/sequence_region.hpp"

#include <csetjmp>
#include <cstdarg>

namespace test {
namespace {

sigjmp_buf after_fault;
volatile sig_atomic_t expects_fault;

template <class Access>
[[gnu::noinline]] bool survives(Access access) {
  if (sigsetjmp(after_fault, 0) != 0) return false;
  expects_fault = 1;
  asm volatile("" ::: "memory");
  access();
  asm volatile("" ::: "memory");
  expects_fault = 0;
  return true;
}

char letter_in(const char* page) {
  char first = 0, last = 0;
  if (!survives([&] { first = page[0], last = page[page_size - 1]; })) return '!';
  if (first != last) return '?';
  return first == 0 ? '.' : first > ' ' && first <= '~' ? first : '#';
}

}  // namespace

void log_line(const char* format, ...) {
  char line[256];
  va_list values;
  va_start(values, format);
  const int length = std::min<int>(std::vsnprintf(line, sizeof line, format, values), sizeof line - 1);
  va_end(values);
  line[length] = '\n';
  raw_call(SYS_write, STDOUT_FILENO, line, length + 1);
}

void catch_faults() {
  struct sigaction action {};
  action.sa_handler = [](int) {
    if (expects_fault == 0) fail_step("crashes");
    expects_fault = 0;
    siglongjmp(after_fault, 1);
  };
  action.sa_flags = SA_NODEFER;
  for (const int number : {SIGSEGV, SIGBUS}) sigaction(number, &action, nullptr);
}

std::size_t Region::write(std::size_t first, std::size_t count, char letter) const {
  std::size_t done = 0;
  while (done < count && survives([&] { std::memset(page(first + done), letter, page_size); })) ++done;
  return done;
}

Region::Sample Region::sample(unsigned long seed) const {
  Dice dice(seed);
  Sample letters{};
  for (std::size_t i = 0; i + 1 < letters.size(); ++i) {
    // First the edges of the latest call, then its inside, and then the whole region.
    const std::size_t edges[] = {focus_first + pages - 1, focus_first, focus_first + focus_count + pages - 1,
                                 focus_first + focus_count};
    const std::size_t number = i < 4    ? edges[i]
                               : i < 16 ? focus_first + dice.below(focus_count + 1)
                                        : dice.below(pages);
    letters[i] = letter_in(page(number % pages));
  }
  return letters;
}

Region::Sample Region::sample_in_a_child(unsigned long seed) const {
  static auto* const answer =
      reinterpret_cast<Sample*>(raw_call(SYS_mmap, 0, page_size, read_write, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  // Hidden pages are a hole in the child, where any fork handler is free to map something.
  const pid_t child = may_be_hidden ? raw_fork() : fork();
  if (child == 0) *answer = sample(seed), raw_exit(0);
  if (ending_of(child) != "exit 0") fail_step("the child has failed");
  return *answer;
}

}  // namespace test
