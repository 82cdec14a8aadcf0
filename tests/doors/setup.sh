#!/bin/sh
# Install the independent MCP and A2A clients into .cache/doors/.
set -eu
cd "$(dirname "$0")/../.."
cmp -s tests/doors/package.json .cache/doors/installed && exit 0
sh .ci/need npm nodejs npm
mkdir -p .cache/doors
cp tests/doors/package.json .cache/doors/
npm install --prefix .cache/doors --ignore-scripts --no-audit --no-fund --loglevel error
cp tests/doors/package.json .cache/doors/installed
