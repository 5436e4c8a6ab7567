#pragma once

#include <c10/util/Exception.h>
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <string>

// Loads a shared library from bytes that the binary holds. It stays loaded, and so its file stays open.
inline void* load_embedded(const char* library, size_t size) {
  const int file = memfd_create("forage-shim", MFD_CLOEXEC);
  TORCH_CHECK(file >= 0 && write(file, library, size) == static_cast<ssize_t>(size), "cannot unpack a library");
  void* handle = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
  TORCH_CHECK(handle, dlerror());
  return handle;
}
