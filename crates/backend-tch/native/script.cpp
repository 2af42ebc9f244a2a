// TorchScript modules. tch's `CModule` hides a module's arguments and buffers, casts integer buffers along with the
// weights, and leaks its inputs whenever `forward` fails, which a search makes it do on purpose.

#include <caffe2/serialize/inline_container.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/serialization/import.h>

#include <unordered_set>

#include "guard.h"

using torch::jit::Module;
using OnName = void (*)(void* list, const char* name, bool flag);
using OnTensor = void (*)(void* list, const char* name, const at::Tensor* tensor);

namespace {

void each_tensor(const c10::IValue& value, void* list, OnTensor add) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) add(list, "", &value.toTensor());
  } else if (value.isTuple()) {
    for (const auto& element : value.toTupleRef().elements()) each_tensor(element, list, add);
  } else if (value.isList()) {
    for (const auto& element : value.toListRef()) each_tensor(element, list, add);
  } else if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) each_tensor(entry.value(), list, add);
  }
}

}  // namespace

extern "C" {

const char* batchfit_archive_records(const char* path, void* list, OnName add) {
  return guard([&] {
    caffe2::serialize::PyTorchStreamReader archive(path);
    for (const auto& name : archive.getAllRecords()) add(list, name.c_str(), false);
  });
}

const char* batchfit_script_load(const char* path, const char* device, Module** module) {
  return guard([&] { *module = new Module(torch::jit::load(std::string(path), c10::Device(device))); });
}

void batchfit_script_free(Module* module) { delete module; }

const char* batchfit_script_is_training(const Module* module, bool* training) {
  return guard([&] { *training = module->is_training(); });
}

// A trace has the mode that it was made in built into its code, and so never reads this attribute.
const char* batchfit_script_follows_mode(const Module* module, bool* follows) {
  return guard([&] {
    const std::string code = module->dump_to_str(true, false, false);
    *follows = code.find("prim::GetAttr[name=\"training\"]") != std::string::npos;
  });
}

// The flag says that an argument has no default.
const char* batchfit_script_arguments(const Module* module, bool* has_forward, void* list, OnName add) {
  return guard([&] {
    const auto forward = module->find_method("forward");
    *has_forward = forward.has_value();
    if (!forward) return;
    for (const auto& argument : c10::ArrayRef(forward->function().getSchema().arguments()).slice(1)) {
      add(list, argument.name().c_str(), !argument.default_value().has_value());
    }
  });
}

// The parameters, or else the buffers. A tied weight is listed once.
const char* batchfit_script_tensors(const Module* module, bool parameters, void* list, OnTensor add) {
  return guard([&] {
    std::unordered_set<const c10::TensorImpl*> seen;
    const auto add_all = [&](const auto& slots) {
      for (const auto& slot : slots) {
        if (slot.value.defined() && seen.insert(slot.value.unsafeGetTensorImpl()).second) {
          add(list, slot.name.c_str(), &slot.value);
        }
      }
    };
    parameters ? add_all(module->named_parameters()) : add_all(module->named_buffers());
  });
}

// Without `names`, the inputs are passed by position.
const char* batchfit_script_forward(Module* module, bool training, const at::Tensor* const* inputs,
                                    const char* const* names, size_t count, void* list, OnTensor add) {
  return guard([&] {
    // The optimiser specialises the graph to the first shapes that it sees, so a peak would depend on earlier trials.
    torch::jit::GraphOptimizerEnabledGuard unoptimised(false);
    // A frozen module has no mode.
    if (module->hasattr("training") && module->is_training() != training) module->train(training);
    std::vector<c10::IValue> by_position;
    torch::jit::Kwargs by_name;
    for (size_t index = 0; index < count; ++index) {
      if (names != nullptr) {
        by_name.emplace(names[index], *inputs[index]);
      } else {
        by_position.emplace_back(*inputs[index]);
      }
    }
    each_tensor(module->forward(std::move(by_position), by_name), list, add);
  });
}
}
