// The whole public API.
#pragma once

#include "featcache/array.h"
#include "featcache/dataset.h"
#include "featcache/device.h"
#include "featcache/dtype.h"
#include "featcache/error.h"
#include "featcache/feature.h"
#include "featcache/feature_store.h"
#include "featcache/future.h"
#include "featcache/graph.h"
#include "featcache/lease.h"
#include "featcache/loader.h"
#include "featcache/sample.h"
#include "featcache/spmm.h"
#include "featcache/tiers.h"
