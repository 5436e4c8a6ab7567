// Names scopes for profilers, and traces the calls that libtorch's dispatcher sees. src/shim/trace.rs is the only
// caller.

#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>

#include <sstream>
#include <string_view>

namespace {

thread_local std::string trace;
thread_local int depth = 0;
// A wait within another one, such as the copy within a download, is the same wait.
thread_local int open_waits = 0;

// Whether this call would make the host wait if its tensors were on a GPU.
bool waits_for_device(const at::RecordFunction& call) {
  const std::string_view name = call.name();
  if (name == "aten::copy_") {
    const auto inputs = call.inputs();
    const bool is_blocking = inputs.size() < 3 || !inputs[2].toBool();
    return is_blocking && inputs[0].toTensor().device() != inputs[1].toTensor().device();
  }
  return name == "forage::download" || name == "aten::_local_scalar_dense" || name == "aten::nonzero" ||
         name == "aten::equal";
}

// A JSON list of the tensors among `values`.
std::string describe(c10::ArrayRef<const c10::IValue> values) {
  std::ostringstream json;
  const char* separator = "";
  const auto add = [&](const at::Tensor& tensor) {
    if (!tensor.defined() || !tensor.has_storage()) return;
    json << separator << R"({"storage":)" << reinterpret_cast<uintptr_t>(tensor.storage().data()) << R"(,"offset":)"
         << tensor.storage_offset() << R"(,"shape":)" << tensor.sizes() << "}";
    separator = ",";
  };
  for (const auto& value : values) {
    if (value.isTensor()) add(value.toTensor());
    if (value.isTensorList()) {
      for (const at::Tensor& tensor : value.toTensorVector()) add(tensor);
    }
  }
  return "[" + json.str() + "]";
}

// A call's inputs can be read only as it starts.
struct OpenCall : at::ObserverContext {
  std::string inputs;
  bool waits;
};

std::unique_ptr<at::ObserverContext> start_call(const at::RecordFunction& call) {
  auto open = std::make_unique<OpenCall>();
  open->inputs = describe(call.inputs());
  open->waits = waits_for_device(call);
  open_waits += open->waits;
  ++depth;
  return open;
}

void end_call(const at::RecordFunction& call, at::ObserverContext* context) {
  const auto& open = *static_cast<OpenCall*>(context);
  --depth;
  open_waits -= open.waits;
  const auto outputs = describe(c10::ArrayRef<const c10::IValue>(call.outputs().data(), call.outputs().size()));
  std::ostringstream line;
  line << R"({"name":")" << call.name() << R"(","depth":)" << depth << R"(,"waits":)" << std::boolalpha
       << (open.waits && open_waits == 0) << R"(,"inputs":)" << open.inputs << R"(,"outputs":)" << outputs << "}\n";
  trace += line.str();
}

}  // namespace

extern "C" {

void* forage_enter_scope(const char* name) {
  auto* scope = new at::RecordFunction(at::RecordScope::USER_SCOPE);
  if (scope->isActive()) scope->before(name, c10::ArrayRef<const c10::IValue>());
  return scope;
}

void forage_leave_scope(void* scope) { delete static_cast<at::RecordFunction*>(scope); }

uint64_t forage_start_trace() {
  trace.clear();
  auto callback = at::RecordFunctionCallback(start_call, end_call);
  return at::addThreadLocalCallback(callback.needsInputs(true).needsOutputs(true));
}

// A line of JSON for each call, in the order in which they ended. It is valid until this thread's next trace.
const char* forage_stop_trace(uint64_t handle) {
  at::removeCallback(handle);
  return trace.c_str();
}
}
