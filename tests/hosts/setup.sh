#!/bin/sh
# Debian puts nats-server in /usr/sbin, which a user's PATH may lack.
set -eu
PATH=$PATH:/usr/sbin
sh .ci/need nats-server
sh .ci/need openssl
