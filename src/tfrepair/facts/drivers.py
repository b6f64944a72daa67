"""How a Linux graphics or compute driver is found at run time."""

from typing import NamedTuple


class Dispatcher(NamedTuple):
    """A library that programs use, and that opens a driver with dlopen."""

    stem: str  # how its file name starts
    manifests: tuple[str, ...] = ()  # globs for files that name a driver, under MANIFEST_FOLDERS
    variables: tuple[str, ...] = ()  # each lists manifests that replace those
    drivers: tuple[str, ...] = ()  # globs for drivers, in the system's library folders


MANIFEST_FOLDERS = ("/etc", "/usr/local/share", "/usr/share")
# Mesa's drivers are one file under many names. This one runs without a graphics card.
_MESA = ("dri/swrast_dri.so", "libgallium-*.so")
DISPATCHERS = (
    Dispatcher(
        "libEGL", ("glvnd/egl_vendor.d/*.json",), ("__EGL_VENDOR_LIBRARY_FILENAMES",), _MESA
    ),
    Dispatcher("libGL.", drivers=("libGLX_*.so.0", *_MESA)),
    Dispatcher("libGLX.", drivers=("libGLX_*.so.0", *_MESA)),
    Dispatcher("libOSMesa", drivers=("libOSMesa.so.?",)),
    Dispatcher("libvulkan", ("vulkan/icd.d/*.json",), ("VK_DRIVER_FILES", "VK_ICD_FILENAMES")),
    Dispatcher("libOpenCL", ("OpenCL/vendors/*.icd",)),
)
