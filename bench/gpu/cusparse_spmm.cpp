// cuSPARSE is loaded at run time: it is only a baseline, and is larger than everything else together.
#include <dlfcn.h>

#include "base/fail.h"
#include "baselines.h"
#include "runtime/arrays.h"

#if __has_include(<cusparse.h>)
#include <cusparse.h>

namespace featcache::bench {
namespace {

void* load_library() {
  for (const char* folder : {"", "/usr/local/cuda/lib64/", "/usr/local/cuda/lib/"}) {
    const std::string name = fmt::format("{}libcusparse.so.{}", folder, CUSPARSE_VER_MAJOR);
    if (void* library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
  }
  fail<Error>("there is no libcusparse.so.{}; put its folder on LD_LIBRARY_PATH", CUSPARSE_VER_MAJOR);
}

void* find_function(const char* name) {
  static void* const library = load_library();
  void* function = dlsym(library, name);
  if (function == nullptr) fail<Error>("cuSPARSE has no {}", name);
  return function;
}

void check(cusparseStatus_t status, const char* name) {
  if (status != CUSPARSE_STATUS_SUCCESS) fail<Error>("{} failed with status {}", name, static_cast<int>(status));
}

// NOLINTBEGIN(bugprone-macro-parentheses): the first argument is a name.
#define CALL(function, ...)                                                                    \
  do {                                                                                         \
    static const auto found = reinterpret_cast<decltype(&function)>(find_function(#function)); \
    check(found(__VA_ARGS__), #function);                                                      \
  } while (false)
// NOLINTEND(bugprone-macro-parentheses)

constexpr float kOne = 1;
constexpr float kZero = 0;
constexpr cusparseOperation_t kAsItIs = CUSPARSE_OPERATION_NON_TRANSPOSE;

cusparseDnMatDescr_t describe_dense(const Array& rows) {
  cusparseDnMatDescr_t matrix = nullptr;
  CALL(cusparseCreateDnMat, &matrix, rows.shape()[0], rows.shape()[1], rows.shape()[1], elements<void>(rows),
       CUDA_R_32F, CUSPARSE_ORDER_ROW);
  return matrix;
}

}  // namespace

// The handle and the descriptors last until the program ends.
std::vector<CusparseProduct> cusparse_products(const Graph& graph, const Array& rows, const Array& out, Stream stream) {
  cusparseHandle_t handle = nullptr;
  CALL(cusparseCreate, &handle);
  CALL(cusparseSetStream, handle, stream.handle());
  const Array wide = graph.indptr().to("cpu");
  const Array indptr =
      Array(std::vector<int32_t>(wide.values<int64_t>().begin(), wide.values<int64_t>().end())).to(rows.placement());
  const Array ones = Array(std::vector<float>(graph.num_edges(), 1)).to(rows.placement());
  cusparseDnMatDescr_t input = describe_dense(rows);
  cusparseDnMatDescr_t output = describe_dense(out);

  std::vector<CusparseProduct> products;
  for (const auto& [name, algorithm] : {std::pair{"cuSPARSE default", CUSPARSE_SPMM_ALG_DEFAULT},
                                        {"cuSPARSE CSR_ALG2", CUSPARSE_SPMM_CSR_ALG2},
                                        {"cuSPARSE CSR_ALG3", CUSPARSE_SPMM_CSR_ALG3}}) {
    cusparseSpMatDescr_t matrix = nullptr;
    CALL(cusparseCreateCsr, &matrix, graph.num_nodes(), graph.num_sources(), graph.num_edges(), elements<void>(indptr),
         elements<void>(graph.indices()), elements<void>(ones), CUSPARSE_INDEX_32I, CUSPARSE_INDEX_32I,
         CUSPARSE_INDEX_BASE_ZERO, CUDA_R_32F);
    size_t bytes = 0;
    CALL(cusparseSpMM_bufferSize, handle, kAsItIs, kAsItIs, &kOne, matrix, input, &kZero, output, CUDA_R_32F, algorithm,
         &bytes);
    const Array scratch = Array::empty({static_cast<int64_t>(bytes)}, kUInt8, rows.placement(), stream);
    CALL(cusparseSpMM_preprocess, handle, kAsItIs, kAsItIs, &kOne, matrix, input, &kZero, output, CUDA_R_32F, algorithm,
         elements<void>(scratch));
    const auto run = [=, keep = std::tuple(graph, indptr, ones), chosen = algorithm](const Array& from,
                                                                                     const Array& to) {
      CALL(cusparseDnMatSetValues, input, elements<void>(from));
      CALL(cusparseDnMatSetValues, output, elements<void>(to));
      CALL(cusparseSpMM, handle, kAsItIs, kAsItIs, &kOne, matrix, input, &kZero, output, CUDA_R_32F, chosen,
           elements<void>(scratch));
    };
    products.push_back({name, run});
  }
  return products;
}

}  // namespace featcache::bench

#else

std::vector<featcache::bench::CusparseProduct> featcache::bench::cusparse_products(const Graph&, const Array&,
                                                                                   const Array&, Stream) {
  fail<Error>("the toolkit that built this had no cusparse.h");
}

#endif
