"""The libraries and symbols of NVIDIA's and AMD's GPU toolkits. Symbol names are mangled."""

import re
from typing import NamedTuple

# A pattern for the toolkits' library names, between "lib" and the first dot.
LIBRARIES = (
    r"cu(?:da|dart|blas|blasLt|dnn\w*|fftw?|file|pti|rand|solver(?:Mg)?|sparse(?:Lt)?|tensor)"
    r"|nv(?:rtc|JitLink|ToolsExt|idia-ml|infer(?:_plugin)?|jpeg)|nccl"
    r"|amdhip64|hip(?:blas|blaslt|fft|rand|rtc|solver|sparse)"
    r"|roc(?:blas|fft|rand|solver|sparse|tracer64|tx64)|rccl|MIOpen"
)

# What a machine without a GPU is expected to lack.
OPTIONAL_LIBRARY = re.compile(
    rf"lib(?:{LIBRARIES}|nv\w+|nvidia-[\w-]+|npp\w*|cu(?:tensor|quantum|statevec|dss)\w*"
    r"|hsa-\w+|amd_\w+|OpenCL|ze_\w+|sycl)\."
)
TOPIC = re.compile(r"cuda|gpu|nvidia|nvml|rocm|\bhip|opencl|driver", re.IGNORECASE)


class Runtime(NamedTuple):
    label: str
    names: re.Pattern[str]
    flag: str  # links it


# The names that start with two underscores are called by the code that nvcc and hipcc generate.
RUNTIMES = (
    Runtime("the CUDA runtime", re.compile(r"(?:__)?cuda[A-Z]"), "-lcudart"),
    Runtime("the CUDA driver", re.compile(r"cu[A-Z]"), "-lcuda"),
    Runtime("the HIP runtime", re.compile(r"(?:__)?hip[A-Z]"), "-lamdhip64"),
)
# What TensorFlow compiles only for a GPU: namespaces such as stream_executor::gpu, and names such
# as BaseGPUDevice or a template over Eigen::GpuDevice.
TENSORFLOW_NAME = re.compile(r"3gpu|4cuda|4rocm|Gpu|GPU|Cuda|CUDA")
