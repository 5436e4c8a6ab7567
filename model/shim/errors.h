#pragma once

#include <c10/util/Exception.h>

#include <string>

inline thread_local std::string last_error;

// No exception may reach Rust. One gives a null or false result, and its text goes to `last_error`.
template <typename Work>
auto caught(Work work) -> decltype(work()) {
  try {
    return work();
  } catch (const c10::Error& error) {
    last_error = error.what_without_backtrace();
  } catch (const std::exception& error) {
    last_error = error.what();
  }
  return {};
}
