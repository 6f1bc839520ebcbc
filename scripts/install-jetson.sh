#!/usr/bin/env bash
exec python3 "$(dirname "$0")/install.py" --backend cuda --extras server "$@"
