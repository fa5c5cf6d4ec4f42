// The few instructions that C++ has no words for, and the numbers of the ABI. Both files have the same names.
#pragma once

#ifdef __aarch64__
#include "os/arch/aarch64.hpp"
#else
#include "os/arch/x86_64.hpp"
#endif
