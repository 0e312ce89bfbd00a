#!/bin/sh
# Installs Debian or Ubuntu packages without starting their services, now or at the next boot. Run it as root.
set -eu

policy=/usr/sbin/policy-rc.d
earlier_policy=$policy.before-warren

enabled_units() {
  systemctl list-unit-files --state=enabled --no-legend 2>/dev/null | cut -d ' ' -f 1
}

restore() {
  rm -f "$policy"
  if [ -e "$earlier_policy" ] || [ -L "$earlier_policy" ]; then mv "$earlier_policy" "$policy"; fi
  for unit in $(enabled_units | grep -vxF "${enabled_before:-none}"); do
    systemctl disable --quiet "$unit" || echo "Could not disable $unit" >&2
  done
}

enabled_before=$(enabled_units)
apt-get update -qq

# Packages ask this script before they start a service, and 101 means no.
if [ -e "$policy" ] || [ -L "$policy" ]; then mv "$policy" "$earlier_policy"; fi
trap restore EXIT
trap 'exit 130' HUP INT TERM
printf '#!/bin/sh\nexit 101\n' >"$policy"
chmod 755 "$policy"

DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 apt-get install -y -q --no-install-recommends "$@"
