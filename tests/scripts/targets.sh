#!/bin/sh
# Prints the Makefile's phony targets, which are the ones that people run.
cd "$(dirname "$0")/../.." || exit
MAKEFLAGS='' make --print-data-base --question FORCE | sed -n 's/^\.PHONY: //p' | tr ' ' '\n'
