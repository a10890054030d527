#!/bin/bash
# Brings a host in line with the fleet's parameters: configuration, secrets,
# package and pushed metrics. A step that fails leaves in place what the host has.
#
#   sync.sh FOLDER
#
# FOLDER holds a checked package.deb, and its contents under files/. The caller
# exports `parameter NAME`, which prints a parameter, and sets TMPDIR to a private
# folder in memory. The startup lines in docs/deploying.md do so. They cannot be
# edited without replacing every VM, so later releases must keep this contract.
#
# A host in the share that the parameter canary names hands over to that release's
# copy of this script, with CANARY_CONFIG set to the parameter of its configuration.
set -euo pipefail
umask 022

release=$1
etc=/etc/crater-sidecar
# It outlives a run that is killed between writing a file and the reload.
reload_due=/run/crater-sidecar-sync.reload
token=/run/crater-sidecar/identity.jwt
canary=${release%/*}/canary
in_canary=/run/crater-sidecar-sync.canary
status=0

complain() {
	echo "$*" >&2
	status=1
}

# put NAME MODE copies a fetched file into $etc.
put() {
	local from=$TMPDIR/$1 to=$etc/$1
	install -D -m "$2" "$from" "$to.new" && mv "$to.new" "$to" && return
	rm -f "$to.new"
	# A full disk refuses a new file, but the old one's block can be written over.
	[[ -s $to ]] && dd if="$from" of="$to" conv=notrunc status=none && truncate --reference="$from" "$to"
}

# update NAME MODE is put for a file that the daemon reads.
update() {
	cmp -s "$TMPDIR/$1" "$etc/$1" && return
	touch "$reload_due"
	put "$1" "$2" && echo "updated $etc/$1"
}

# settings PROGRAM prints the fetched configuration as that program reads it.
settings() {
	# A mistake in a receiver or the archive draws a warning, and the file is still used.
	"$1" config --lenient --json --config "$TMPDIR/config.toml"
}

is_installed() {
	[[ $(dpkg-query --show --showformat='${db:Status-Status}' "$1" 2>/dev/null) == installed ]]
}

sync_secrets() {
	local names name
	names=$(jq --raw-output '[.. | objects | .url_file, .secret_file | strings | select(test("^[\\w-]+$"))] | unique[]' <<<"$1")
	for name in $names; do
		if ! { parameter "secrets/$name" >"$TMPDIR/$name" && update "$name" 600; }; then
			complain "the secret $name was not updated: check the parameter secrets/$name"
		fi
	done
}

sync_package() {
	[[ -e $release/installed ]] && is_installed crater-sidecar && return
	# Unlike apt, dpkg goes back a version, and carries on after a run that was killed.
	dpkg --force-confold --install "$release/package.deb" && touch "$release/installed"
}

install_prometheus() {
	is_installed prometheus && return
	# The package would start a server that listens on every address.
	systemctl mask prometheus.service &&
		apt-get update --quiet &&
		DEBIAN_FRONTEND=noninteractive apt-get install --yes --quiet --no-install-recommends -o DPkg::Lock::Timeout=120 prometheus
}

sync_push() {
	local text verb=start
	text=$(parameter push) || return
	if [[ $text == off ]]; then
		systemctl stop crater-sidecar-push
		return
	fi
	install_prometheus || return
	echo "${text//@HOSTNAME@/$HOSTNAME}" >"$TMPDIR/push.yml"
	if ! cmp -s "$TMPDIR/push.yml" "$etc/push.yml"; then
		promtool check config "$TMPDIR/push.yml" >/dev/null && put push.yml 600 || return
		verb=restart
	fi
	systemctl "$verb" crater-sidecar-push
}

# sync_token gives the daemon the VM's identity, for an archive that takes a role.
sync_token() {
	[[ -s ${AWS_WEB_IDENTITY_TOKEN_FILE:-} ]] || return 0
	install -d -m 750 "${token%/*}" && install -m 600 "$AWS_WEB_IDENTITY_TOKEN_FILE" "$token.new" && mv "$token.new" "$token"
}

# fetch_canary SUM URL puts a checked release in $canary.
fetch_canary() {
	sha256sum --check --status <<<"$1  $canary/package.deb" 2>/dev/null && return
	rm -rf "$canary.new" && mkdir "$canary.new" &&
		aws s3 cp --only-show-errors "$2" "$canary.new/package.deb" &&
		sha256sum --check <<<"$1  $canary.new/package.deb" &&
		dpkg-deb --extract "$canary.new/package.deb" "$canary.new/files" &&
		rm -rf "$canary" && mv "$canary.new" "$canary"
}

# choose_canary sets $config, or runs another release's script and never returns. It
# fails if this host should have the canary, or may, and cannot.
choose_canary() {
	local text percent url sum name
	if ! text=$(parameter canary 2>"$TMPDIR/error"); then
		grep -q ParameterNotFound "$TMPDIR/error" || { cat "$TMPDIR/error" >&2 && return 1; }
		text=off
	fi
	[[ $text != off ]] || text='{"percent": 0}'
	text=$(jq --exit-status --raw-output 'select(keys - ["percent", "config", "package", "sha256"] == [] and has("package") == has("sha256"))
		| (.percent | select(. >= 0 and . <= 100) | floor) as $percent | "\($percent) \(.config // "config") \(.package // "") \(.sha256 // "")"' <<<"$text") || return
	read -r percent name url sum <<<"$text"
	# A host keeps its number, so a greater share has all the hosts of a smaller one.
	if (($(cksum <<<"$HOSTNAME" | cut -d ' ' -f 1) % 100 >= percent)); then
		rm -rf "$canary" "$in_canary"
		return
	fi
	touch "$in_canary"
	if [[ -z $url ]]; then
		rm -rf "$canary"
		config=$name
		return
	fi
	fetch_canary "$sum" "$url" || return
	rm -f "$release/installed"
	CANARY_CONFIG=$name exec "$canary/files/usr/share/crater-sidecar/sync.sh" "$canary"
}

sync_token || complain "the identity token was not updated"
config=${CANARY_CONFIG:-config}
if [[ -z ${CANARY_CONFIG:-} ]]; then
	was_canary=$(ls "$in_canary" 2>/dev/null || true)
	if ! choose_canary; then
		complain "the canary was not applied: check its package, and that the parameter canary is like {\"percent\": 10, \"config\": NAME, \"package\": URL, \"sha256\": SUM}"
		[[ -z $was_canary ]] || exit 1 # it keeps what it has
		rm -f "$in_canary"
	fi
fi

# fetch_config NAME sets $wanted.
fetch_config() {
	parameter "$1" >"$TMPDIR/config.toml" && wanted=$(settings "$release/files/usr/bin/crater-sidecar") && return
	complain "the parameter $1 is missing or refused, and was not applied: correct it"
	return 1
}

# A new VM must not stay without a daemon for a mistake in the canary.
fetch_config "$config" || { [[ $config != config ]] && ! is_installed crater-sidecar && fetch_config config; } || exit 1
sync_secrets "$wanted"

# Installing starts the daemon, which without a file would not be in dry-run.
is_installed crater-sidecar || update config.toml 640
sync_package || complain "the package was not installed: the next run tries again"
# If an upgrade has just failed, the file must suit the old program.
if ! { settings /usr/bin/crater-sidecar >/dev/null && update config.toml 640; }; then
	complain "the configuration was not updated"
fi
if [[ -e $reload_due ]]; then
	{ systemctl try-reload-or-restart crater-sidecar && rm "$reload_due"; } ||
		complain "the daemon did not take the new settings: the next run tries again"
fi
systemctl is-active --quiet crater-sidecar || complain "the daemon is not running: see 'journalctl -u crater-sidecar'"
sync_push || complain "the pushing of metrics was not updated: check the parameter push, and apt"
exit $status
