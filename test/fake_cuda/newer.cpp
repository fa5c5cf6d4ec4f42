// Functions that not every cuda.h declares, each by way of an older one that behaves alike.
#include "gpu/cuda/cuda_functions.hpp"
#include "state.hpp"

namespace {

template <std::size_t index, class... Parameters>
std::tuple_element_t<index, std::tuple<Parameters...>> parameter_of(CUresult (*)(Parameters...));

}  // namespace

#define PARAMETER(name, index) decltype(parameter_of<index>(name))

// NOLINTBEGIN(readability-named-parameter)
CUresult cuStreamBeginCaptureToCig(CUstream stream, PARAMETER(cuStreamBeginCaptureToCig, 1)) {
  return cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_RELAXED);
}

CUresult cuStreamEndCaptureToCig(CUstream stream) {
  CUgraph graph = nullptr;
  return cuStreamEndCapture(stream, &graph);
}

CUresult cuStreamBeginRecaptureToGraph(CUstream stream, CUstreamCaptureMode mode, CUgraph,
                                       PARAMETER(cuStreamBeginRecaptureToGraph, 3), void*) {
  return cuStreamBeginCapture_v2(stream, mode);
}

CUresult cuGreenCtxCreate(PARAMETER(cuGreenCtxCreate, 0), PARAMETER(cuGreenCtxCreate, 1), CUdevice device,
                          unsigned int) {
  FAKE_ENTER();
  return fake::check_device(device);
}
// NOLINTEND(readability-named-parameter)
