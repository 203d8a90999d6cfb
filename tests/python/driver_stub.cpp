// The CUDA calls that torch makes and the simulator lacks. With them torch can allocate, copy and use streams there.
#include <dlfcn.h>

namespace {

int succeed() { return 0; }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): CUDA's names.
extern "C" {

int cuDevicePrimaryCtxGetState(int /*device*/, unsigned* flags, int* active) {
  *flags = 0;
  *active = 1;
  return 0;
}

int cuCtxGetCurrent(void** context) {
  static int the_context = 0;
  *context = &the_context;
  return 0;
}

int cuDeviceGetAttribute(int* value, int /*attribute*/, int /*device*/) {
  *value = 0;
  return 0;
}

int cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned /*version*/,
                                     unsigned long long /*flags*/, int* found) {
  void* defined = dlsym(RTLD_DEFAULT, name);
  *function = defined != nullptr ? defined : reinterpret_cast<void*>(&succeed);
  if (found != nullptr) *found = 0;
  return 0;
}

int cudaEventRecord(void* event, void* stream);
int cudaEventRecordWithFlags(void* event, void* stream, unsigned /*flags*/) { return cudaEventRecord(event, stream); }

int cudaStreamGetCaptureInfo(void* /*stream*/, int* status, unsigned long long* id) {
  *status = 0;
  if (id != nullptr) *id = 0;
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
