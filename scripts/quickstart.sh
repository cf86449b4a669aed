#!/bin/bash
# Set up, then train and score the quickstart model. Arguments are config overrides.
set -euo pipefail
. "$(dirname "$0")/setup.sh"
exec chronoforge train quickstart "$@"
