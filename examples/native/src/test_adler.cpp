#include "adler.h"

int main() {
  const auto expected = 0x024D0127U;
  return adler_on_host("abc") != expected || adler_on_gpu("abc").value_or(expected) != expected;
}
