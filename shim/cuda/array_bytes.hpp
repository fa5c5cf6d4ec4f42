// The bytes of a CUDA array's elements. The driver's own layout, which it does not tell, is somewhat larger.
#pragma once

#include <algorithm>
#include <cstddef>

#include "core/size.hpp"
#include "gpu/cuda/cuda_functions.hpp"

namespace hf::cuda {

constexpr std::size_t element_bits(CUarray_format format, unsigned int channels) noexcept {
  switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
    case CU_AD_FORMAT_UNORM_INT8X1 ... CU_AD_FORMAT_UNORM_INT8X4:
    case CU_AD_FORMAT_SNORM_INT8X1 ... CU_AD_FORMAT_SNORM_INT8X4:
      return std::size_t{8} * channels;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
      return std::size_t{32} * channels;
    case CU_AD_FORMAT_BC1_UNORM ... CU_AD_FORMAT_BC7_UNORM_SRGB:
      return 8;
    case CU_AD_FORMAT_NV12:
      return 12;
    default:
      return std::size_t{16} * channels;
  }
}

inline std::size_t array_bytes(const CUDA_ARRAY3D_DESCRIPTOR& array, unsigned int levels = 1) noexcept {
  // These get their memory from cuMemCreate.
  if ((array.Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)) != 0) return 0;
  const bool depth_is_layers = (array.Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP)) != 0;
  double bits = 0;
  for (unsigned int level = 0; level < std::clamp(levels, 1U, 32U); ++level) {
    const auto at_level = [](std::size_t extent, unsigned int halvings) {
      return static_cast<double>(std::max<std::size_t>(extent >> halvings, 1));
    };
    bits += at_level(array.Width, level) * at_level(array.Height, level) *
            at_level(array.Depth, depth_is_layers ? 0 : level);
  }
  bits *= static_cast<double>(element_bits(array.Format, array.NumChannels));
  return bits / 8 > static_cast<double>(max_block_bytes) ? unlimited : static_cast<std::size_t>(bits / 8);
}

inline std::size_t array_bytes(const CUDA_ARRAY_DESCRIPTOR& array) noexcept {
  return array_bytes(CUDA_ARRAY3D_DESCRIPTOR{array.Width, array.Height, 0, array.Format, array.NumChannels, 0});
}

}  // namespace hf::cuda
