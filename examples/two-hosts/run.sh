#!/bin/sh
# The demo across two offices and a real nats-server, all on this machine. It leaves nothing behind.
# Run it with the environment that has postman[relay] active: `. .venv/bin/activate`.
set -eu
example=$(cd "$(dirname "$0")" && pwd)
PATH=$PATH:/usr/sbin
for program in postman tmux nats-server; do
  command -v $program >/dev/null || { echo "$program is missing; see docs/hosts.md" >&2; exit 1; }
done
unset TMUX TMUX_PANE POSTMAN_CONFIG POSTMAN_HOME POSTMAN_NODE POSTMAN_TEAM
scratch=$(mktemp -d /tmp/two-hosts-XXXXXX)  # short, as the path of tmux's socket must be

# Each host has a folder, a tmux server and a password of its own, as it would on its own machine.
on() {
  host=$1; shift
  (cd "$scratch/$host" && TMUX_TMPDIR=$PWD XDG_STATE_HOME=$PWD/state POSTMAN_RELAY_PASSWORD=$(cat password) "$@")
}
show() {
  host=$1; shift
  printf '\n%s$ postman %s\n' "$host" "$*"
  on "$host" postman "$@" --as human
}
clear_up() {
  for host in laptop builder; do
    on $host postman stop >/dev/null 2>&1 || true
    tmux -S "$scratch/$host/tmux-$(id -u)/default" kill-server 2>/dev/null || true
  done
  [ -z "${server-}" ] || { kill "$server" && wait "$server"; } || true
  rm -rf "$scratch"
}
trap clear_up EXIT
trap 'exit 1' INT TERM HUP

for host in laptop builder; do
  mkdir "$scratch/$host"
  echo "p$(od -An -N12 -tx1 /dev/urandom | tr -d ' \n')" >"$scratch/$host/password"
done
sed "s|/var/lib/nats|$scratch/nats|" "$example/nats.conf" >"$scratch/nats.conf"
LAPTOP_PASSWORD=$(cat "$scratch/laptop/password") BUILDER_PASSWORD=$(cat "$scratch/builder/password") \
  nats-server -c "$scratch/nats.conf" -p -1 --ports_file_dir "$scratch" -l "$scratch/nats.log" &
server=$!
until url=$(grep -soh 'nats://[0-9.:]*' "$scratch"/*.ports); do
  kill -0 $server && sleep 0.1 || exit 1
done
echo "nats-server listens at $url"

for host in builder laptop; do
  sed "s|nats://127.0.0.1:4222|$url|" "$example/postman.md" >"$scratch/$host/postman.md"
  on $host postman trust --yes >"$scratch/trusted" 2>&1 || { cat "$scratch/trusted" >&2; exit 1; }
  show $host host $host
  show $host up --detach
done

show laptop ask --timeout 2m -m "Make greet() reject empty names." >"$scratch/answer"
cat "$scratch/answer"
thread=$(sed -n 's/^in_reply_to: *//p' "$scratch/answer" | tr -d '"')
show builder thread "$thread"
show laptop status
