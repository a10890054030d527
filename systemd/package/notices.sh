#!/usr/bin/env bash
# Prints the licences and notices of Go and of each module that a program links,
# for the GOOS and GOARCH in the environment.
#
#   notices.sh PACKAGE
set -euo pipefail
shopt -s inherit_errexit
export LC_ALL=C

# notices_in FOLDER lists the notices that lie directly in it.
notices_in() {
	find -H "$1" -maxdepth 1 -type f -regextype posix-extended \
		-iregex '.*/((un)?licen[cs]e|copying|copyright|notice|patents)[^/]*' ! -name '*.go'
}

# print_notices NAME ROOT FOLDER... prints the notices of each folder and of its
# parents up to ROOT, since a module may hold code under other terms than its own.
print_notices() {
	local name=$1 root=$2 dir file files
	shift 2
	files=$(
		for dir; do
			while [[ $dir == "$root"/* ]]; do
				notices_in "$dir"
				dir=${dir%/*}
			done
		done
		notices_in "$root"
	)
	if [[ -z $files ]]; then
		echo "$name has no licence file in $root: find out its terms before you ship it" >&2
		exit 1
	fi
	sort -u <<<"$files" | while read -r file; do
		printf '\n======== %s: %s\n\n' "$name" "${file#"$root"/}"
		cat "$file"
	done
}

packages=$(go list -deps -f '{{if and .Module (not .Module.Main)}}{{.Module.Path}} {{.Module.Version}}{{"\t"}}{{.Module.Dir}}{{"\t"}}{{.Dir}}{{end}}' "$1")

echo "This program contains the software named below. Each notice applies to that software alone."
print_notices "Go $(go env GOVERSION)" "$(go env GOROOT)"
cut -f 1,2 <<<"$packages" | sort -u | while IFS=$'\t' read -r name root; do
	mapfile -t dirs < <(grep -F "$name"$'\t'"$root"$'\t' <<<"$packages" | cut -f 3)
	print_notices "$name" "$root" "${dirs[@]}"
done
