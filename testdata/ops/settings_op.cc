// An op that has TensorFlow fill in a message of its own.
#include "settings.pb.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/env.h"

using namespace tensorflow;

REGISTER_OP("ReadSettings").Input("file: string").Output("text: string");

namespace {

class ReadSettings : public OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(OpKernelContext* context) override {
    demo::Settings settings;
    std::string file = context->input(0).scalar<tstring>()();
    OP_REQUIRES_OK(context, ReadTextProto(context->env(), file, &settings));
    const auto* pool = settings.GetDescriptor()->file()->pool();
    Tensor* output;
    OP_REQUIRES_OK(context, context->allocate_output(0, {}, &output));
    output->scalar<tstring>()() =
        settings.name() + " " + settings.tags(0) +
        (pool->FindMessageTypeByName("tensorflow.OpDef") ? " one-pool" : " two-pools");
  }
};

}  // namespace

REGISTER_KERNEL_BUILDER(Name("ReadSettings").Device(DEVICE_CPU), ReadSettings);
