// string_view names this function on paths that the optimiser removes, but only after the linker has followed the name.
// libstdc++'s definition would bring the exception runtime in, which allocates at start-up.
#include <cstdlib>
#include <string_view>

void std::__throw_out_of_range_fmt(const char* /*format*/, ...) { std::abort(); }
