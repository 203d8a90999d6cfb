#!/bin/sh
# Usage: expect.sh LIBRARY STATUS TEXT PROGRAM [ARGUMENT...]
# Runs PROGRAM on ptxsim. Passes if it exits with STATUS and its output contains TEXT.
library=$(realpath "$1") wanted_status=$2 wanted_text=$3
shift 3
output=$(LD_PRELOAD=$library "$@" 2>&1)
status=$?
printf '%s\n' "$output"
case $status:$output in
  "$wanted_status":*"$wanted_text"*) exit 0 ;;
esac
echo "expected exit $wanted_status and '$wanted_text', but the exit was $status"
exit 1
