// libFuzzer's entry point, for the reader that FD_READER names.
#include <cstdint>

#include "fuzz/readers.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const fd::fuzz::Reader reader = fd::fuzz::readers().at(FD_READER);
  reader({reinterpret_cast<const char*>(data), size});
  return 0;
}
