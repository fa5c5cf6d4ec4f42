// What shim/arch/cuda_entry.S jumps to for each function in the list, with the parameters that cuda.h declares.
#include <string_view>
#include <tuple>

#include "shim/cuda/allocation_handlers.hpp"
#include "shim/cuda/context_handlers.hpp"
#include "shim/cuda/copy_handlers.hpp"
#include "shim/cuda/query_handlers.hpp"
#include "shim/cuda/resolver.hpp"
#include "shim/start.hpp"

namespace {

template <class... Parameters>
std::tuple<Parameters...> parameters_of(CUresult (*)(Parameters...));

// Only where the driver itself waits for the whole device may we. A stream may be waiting for the caller of any other.
consteval bool waits_for_device(std::string_view name) {
  return name == "cuMemFree_v2" || name == "cuMemFreeHost" || name == "cuMemHostUnregister";
}

constexpr bool is_null(auto first) { return first == decltype(first){}; }

}  // namespace

#define HF_PARAMETER(name, index) std::tuple_element_t<index, decltype(parameters_of(&::name))> a##index
#define HF_ARGUMENT(name, index) a##index
#define HF_EACH_1(F, name) F(name, 0)
#define HF_EACH_2(F, name) HF_EACH_1(F, name), F(name, 1)
#define HF_EACH_3(F, name) HF_EACH_2(F, name), F(name, 2)
#define HF_EACH_4(F, name) HF_EACH_3(F, name), F(name, 3)
#define HF_EACH_5(F, name) HF_EACH_4(F, name), F(name, 4)
#define HF_EACH_6(F, name) HF_EACH_5(F, name), F(name, 5)
#define HF_EACH_7(F, name) HF_EACH_6(F, name), F(name, 6)
#define HF_EACH_8(F, name) HF_EACH_7(F, name), F(name, 7)
#define HF_EACH_9(F, name) HF_EACH_8(F, name), F(name, 8)

#define HF_EXPORT(name, count, handler)                                                       \
  extern "C" CUresult hugefirst_##name(HF_EACH_##count(HF_PARAMETER, name)) {                 \
    using namespace hf;                                                                       \
    using namespace hf::cuda;                                                                 \
    if (!ensure_started() || !find_driver()) return CUDA_ERROR_NOT_INITIALIZED;               \
    const Real<decltype(::name)> real{driver.name, __builtin_return_address(0)};              \
    if (driver_state == DriverState::forked) return real(HF_EACH_##count(HF_ARGUMENT, name)); \
    pinning::unpin_discarded();                                                               \
    if (waits_for_device(#name) && !is_null(a0)) pinning::release_freed_blocks();             \
    return handler(real, HF_EACH_##count(HF_ARGUMENT, name));                                 \
  }

HF_INTERCEPTED_FUNCTIONS(HF_EXPORT)
