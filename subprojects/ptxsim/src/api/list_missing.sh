#!/bin/sh
# Usage: list_missing.sh REAL_LIBCUDART
# Prints a weak definition of every function that the real runtime exports. Those that ptxsim does not replace stop the
# program by name, so none can reach the real runtime.
set -eu
symbols=$(nm --dynamic --defined-only "$1")
echo '#include "report.hpp"'
echo "$symbols" | sed -n 's/^[0-9a-f]* T \([A-Za-z0-9_]*\).*/extern "C" [[gnu::weak]] void \1() { ptxsim::unsupported("runtime function \1"); }/p'
