// What the bindings of typed graphs, their loaders and their datasets share.
#pragma once

#include "bridge.h"

/// An EdgeType is a tuple of three names.
template <>
struct nanobind::detail::type_caster<featcache::EdgeType> {
  NB_TYPE_CASTER(featcache::EdgeType, const_name("tuple[str, str, str]"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    std::tuple<std::string, std::string, std::string> names;
    if (!isinstance<nanobind::tuple>(source) || !try_cast(source, names)) return false;
    std::tie(value.source, value.relation, value.destination) = std::move(names);
    return true;
  }
  static handle from_cpp(const featcache::EdgeType& type, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return Py_BuildValue("sss", type.source.c_str(), type.relation.c_str(), type.destination.c_str());
  }
};

namespace featcache::python {

/// As (type, name), where the type of edges is its `EdgeType::name`.
template <class Value>
std::map<std::tuple<std::string, std::string>, Value> by_type_and_name(const std::map<FeatureKey, Value>& values) {
  std::map<std::tuple<std::string, std::string>, Value> plain;
  for (const auto& [key, value] : values) plain.emplace(std::tuple(key.type, key.name), value);
  return plain;
}

}  // namespace featcache::python
