from featcache import _native
from featcache._arguments import DeviceLike, StreamLike, device_name, device_number, stream_handle


def num_gpus() -> int:
    """The number of CUDA devices; 0 without a working driver or in a build without CUDA."""
    return _native.num_gpus()


def gpu_name(device: DeviceLike = 0) -> str:
    """The device's product name. If this build cannot run on it, raises a DeviceError with the cause and the cure."""
    return _native.gpu_name(device_number(device))


def synchronize(device: DeviceLike, stream: StreamLike = None) -> None:
    """Blocks until the work queued on the stream is done."""
    _native.synchronize(device_name(device), stream_handle(stream))


def release_idle_memory(device: DeviceLike) -> None:
    """Gives the memory that dropped arrays left in the pool back to the system.

    It may wait for the device, so do not call it while any thread captures a CUDA graph.
    """
    _native.release_idle_memory(device_name(device))


def num_threads() -> int:
    return _native.num_threads()


def set_num_threads(count: int) -> None:
    """Threads per CPU kernel, for the whole process. The default is the number of CPUs that it may use."""
    _native.set_num_threads(count)
