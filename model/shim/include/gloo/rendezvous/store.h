#pragma once

#include <chrono>
#include <string>
#include <vector>

namespace gloo::rendezvous {

// What libtorch's adapter overrides. Only libtorch itself creates or calls one.
struct Store {
  virtual ~Store();
  virtual void set(const std::string&, const std::vector<char>&) = 0;
  virtual std::vector<char> get(const std::string&) = 0;
  virtual void wait(const std::vector<std::string>&) = 0;
  virtual void wait(const std::vector<std::string>&, const std::chrono::milliseconds&) = 0;
};

}  // namespace gloo::rendezvous
