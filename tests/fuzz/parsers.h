// Each gives any bytes to a parser. They throw only if it does something other than accept or refuse them.
#pragma once

#include <string_view>

namespace featcache::test {

void try_npy(std::string_view bytes);
/// The first byte gives the hints.
void try_table(std::string_view bytes);
void try_manifest(std::string_view bytes);
void try_pickle(std::string_view bytes);
void try_safetensors(std::string_view bytes);

}  // namespace featcache::test
