#!/bin/sh
# Installs the programs that the tests start, if they are missing.
# With the argument `network`, also those of tests/network.
set -eu

missing=
command -v initdb >/dev/null || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 ||
    missing=postgresql
command -v mariadbd >/dev/null || [ -x /usr/sbin/mariadbd ] || missing="$missing mariadb-server-core"
command -v pgbouncer >/dev/null || [ -x /usr/sbin/pgbouncer ] || missing="$missing pgbouncer"
command -v chromium >/dev/null || missing="$missing chromium"
if [ "${1:-}" = network ]; then
    command -v ip >/dev/null || [ -x /usr/sbin/ip ] || missing="$missing iproute2"
    command -v vde_switch >/dev/null || missing="$missing vde-switch"
    command -v wirefilter >/dev/null || missing="$missing vde-wirefilter"
    command -v slurmd >/dev/null || [ -x /usr/sbin/slurmd ] || missing="$missing slurmd"
    command -v slurmctld >/dev/null || [ -x /usr/sbin/slurmctld ] || missing="$missing slurmctld"
    command -v sbatch >/dev/null || missing="$missing slurm-client"
fi
[ -n "$missing" ] || exit 0

if ! command -v apt-get >/dev/null; then
    echo "The tests need these programs on PATH: $missing" >&2
    exit 1
fi
as_root=
[ "$(id -u)" = 0 ] || as_root=sudo
echo "Installing $missing with apt-get."
$as_root apt-get update -qq
# shellcheck disable=SC2086
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $missing
