#pragma once

#include <array>
#include <cstddef>

using Counts = std::array<unsigned long long, 256>;

// Throws std::runtime_error with HIP's message.
Counts count_bytes(const void* data, std::size_t size);
