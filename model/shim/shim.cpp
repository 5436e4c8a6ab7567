// The parts of libtorch that tch does not reach. src/shim/mod.rs is the only caller.

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/record_function.h>
#include <dlfcn.h>
#include <omp.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/functions/utils.h>

#include <climits>
#include <cstdlib>
#include <utility>

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "errors.h"

namespace {

thread_local int64_t call_depth = 0;
thread_local int64_t call_count = 0;

std::unique_ptr<at::ObserverContext> enter_call(const at::RecordFunction&) {
  if (call_depth++ == 0) ++call_count;
  return nullptr;
}

void leave_call(const at::RecordFunction&, at::ObserverContext*) { --call_depth; }

using Multiply = void (*)(const void* matrix, const float* input, float* output, size_t rows);
using Release = void (*)(const void* matrix);

// The backward of a product with frozen weights, which is a product with their transpose.
struct ProductBackward : torch::autograd::Node {
  std::shared_ptr<const void> matrix;
  Multiply multiply;
  int64_t columns;

  torch::autograd::variable_list apply(torch::autograd::variable_list&& gradients) override {
    if (!gradients[0].defined()) return {at::Tensor()};
    auto upstream = gradients[0].contiguous();
    auto gradient = upstream.new_empty({upstream.size(0), columns});
    multiply(matrix.get(), upstream.const_data_ptr<float>(), gradient.data_ptr<float>(), upstream.size(0));
    return {gradient};
  }
};

}  // namespace

extern "C" {

const char* forage_last_error() { return last_error.c_str(); }

void forage_on_each_thread(void (*work)(const void*), const void* context) {
  at::parallel_for(0, at::get_num_threads(), 1, [&](int64_t, int64_t) { work(context); });
}

void forage_release_threads() { omp_pause_resource_all(omp_pause_soft); }

void forage_record_product(const at::Tensor* input, const at::Tensor* output, const void* matrix, Multiply multiply,
                           Release release) {
  std::shared_ptr<const void> owned(matrix, release);
  if (!torch::autograd::compute_requires_grad(*input)) return;
  std::shared_ptr<ProductBackward> node(new ProductBackward(), torch::autograd::deleteNode);
  node->matrix = std::move(owned);
  node->multiply = multiply;
  node->columns = input->size(1);
  node->set_next_edges(torch::autograd::collect_next_edges(*input));
  torch::autograd::set_history(*output, node);
}

at::Tensor* forage_flash_attention(const at::Tensor* query, const at::Tensor* key, const at::Tensor* value,
                                   const at::Tensor* query_offsets, const at::Tensor* key_offsets,
                                   int64_t most_queries, int64_t most_keys, int64_t window) {
  return caught([&] {
    // A window counts the query's own token, and 0 is none.
    const auto left = window > 0 ? std::optional<int64_t>(window - 1) : std::nullopt;
    const auto right = window > 0 ? std::optional<int64_t>(0) : std::nullopt;
    auto outputs = at::_flash_attention_forward(*query, *key, *value, *query_offsets, *key_offsets, most_queries,
                                                most_keys, /*dropout_p=*/0.0, /*is_causal=*/true,
                                                /*return_debug_mask=*/false, /*scale=*/std::nullopt, left, right);
    return new at::Tensor(std::get<0>(outputs));
  });
}

bool forage_backward(const at::Tensor* output, const at::Tensor* gradient) {
  return caught([&] { return torch::autograd::backward({*output}, {*gradient}), true; });
}

at::Tensor* forage_take_gradient(const at::Tensor* leaf) {
  return leaf->grad().defined() ? new at::Tensor(std::exchange(leaf->mutable_grad(), at::Tensor())) : nullptr;
}

bool forage_load_cuda() {
  if (dlopen("libtorch_cuda.so", RTLD_NOW | RTLD_GLOBAL)) return true;
  last_error = dlerror();
  return false;
}

void* forage_enter_scope(const char* name) {
  auto* scope = new at::RecordFunction(at::RecordScope::USER_SCOPE);
  if (scope->isActive()) scope->before(name);
  return scope;
}

void forage_leave_scope(void* scope) { delete static_cast<at::RecordFunction*>(scope); }

uint64_t forage_start_counting() {
  call_count = 0;
  return at::addThreadLocalCallback(at::RecordFunctionCallback(enter_call, leave_call));
}

int64_t forage_stop_counting(uint64_t handle) {
  at::removeCallback(handle);
  return call_count;
}

void forage_keep_freed_memory() {
#ifdef __GLIBC__
  mallopt(M_ARENA_MAX, 1);
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, INT_MAX);
#endif
}

void forage_exit(int status) { std::_Exit(status); }
}
