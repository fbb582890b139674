#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

// The Adler-32 checksum, by zlib.
std::uint32_t adler_on_host(std::string_view data);

// The same, or nothing where no GPU can be used.
std::optional<std::uint32_t> adler_on_gpu(std::string_view data);
